"""TCP proxies between nodes, which cut, delay and disturb each direction of each link on its own."""

import asyncio
import contextlib
import random
import time
from collections import defaultdict
from dataclasses import dataclass, field

RETRANSMISSION = 0.2  # Linux's least timeout: what a lost packet costs a TCP stream.
RESETS_PER_LOSS = 0.1
CHUNKS_IN_FLIGHT = 256


@dataclass
class Link:
    """One direction between two nodes."""

    delay: float = 0.0
    loss: float = 0.0  # The share of chunks that stall. Some of those end the connection instead.
    disturbed: int = 0  # Chunks held, delayed or lost so far.
    _cut: bool = False
    _mended: asyncio.Event = field(default_factory=asyncio.Event)

    def cut(self) -> None:
        """Silently: neither end sees an error, and what was sent arrives late if both ends wait."""
        self._cut = True
        self._mended.clear()

    def mend(self) -> None:
        self._cut = False
        self._mended.set()

    async def carry(self, sent_at: float) -> None:
        self.disturbed += bool(self._cut or self.delay)
        if self.delay:
            await asyncio.sleep(sent_at + self.delay - time.monotonic())
        if random.random() < self.loss:
            self.disturbed += 1
            if random.random() < RESETS_PER_LOSS:
                raise ConnectionResetError
            await asyncio.sleep(RETRANSMISSION)
        while self._cut:
            await self._mended.wait()


class Network:
    def __init__(self) -> None:
        self.links: defaultdict[tuple[int, int], Link] = defaultdict(Link)
        self._servers: list[asyncio.Server] = []
        self._connections: set[asyncio.Task[None]] = set()

    async def proxy(self, source: int, target: int, target_port: int) -> int:
        """Returns the loopback port at which `source` must dial `target`."""

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            links = self.links[source, target], self.links[target, source]
            connection = asyncio.create_task(_relay(reader, writer, target_port, *links))
            self._connections.add(connection)
            connection.add_done_callback(self._connections.discard)

        server = await asyncio.start_server(accept, "127.0.0.1", 0)
        self._servers.append(server)
        return int(server.sockets[0].getsockname()[1])

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)


async def _relay(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, port: int, out: Link, back: Link
) -> None:
    with contextlib.ExitStack() as sockets:
        sockets.callback(writer.close)
        try:
            await out.carry(time.monotonic())
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            sockets.callback(far_writer.close)
            async with asyncio.TaskGroup() as pumps:
                for source, link, sink in (reader, out, far_writer), (far_reader, back, writer):
                    wire: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(CHUNKS_IN_FLIGHT)
                    pumps.create_task(_take(source, wire))
                    pumps.create_task(_give(wire, link, sink))
        except* (OSError, EOFError):
            pass


async def _take(reader: asyncio.StreamReader, wire: asyncio.Queue[tuple[float, bytes]]) -> None:
    with contextlib.suppress(OSError):
        while chunk := await reader.read(1 << 16):
            await wire.put((time.monotonic(), chunk))
    # The end of a connection crosses the link like any packet, so a cut hides it too.
    await wire.put((time.monotonic(), b""))


async def _give(wire: asyncio.Queue[tuple[float, bytes]], link: Link, writer: asyncio.StreamWriter) -> None:
    while True:
        sent_at, chunk = await wire.get()
        await link.carry(sent_at)
        if not chunk or writer.is_closing():
            raise EOFError
        writer.write(chunk)
        await writer.drain()
