"""Every listener bounds its sockets, whether or not they say anything."""

import resource
import selectors
import socket
from contextlib import ExitStack

import pytest

from leveret.broker.listener import SPARE_SOCKETS
from leveret.client import Client
from tests.cluster import wait_until


@pytest.mark.parametrize("listener", ["http", "grpc", "amqp", "stomp"])
def test_sockets_past_the_limit_are_closed(make_cluster, listener):
    (node,) = make_cluster(1, max_connections=1).nodes
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    closed = set()

    def enough_are_closed():
        closed.update(key.fd for key, _ in opened.select(0) if not key.fileobj.recv(1024))
        return len(closed) >= 50

    with ExitStack() as sockets, selectors.DefaultSelector() as opened:
        for _ in range(SPARE_SOCKETS + 300):
            dialled = sockets.enter_context(socket.create_connection(("127.0.0.1", node.ports[listener])))
            opened.register(dialled, selectors.EVENT_READ)
        wait_until(enough_are_closed, timeout=8)  # Sooner than a silent client's time runs out.
        assert len(closed) <= 300
    wait_until(node.ready)


def test_sockets_cannot_use_up_the_descriptors_that_a_new_store_needs(make_cluster):
    cluster = make_cluster(1, start=False)
    (node,) = cluster.nodes
    node.command = ["prlimit", "--nofile=256:256", *node.command]
    cluster.start()
    cluster.wait_ready()
    with ExitStack() as sockets, Client(cluster.url()) as client:
        client.declare_queue("before")
        for _ in range(300):
            last = sockets.enter_context(socket.create_connection(("127.0.0.1", node.ports["amqp"]), 60))
        assert last.recv(1) == b""
        client.administer("CreateVhost", name="new")
        wait_until(lambda: (node.data_dir / "groups" / "2" / "journal").exists())
        client.declare_queue("after")
