import secrets

import pytest

from tests.rpc.api import Api


@pytest.fixture
def apis(trio):
    """The generated stubs, on each of three nodes."""
    apis = [Api(node.address()) for node in trio.nodes]
    yield apis
    for api in apis:
        api.channel.close()


@pytest.fixture
def api(apis):
    return apis[0]


@pytest.fixture
def queue(api):
    return api.DeclareQueue(name=f"rpc-{secrets.token_hex(4)}").name
