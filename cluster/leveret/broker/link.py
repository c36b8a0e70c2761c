"""One client's socket: backpressure in both directions, heartbeats and deadlines."""

import asyncio
from collections.abc import Callable

from leveret.broker.tls import common_name
from leveret.model.limits import MiB

WRITE_BUFFER = MiB // 2  # Deliveries pause above this.
UNREAD_REPLIES = 8 * MiB  # Reading pauses when this much else has piled up behind them.
UNFINISHED_WORK = 8 * MiB  # Reading also pauses while this much waits behind slower requests.
WORTH_A_WRITE = 32 * 1024  # Less waits for the end of the loop's turn, to share a system call.
LONGEST_OPENING = MiB  # A client that sends more before it has a virtual host cannot be relayed.
CLOSE_SECONDS = 10.0
SILENT_INTERVALS = 2  # A client is gone when it has missed this many heartbeats.


class Link:
    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        transport.set_write_buffer_limits(WRITE_BUFFER)
        peer, own = (transport.get_extra_info(end) or ("", 0) for end in ("peername", "sockname"))
        self.host: str = peer[0]
        self.name = f"{peer[0]}:{peer[1]} -> {own[0]}:{own[1]}"
        self.certified = common_name(transport.get_extra_info("peercert"))
        self.open = True  # Whether the client is still to hear from us.
        self.writable = asyncio.Event()
        self.writable.set()
        self.opening: bytearray | None = bytearray()  # All that the client sent, until it has connected.
        self.said = 0  # How many writes there have been.
        self._said_elsewhere: int = transport.get_extra_info("said") or 0  # By the node that relays it.
        self.silent_beats = 0
        self._wrote = self._paused = False
        self._work = self._unread_replies = self._holds = 0
        self._unsent: list[bytes] = []
        self._unsent_bytes = 0
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    def heard(self, data: bytes) -> None:
        self.silent_beats = 0
        if self.opening is not None:
            self.opening += data
            if len(self.opening) > LONGEST_OPENING:
                self.opening = None

    def write(self, data: bytes) -> None:
        """Write what pauses by itself while the socket is full."""
        self.said += 1
        if not self.open or self.said <= self._said_elsewhere:
            return
        self._wrote = True
        self._unsent.append(data)
        self._unsent_bytes += len(data)
        if self._unsent_bytes >= WORTH_A_WRITE:
            self._flush()
        elif len(self._unsent) == 1:
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        unsent, self._unsent, self._unsent_bytes = self._unsent, [], 0
        if unsent and not self.transport.is_closing():
            self.transport.write(b"".join(unsent))

    def reply(self, data: bytes) -> None:
        # A full socket alone must not stop the reading: the client may be stuck in a write of its own.
        if not self.writable.is_set():
            self._unread_replies += len(data)
            self._regulate()
        self.write(data)

    def add_work(self, size: int) -> None:
        """Count bytes that the client sent and the node still holds. A negative size gives them back."""
        self._work += size
        if self._paused or self._work > UNFINISHED_WORK:
            self._regulate()

    def hold(self) -> None:
        """Read nothing until `release`."""
        self._holds += 1
        self._regulate()

    def release(self) -> None:
        self._holds -= 1
        self._regulate()

    def mute(self) -> None:
        """Write nothing more, and let go whatever waits to write."""
        self._flush()
        self.open = False
        self.drained()

    def drained(self) -> None:
        self.writable.set()
        self._unread_replies = 0
        self._regulate()

    def _regulate(self) -> None:
        pause = self.open and (self._node_is_behind() or self._unread_replies > UNREAD_REPLIES)
        if pause != self._paused and not self.transport.is_closing():
            self._paused = pause
            if pause:
                self.transport.pause_reading()
            else:
                self.transport.resume_reading()

    def _node_is_behind(self) -> bool:
        return self._holds > 0 or self._work > UNFINISHED_WORK

    def start_heartbeats(
        self, frame: bytes, send: float, expect: float, on_silence: Callable[[], None]
    ) -> None:
        """Replace the deadline with heartbeats: the seconds between ours and between the client's, or 0."""
        seconds = min(filter(None, (send, expect)), default=0) / 2

        # Counting beats, not seconds, means that a stall of this node is not blamed on its clients.
        def beat() -> None:
            self.silent_beats = 0 if self._node_is_behind() else self.silent_beats + 1
            if expect and self.silent_beats * seconds > SILENT_INTERVALS * expect:
                on_silence()
                return
            if send and not self._wrote and self.writable.is_set():
                self.write(frame)
            self._wrote = False
            self.set_deadline(seconds, beat)

        self.clear_deadline()
        if seconds:
            self.set_deadline(seconds, beat)

    def set_deadline(self, seconds: float, callback: Callable[[], None]) -> None:
        self.clear_deadline()
        self._timer = self._loop.call_later(seconds, callback)

    def clear_deadline(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def close(self) -> None:
        """Hang up once what is written has gone, or after a while if the client does not take it."""
        self._flush()
        self.open = False
        if not self.transport.is_closing():
            self.transport.close()
            self.set_deadline(CLOSE_SECONDS, self.abort)

    def linger(self) -> None:
        """As `close`, but read on until the client hangs up: a reset could destroy our last words."""
        if self.transport.is_closing() or not self.transport.can_write_eof():
            self.close()
            return
        self.mute()
        self.transport.write_eof()
        self.set_deadline(CLOSE_SECONDS, self.abort)

    def abort(self) -> None:
        self.transport.abort()
