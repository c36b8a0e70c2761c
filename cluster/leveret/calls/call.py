"""The messages of one call in both directions, and their flow control."""

import asyncio
from collections import deque
from typing import Protocol

from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError

from leveret.calls.framing import PREFIX, take_messages
from leveret.calls.http2 import FIRST_WINDOW, FRAME_BYTES, Http2
from leveret.calls.status import Status, StatusError
from leveret.calls.turns import Gate

WINDOW = 1 << 22  # Once something reads large messages from the call.
UNSENT_BYTES = 1 << 16  # A writer waits above this.


class Carrier(Protocol):
    h2: Http2

    def flush_soon(self, call: "Call | None" = None) -> None: ...

    def forget(self, call: "Call") -> None: ...


class Call:
    """One task may read it while another writes."""

    def __init__(self, carrier: Carrier, stream_id: int, limit: int, gate: Gate | None = None) -> None:
        self.id = stream_id
        self.limit = limit  # For the bytes of a message that is read.
        self.encoding = "identity"
        self.open = True
        self._carrier = carrier
        self._gate = gate
        self._h2 = carrier.h2
        self._unread = bytearray()
        self._failure: StatusError | None = None
        self._window = FIRST_WINDOW
        self._heard_all = False
        self._arrived = asyncio.Event()
        self._sending = memoryview(b"")
        self._next: deque[bytes] = deque()  # What follows `_sending`.
        self.unsent = 0  # The bytes of both.
        self._ending = self._said_all = False
        self._room = asyncio.Event()

    async def read(self) -> list[bytes]:
        """A burst of the messages that have arrived, after waiting for one; none after the last."""
        while True:
            if self._unread and self._gate:
                await self._gate.wait()
            if self._unread and (messages := take_messages(self._unread, self.limit, self.encoding)):
                self._grant(len(self._unread))
                return messages
            if self._heard_all:
                self._check_end()
                return []
            self._grant(0)
            self._arrived.clear()
            await self._arrived.wait()

    def _grant(self, backlog: int) -> None:
        wanted = WINDOW if self.limit > FIRST_WINDOW else FIRST_WINDOW
        if self._window + backlog < wanted // 2 and not self._heard_all:
            self._h2.grant(self.id, wanted - backlog - self._window)
            self._window = wanted - backlog
            self._carrier.flush_soon()

    def _check_end(self) -> None:
        if self._failure:
            raise self._failure
        if self._unread:
            raise StatusError(Status.INTERNAL, "the stream ended within a message")

    def send(self, *parts: bytes) -> None:
        """One message. Does nothing once the call is over: its reader learns why."""
        if self.open and not self._ending:
            size = sum(map(len, parts))
            self._next += PREFIX.pack(0, size), *parts
            self.unsent += PREFIX.size + size
            self._carrier.flush_soon(self)

    async def write(self, *parts: bytes) -> None:
        """Sends, and then waits for the peer to take most of it."""
        self.send(*parts)
        while self.unsent > UNSENT_BYTES:
            self._room.clear()
            await self._room.wait()

    def end(self) -> None:
        """Closes this side, after what has been sent."""
        if self.open and not self._ending:
            self._ending = True
            self._carrier.flush_soon(self)

    def hang_up(self, code: ErrorCodes = ErrorCodes.CANCEL) -> None:
        if self.open:
            self._h2.reset_unless_closed(self.id, code)
            self._carrier.flush_soon()
            self._close()

    def _close(self) -> None:
        self.open = False
        self._carrier.forget(self)
        self._sending, self._next, self.unsent = memoryview(b""), deque(), 0
        self._room.set()
        self._heard_all = True
        self._arrived.set()

    # For its carrier.

    def on_data(self, data: memoryview, counted: int) -> None:
        self._window -= counted
        if self._window < 0 or self._heard_all:
            raise ProtocolError("a call has data beyond its window, or after its end")
        self._unread += data
        self._arrived.set()

    def on_end(self) -> None:
        self._heard_all = True
        self._arrived.set()

    def on_lost(self, error: StatusError) -> None:
        self._failure = error
        self._close()

    def send_frame(self) -> bool:
        """Passes the next frame to h2, if the peer has room. True if another may follow at once."""
        if self.unsent:
            self._sending = self._sending or memoryview(self._take_run())
            if not (size := self._h2.put_data(self.id, self._sending)):
                return False
            self._sending = self._sending[size:] or memoryview(b"")  # An empty view would keep it all.
            self.unsent -= size
            if self.unsent <= UNSENT_BYTES < self.unsent + size:
                self._room.set()
        if self._ending and not self.unsent and not self._said_all:
            self._said_all = True
            self._send_end()
        return self.unsent > 0

    def _send_end(self) -> None:
        self._h2.end_stream(self.id)

    def _take_run(self) -> bytes:
        """Small parts share a frame, and a large one is not copied."""
        parts, run, size = self._next, [], 0
        while parts and (not size or size + len(parts[0]) <= FRAME_BYTES):
            run.append(part := parts.popleft())
            size += len(part)
        return b"".join(run)
