"""What the raw clients share. They are light enough that the broker is what gets measured."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any, Self

from benchmarks.stage import Stage
from leveret.server.local import HOST

# Two pieces for each message: its own start, and an end that it shares with others so as to save memory.
Script = list[bytes]


class Link(asyncio.Protocol):
    """One connection. Its messages are numbered from 1."""

    def __init__(self, stage: Stage) -> None:
        self.published = 0
        self.replies: asyncio.Queue[Any] = asyncio.Queue()
        self._stage = stage
        self._unread = b""
        self._sent_at: dict[int, float] = {}
        self._room = asyncio.Event()
        self._closed = False

    @classmethod
    async def dial(cls, stage: Stage, port: int) -> Self:
        loop = asyncio.get_running_loop()
        _, link = await loop.create_connection(lambda: cls(stage), HOST, port, ssl=stage.tls)
        stage.closing.callback(link.abort)
        return link

    def read(self, data: bytes) -> bytes:
        """Acts on the whole frames, and returns the rest."""
        raise NotImplementedError

    def connection_made(self, transport: Any) -> None:
        self._transport, self.write = transport, transport.write

    def connection_lost(self, error: Exception | None) -> None:
        if not self._closed:
            self._stage.fail(ConnectionError("the broker hung up"))

    def data_received(self, data: bytes) -> None:
        try:
            self._unread = self.read(self._unread + data)
        except Exception as error:
            self._stage.fail(error)
            self.abort()

    def abort(self) -> None:
        self._closed = True
        self._transport.abort()

    def confirmed(self, numbers: Iterable[int]) -> None:
        now, sent_at = time.perf_counter(), self._sent_at
        self._stage.waits += [now - sent_at.pop(number) for number in numbers if number in sent_at]
        self._room.set()

    async def publish(self, script: Script, window: int, rate: float | None = None) -> None:
        """Returns when all are confirmed."""
        started, sent, count = time.perf_counter(), 0, len(script) // 2
        while sent < count or self._sent_at:
            now = time.perf_counter()
            due = min(count, sent + window - len(self._sent_at))
            if rate:
                due = min(due, int((now - started) * rate) + 1)
            if due > sent:
                first, self.published = self.published + 1, self.published + due - sent
                self._sent_at |= dict.fromkeys(range(first, self.published + 1), now)
                self.write(b"".join(script[2 * sent : 2 * due]))
                sent = due
            self._room.clear()
            await (asyncio.sleep(0.001) if rate else self._room.wait())
