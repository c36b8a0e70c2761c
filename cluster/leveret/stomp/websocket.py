"""STOMP over WebSocket: an aiohttp handler that gives a `Connection` a transport."""

import asyncio
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, cast
from urllib.parse import urlsplit

from aiohttp import WSMsgType, hdrs, web

from leveret.broker.broker import Broker
from leveret.broker.listener import Listener
from leveret.broker.relay import origin_of
from leveret.node.sockets import is_loopback
from leveret.stomp.connection import Connection
from leveret.wire.stomp import frames
from leveret.wire.stomp.reader import HEAD_BYTES

SUBPROTOCOLS = ("v12.stomp", "v11.stomp", "v10.stomp")

_READ_BYTES = 1 << 18  # As much as a socket gives at once, which bounds the work of one turn.


class Endpoint:
    """Mount `handle` with no login in front of it: a client logs in with its CONNECT frame."""

    def __init__(self, broker: Broker, allowed_origins: Iterable[str] = ()) -> None:
        self._broker = broker
        self._allowed = {origin.lower().rstrip("/") for origin in allowed_origins}
        self._listener = Listener(broker)
        self._accept = partial(Connection, broker, self._listener.clients, websocket=True)
        broker.relay.accept("web stomp", self._accept)

    async def close(self) -> None:
        await self._listener.close()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if not permits(self._allowed, request.headers.get(hdrs.ORIGIN), request.host, request.remote or ""):
            raise web.HTTPForbidden(text="this page's origin may not connect: add it to websocket_origins\n")
        if self._listener.is_full:
            raise web.HTTPServiceUnavailable(text="this node has too many connections (max_connections)\n")
        socket = web.WebSocketResponse(
            protocols=SUBPROTOCOLS,
            compress=False,
            decode_text=False,
            max_msg_size=self._broker.max_message_size + 2 * HEAD_BYTES,
        )
        await socket.prepare(request)
        if request.transport:
            await _Transport(socket, request.transport, self._accept(), request.remote).run()
        return socket


def permits(allowed: set[str], origin: str | None, host: str, client: str) -> bool:
    """Any site's page can dial this port from inside the network, and even from this machine."""
    if origin is None or not allowed.isdisjoint(("*", origin.lower())):
        return True
    try:
        page = urlsplit(origin)
    except ValueError:
        return False
    if page.hostname == "localhost" or is_loopback(page.hostname or ""):
        return True
    # A site can point its own name at 127.0.0.1, which would make its page of the same origin.
    return page.netloc == host and not is_loopback(client)


class _Transport(asyncio.Transport):
    def __init__(
        self, socket: Any, stream: asyncio.Transport, protocol: asyncio.Protocol, client_host: str | None
    ) -> None:
        super().__init__(origin_of(stream, client_host))
        self._socket = socket
        self._stream = stream
        self._protocol = protocol
        self._unsent: deque[bytes] = deque()
        self._size = self._limit = 0
        self._full = self._closing = False
        self._to_write = asyncio.Event()
        self._reading = asyncio.Event()
        self._reading.set()

    async def run(self) -> None:
        self._protocol.connection_made(self)
        writing = asyncio.create_task(self._write())
        try:
            async for message in self._socket:
                if message.type not in (WSMsgType.TEXT, WSMsgType.BINARY):
                    break
                for at in range(0, len(message.data), _READ_BYTES):
                    if at:
                        await asyncio.sleep(0)
                    await self._reading.wait()
                    self._protocol.data_received(bytes(message.data[at : at + _READ_BYTES]))
            if self._closing:
                await writing
        finally:
            self._closing = True
            writing.cancel()
            self._protocol.connection_lost(None)

    async def _write(self) -> None:
        with suppress(ConnectionError):
            while self._unsent or not self._closing:
                if not self._unsent:
                    self._to_write.clear()
                    await self._to_write.wait()
                    continue
                data = self._unsent.popleft()
                await self._socket.send_frame(data, WSMsgType.TEXT if _is_text(data) else WSMsgType.BINARY)
                self._size -= len(data)
                if self._full and self._size <= self._limit // 4:
                    self._full = False
                    self._protocol.resume_writing()
            await self._socket.close()
        self._reading.set()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._unsent += frames.split(bytes(data))  # Many clients expect one frame in a message.
        self._size += len(data)
        self._to_write.set()
        if not self._full and self._size > self._limit:
            self._full = True
            self._protocol.pause_writing()

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        self._limit = high or 0

    def get_protocol(self) -> asyncio.BaseProtocol:
        return self._protocol

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = cast(asyncio.Protocol, protocol)

    def can_write_eof(self) -> bool:
        return False

    def pause_reading(self) -> None:
        self._reading.clear()

    def resume_reading(self) -> None:
        self._reading.set()

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        self._closing = True
        self._to_write.set()
        self._reading.set()

    def abort(self) -> None:
        self.close()
        self._stream.abort()


def _is_text(data: bytes) -> bool:
    """A browser drops the connection on a text message that is not UTF-8."""
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False
