import os
from pathlib import Path

import pytest

from benchmarks.rabbitmq import rabbitmq
from tests.amqp.raw import Raw


@pytest.fixture
def url(single):
    return single.nodes[0].url("amqp")


@pytest.fixture
def urls(trio):
    return [node.url("amqp") for node in trio.nodes]


@pytest.fixture
def dial():
    """`dial(url)`: a socket that has said nothing yet, and is closed after the test."""
    links = []
    yield lambda url: links.append(Raw(url)) or links[-1]
    for link in links:
        link.socket.close()


@pytest.fixture
def link(dial, url):
    """A connection with channels 1 and 2 open."""
    return dial(url).open((1, 2))


@pytest.fixture
def queue(link):
    return link.declare()


@pytest.fixture(scope="session")
def rabbitmq_ports(tmp_path_factory):
    with rabbitmq(Path(os.environ["RABBITMQ_PREFIX"]), tmp_path_factory.mktemp("rabbitmq")) as (ports,):
        yield ports


@pytest.fixture(scope="session")
def rabbitmq_url(request):
    if url := os.environ.get("RABBITMQ_URL"):
        return url
    return f"amqp://guest:guest@127.0.0.1:{request.getfixturevalue('rabbitmq_ports')['amqp']}/%2F"
