import pytest

from leveret.client import Client
from tests.stomp.raw import Raw, fresh


@pytest.fixture
def dial(single):
    """`dial(node)`: a socket that has said nothing yet, and is closed after the test."""
    links = []
    yield lambda node=single.nodes[0]: links.append(Raw(node.ports["stomp"])) or links[-1]
    for link in links:
        link.close()


@pytest.fixture
def link(dial):
    return dial().connect()


@pytest.fixture
def name():
    return fresh()


@pytest.fixture
def queue(name):
    return f"/queue/{name}"


@pytest.fixture
def client(single):
    with Client(single.url()) as client:
        yield client
