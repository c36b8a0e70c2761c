"""Flow control between two nodes' tunnels, over a link that the test holds."""

import asyncio
from types import SimpleNamespace

import pytest

from leveret.broker.relay import Pipe
from leveret.node import tunnels


@pytest.fixture
async def ends():
    """The tunnels of nodes a and b, their link, and the pipes that b has accepted."""
    link, nodes, accepted = SimpleNamespace(unsent=0), {}, []
    soon = asyncio.get_running_loop().call_soon
    for name, other in ("ab", "ba"):
        peers = SimpleNamespace(
            linked={other: SimpleNamespace(member=f"{other}@1", link=link)},
            send=lambda _, to, data, name=name: soon(nodes[to[0]].receive, f"{name}@1", data),
        )
        nodes[name] = tunnels.Tunnels(peers)
    nodes["b"].services["pipe"] = lambda: accepted.append(Pipe()) or accepted[-1]
    return nodes["a"], nodes["b"], link, accepted


async def write_all(pipe, pieces, written):
    for piece in pieces:
        await pipe.write(piece)
        written.append(piece)
    pipe.transport.close()


async def turns():
    for _ in range(200):
        await asyncio.sleep(0)


async def read_all(pipe):
    pieces = []
    while (piece := await pipe.read()) is not None:
        pieces.append(piece)
    return pieces


@pytest.mark.parametrize(("unsent", "most"), [(0, 2 * tunnels.WINDOW), (tunnels.CROWDED + 1, 10_000)])
async def test_writer_waits_for_a_slow_reader_or_a_crowded_link_and_loses_nothing(ends, unsent, most):
    a, b, link, accepted = ends
    link.unsent = unsent
    pieces, written = [bytes([n]) * 10_000 for n in range(250)], []
    a.open("b", "pipe", {"peername": "client"}, pipe := Pipe())
    writing = asyncio.create_task(write_all(pipe, pieces, written))
    await turns()
    assert 0 < sum(map(len, written)) <= most
    assert accepted[0].transport.get_extra_info("peername") == "client"

    link.unsent = 0
    assert await read_all(accepted[0]) == pieces
    await writing
    assert not a.open_ones and not b.open_ones


async def test_stream_ends_with_its_link_or_when_nothing_serves_it(ends):
    a, _, _, _ = ends
    a.open("b", "unknown", {}, refused := Pipe())
    assert await refused.read() is None
    a.open("b", "pipe", {}, cut := Pipe())
    a.peer_lost("b@1")
    assert await cut.read() is None
