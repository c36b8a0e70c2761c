"""The server's end of a connection: a task for each call."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from h2 import events
from h2.errors import ErrorCodes

from leveret.calls.call import Call
from leveret.calls.connection import Connection, Keepalive
from leveret.calls.framing import WINDOW_BITS
from leveret.calls.http2 import MAX_CALLS
from leveret.calls.status import (
    CONTENT_TYPE,
    Headers,
    Metadata,
    Status,
    StatusError,
    read_metadata,
    write_metadata,
    write_status,
)
from leveret.calls.turns import Gate, Turns

log = logging.getLogger(__name__)

KEEPALIVE = Keepalive(beat=5.0, patience=4)
LINGER = 0.5  # Before a client is told to stop sending: some proxies drop a status that a reset follows.

_HEAD = [(b":status", b"200"), CONTENT_TYPE]
_ENCODINGS = (b"grpc-accept-encoding", ",".join(["identity", *WINDOW_BITS]).encode())
_OK = [(b"grpc-status", b"0")]
_LATE = write_status(Status.DEADLINE_EXCEEDED, "the call's deadline has passed", {})
_BROKEN = write_status(Status.UNKNOWN, "the call failed within the node", {})
_PROTOBUF = re.compile(r"application/grpc(\+proto)?(;.*)?")
_TIMEOUT = re.compile(r"([0-9]{1,8})([HMSmun])")
_UNITS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}
_UNLESS_RAISED = 1 << 14  # The limit on a request, until its handler sets one.

Handler = Callable[["ServedCall"], Awaitable[None]]  # It fails the call by raising StatusError.


class ServedCall(Call):
    def __init__(self, connection: "ServingConnection", stream_id: int, metadata: Metadata) -> None:
        super().__init__(connection, stream_id, _UNLESS_RAISED, connection.service.gate)
        self.metadata = metadata
        self.encoding = metadata.get("grpc-encoding", "identity")
        self.transport = connection.transport
        self._begun = False
        self._last_headers: Headers = []
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[None] | None = None

    def start(self, handler: Handler) -> None:
        self._task = asyncio.create_task(self._serve(handler))

    async def _serve(self, handler: Handler) -> None:
        trailers = _BROKEN
        try:
            if given := self.metadata.get("grpc-timeout"):
                self._set_timer(_seconds(given), self._expire)
            await handler(self)
            trailers = _OK
        except StatusError as error:
            trailers = write_status(error.status, error.details, error.trailers)
        except Exception:
            log.exception("a gRPC call failed")
        finally:
            self._task = None
            self._finish(trailers)

    def _finish(self, trailers: Headers) -> None:
        self.end_with(trailers if self._begun else [*_HEAD, _ENCODINGS, *trailers])

    def end_with(self, headers: Headers) -> None:
        self._unread.clear()  # They may wait long for a client that does not read.
        self._last_headers = self._last_headers or headers
        self.end()

    def _send_end(self) -> None:
        self._h2.send_headers(self.id, self._last_headers, end_stream=True)
        if self._heard_all:
            self._close()
        else:
            self._set_timer(LINGER, partial(self.hang_up, ErrorCodes.NO_ERROR))

    def _set_timer(self, seconds: float, action: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, action)

    def _close(self) -> None:
        super()._close()
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _expire(self) -> None:
        self._finish(_LATE)
        self._stop()

    def _stop(self) -> None:
        if self._task:
            self._task.cancel()

    def begin(self, metadata: Metadata) -> None:
        """Sends the response's headers, which otherwise go with its first message."""
        if self.open and not self._begun and not self._ending:
            self._begun = True
            self._h2.send_headers(self.id, _HEAD + write_metadata(metadata))
            self._carrier.flush_soon()

    def send(self, *parts: bytes) -> None:
        if not self._begun:
            self.begin({})
        super().send(*parts)

    def on_data(self, data: memoryview, counted: int) -> None:
        if not self._ending:
            super().on_data(data, counted)

    def on_end(self) -> None:
        super().on_end()
        if self._said_all:
            self._close()

    def on_lost(self, error: StatusError) -> None:
        self._stop()
        super().on_lost(error)


def _seconds(timeout: str) -> float:
    if not (match := _TIMEOUT.fullmatch(timeout)):
        raise StatusError(Status.INTERNAL, f"{timeout[:40]!r} is not a grpc-timeout")
    return int(match[1]) * _UNITS[match[2]]


@dataclass
class Service:
    """What the connections of one listener share."""

    handlers: Mapping[str, Handler]  # By path.
    connections: set[Any]  # Each is here for as long as its socket is open.
    turns: Turns = field(default_factory=Turns)
    gate: Gate = field(default_factory=Gate)


class ServingConnection(Connection[ServedCall]):
    def __init__(self, service: Service) -> None:
        super().__init__(False, service.turns, KEEPALIVE)
        self.service = service
        self._leaving = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.service.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.service.connections.discard(self)

    def stop(self) -> None:
        """Takes no more calls, tells the client so, and hangs up after the last."""
        self._leaving = True
        self.h2.announce_leaving()
        self.flush_soon()

    def _write(self) -> None:
        super()._write()
        if self._leaving and not self.calls:
            self.transport.close()

    def _on_event(self, event: events.Event) -> None:
        if isinstance(event, events.RequestReceived):
            self._open(event.stream_id, read_metadata(event.headers))
        elif isinstance(event, events.StreamReset) and (call := self.calls.get(event.stream_id)):
            call.on_lost(StatusError(Status.CANCELLED, "the client cancelled the call"))

    def _open(self, stream_id: int, metadata: Metadata) -> None:
        refused = self._leaving or len(self.calls) >= MAX_CALLS
        call = self.calls[stream_id] = ServedCall(self, stream_id, metadata)
        if refused:
            call.hang_up(ErrorCodes.REFUSED_STREAM)
        elif metadata.get(":method") != "POST" or not _PROTOBUF.fullmatch(metadata.get("content-type", "")):
            call.end_with([(b":status", b"415")])
        else:
            call.start(self.service.handlers.get(metadata.get(":path", ""), _unknown))


async def _unknown(call: ServedCall) -> None:
    raise StatusError(Status.UNIMPLEMENTED, f"there is no method {call.metadata.get(':path', '')[:200]!r}")
