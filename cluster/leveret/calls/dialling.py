"""The client's end of a connection."""

import asyncio
import os
import socket
import ssl

from h2 import events
from h2.errors import ErrorCodes

from leveret.calls.call import Call
from leveret.calls.connection import Connection, Keepalive
from leveret.calls.http2 import STREAM_BITS
from leveret.calls.status import (
    CONTENT_TYPE,
    Headers,
    Metadata,
    Status,
    StatusError,
    read_metadata,
    read_status,
)
from leveret.calls.turns import Turns

KEEPALIVE = Keepalive(beat=1.0, patience=3)
DIAL_SECONDS = 2.0  # For each address of a name.

_ANY_SIZE = 1 << 32


class RefusedError(StatusError):
    """The server has certainly not begun the call."""

    def __init__(self, details: str) -> None:
        super().__init__(Status.UNAVAILABLE, details)


class DialledCall(Call):
    """After its last message, reading raises StatusError unless the status is OK."""

    def __init__(self, connection: "DialledConnection", stream_id: int) -> None:
        super().__init__(connection, stream_id, _ANY_SIZE)
        self.connection = connection
        self._headers: Metadata = {}
        self._answered = asyncio.Event()
        self._last_words: Metadata = {}

    async def headers(self) -> Metadata:
        """Those of the response. Empty if the call ended without one."""
        await self._answered.wait()
        return self._headers

    def _close(self) -> None:
        super()._close()
        self._answered.set()

    def on_headers(self, headers: Metadata) -> None:
        if (status := headers.get(":status", "200")) != "200" and "grpc-status" not in headers:
            self._failure = StatusError(Status.UNAVAILABLE, f"the answer is HTTP {status[:3]}, and not gRPC")
            self.hang_up()
        self._headers = self._headers or headers
        self._last_words = headers
        self._answered.set()

    def on_end(self) -> None:
        self._failure = read_status(self._last_words)
        self.hang_up(ErrorCodes.NO_ERROR)


class DialledConnection(Connection[DialledCall]):
    def __init__(self, authority: str, secure: bool) -> None:
        super().__init__(True, Turns(), KEEPALIVE)
        scheme = b"https" if secure else b"http"
        self._head = [(b":method", b"POST"), (b":scheme", scheme), (b":authority", authority.encode())]
        self._greeted = self._leaving = False
        self.gone = asyncio.Event()
        self._changed = asyncio.Event()

    @property
    def usable(self) -> bool:
        return not (self.ended or self._leaving or self.h2.highest_outbound_stream_id >= STREAM_BITS)

    async def ready(self) -> None:
        """Waits until the server takes another call."""
        while self.usable:
            if self._greeted and len(self.calls) < self.h2.remote_settings.max_concurrent_streams:
                return
            self._changed.clear()
            await self._changed.wait()
        raise RefusedError(self.ended or "the node is stopping")

    async def call(self, path: str, metadata: Headers) -> DialledCall:
        await self.ready()
        stream_id = self.h2.get_next_available_stream_id()
        head = [*self._head, (b":path", path.encode()), (b"te", b"trailers"), CONTENT_TYPE, *metadata]
        self.h2.send_headers(stream_id, head)
        self.flush_soon()
        call = self.calls[stream_id] = DialledCall(self, stream_id)
        return call

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.gone.set()

    def _end(self, reason: str) -> None:
        super()._end(reason)
        self._changed.set()

    def forget(self, call: Call) -> None:
        super().forget(call)
        self._changed.set()

    def _on_settings(self) -> None:
        self._greeted = True
        self._changed.set()

    def _on_event(self, event: events.Event) -> None:
        if isinstance(event, events.ResponseReceived | events.TrailersReceived):
            if call := self.calls.get(event.stream_id):
                call.on_headers(read_metadata(event.headers))
        elif isinstance(event, events.StreamReset) and (call := self.calls.get(event.stream_id)):
            if event.error_code == ErrorCodes.REFUSED_STREAM:
                call.on_lost(RefusedError("the node refused the call"))
            else:
                call.on_lost(StatusError(Status.UNAVAILABLE, f"the call was reset: {event.error_code!r}"))

    def _on_leaving(self, last_served: int) -> None:
        self._leaving = True
        self._changed.set()
        for call in [call for call in self.calls.values() if call.id > last_served]:
            call.on_lost(RefusedError("the node is stopping"))

    def _expects_life(self) -> bool:
        return bool(self.calls)  # Proxies drop a client that pings without a call.

    def _beat(self) -> None:
        if self.usable or self.calls:
            super()._beat()
        else:
            self.abort("the node is stopping")


async def dial(host: str, port: int, tls: ssl.SSLContext | None) -> DialledConnection:
    """Returns once the server has spoken HTTP/2. Raises RefusedError."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise RefusedError(f"cannot resolve the name: {error}") from None
    reasons = []
    for *_, address in found:
        try:
            async with asyncio.timeout(DIAL_SECONDS):
                return await _dial(host, str(address[0]), port, tls)
        except TimeoutError:
            reasons.append(f"no answer within {DIAL_SECONDS:g} s")
        except ssl.SSLError as error:
            reasons.append(f"check the certificates, and that the node has TLS: {error}")
        except OSError as error:
            reasons.append(os.strerror(error.errno) if error.errno else "the connection was closed")
        except RefusedError as error:
            reasons.append(error.details)
    raise RefusedError(", ".join(dict.fromkeys(reasons)))


async def _dial(host: str, address: str, port: int, tls: ssl.SSLContext | None) -> DialledConnection:
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    transport, connection = await asyncio.get_running_loop().create_connection(
        lambda: DialledConnection(authority, bool(tls)),
        address,
        port,
        ssl=tls,
        server_hostname=host if tls else None,
    )
    try:
        await connection.ready()
    except BaseException:
        transport.abort()
        raise
    return connection
