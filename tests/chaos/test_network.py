import asyncio
import time

import pytest

from chaos.network import Network


@pytest.fixture
async def wired():
    """A network, and both ends of a connection from node 1 to node 2."""
    accepted = asyncio.Queue()
    server = await asyncio.start_server(lambda *ends: accepted.put_nowait(ends), "127.0.0.1", 0)
    network = Network()
    port = await network.proxy(1, 2, server.sockets[0].getsockname()[1])
    one, two = await asyncio.open_connection("127.0.0.1", port), await accepted.get()
    yield network, one, two
    for closable in one[1], two[1], server:
        closable.close()
    await network.close()


async def test_one_way_cut_holds_bytes_and_the_close_until_it_is_mended(wired):
    network, (reader1, writer1), (reader2, writer2) = wired
    network.links[1, 2].cut()
    writer1.write(b"held")
    writer1.write_eof()
    arrived = asyncio.create_task(reader2.read())
    while not network.links[1, 2].disturbed:
        await asyncio.sleep(0.001)
    writer2.write(b"free")
    assert await reader1.readexactly(4) == b"free"
    assert not arrived.done()
    network.links[1, 2].mend()
    assert await arrived == b"held"


async def test_delay_holds_bytes_back(wired):
    network, (_, writer1), (reader2, _) = wired
    network.links[1, 2].delay = 0.05
    sent = time.monotonic()
    writer1.write(b"late")
    assert await reader2.readexactly(4) == b"late"
    assert time.monotonic() - sent > 0.04


async def test_loss_can_end_the_connection(wired, monkeypatch):
    monkeypatch.setattr("chaos.network.RESETS_PER_LOSS", 1)
    network, (_, writer1), (reader2, _) = wired
    network.links[1, 2].loss = 1
    writer1.write(b"lost")
    assert await reader2.read() == b""
