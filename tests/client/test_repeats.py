"""Which calls are sent again when a node fails, against nodes that fail on cue."""

import asyncio

import grpc
import pytest

from leveret.client import AsyncClient, BrokerError, Code
from leveret.server.local import free_ports
from tests.cluster import wait_until

ONCE = {
    "purge": lambda client: client.purge_queue("q"),
    "pull": lambda client: client.pull("q"),
    "delete queue": lambda client: client.delete_queue("q"),
    "delete exchange": lambda client: client.delete_exchange("x"),
    "declare without a name": lambda client: client.declare_queue(),
    "discard": lambda client: client.discard("q", state="ready"),
    "redrive": lambda client: client.redrive("q", state="parked"),
    "release": lambda client: client.release("q", [1]),
    "rewind": lambda client: client.rewind("q"),
    "delete vhost": lambda client: client.administer("DeleteVhost", name="a"),
    "close connections": lambda client: client.administer("CloseConnections", user="a"),
}


class Node(grpc.GenericRpcHandler):
    """Loses its first answer, and gives empty ones from then on."""

    calls = 0

    def service(self, details):
        return grpc.unary_unary_rpc_method_handler(self.answer) if "leveret" in details.method else None

    async def answer(self, request, context):
        self.calls += 1
        if self.calls == 1:
            await context.abort(grpc.StatusCode.UNAVAILABLE, "lost")
        return b""


@pytest.fixture
async def node():
    node = Node()
    server = grpc.aio.server(handlers=[node])
    node.url = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    yield node
    await server.stop(None)


@pytest.mark.parametrize("call", ONCE.values(), ids=ONCE)
async def test_a_call_that_would_do_more_the_second_time_is_not_repeated(node, call):
    async with AsyncClient(node.url) as client:
        with pytest.raises(BrokerError, match="may or may not") as raised:
            await call(client)
    assert (raised.value.code, node.calls) == (Code.UNAVAILABLE, 1)


async def test_a_harmless_call_is_repeated(node):
    async with AsyncClient(node.url) as client:
        await client.declare_queue("q")
    assert node.calls == 2


async def test_any_call_passes_over_nodes_that_certainly_did_nothing(single, make_cluster):
    unformed = make_cluster(2, start=False).nodes[0]
    unformed.start()
    nodes = f"127.0.0.1:{free_ports(1)[0]},{unformed.address()},{single.nodes[0].address()}"
    async with AsyncClient(single.url()) as owner, AsyncClient(f"grpc://{nodes}") as client:
        queue = (await owner.declare_queue()).name
        await owner.publish(queue, b"one")
        await asyncio.to_thread(wait_until, lambda: "listening on" in unformed.log())
        assert await client.purge_queue(queue) == 1
