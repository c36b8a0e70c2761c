"""Passes a client to a node that has a replica of its virtual host.

That node sees the client's own address and certificate, and logs it in again. This one only copies bytes.
"""

import asyncio
import random
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from leveret.broker.link import Link
from leveret.model.errors import BrokerError, Code
from leveret.node.node import ElsewhereError, Node

T = TypeVar("T")

HOPS = "hops"
MAX_HOPS = 2  # The second is for a replica that moves while the client is on its way.

_ORIGIN = ("peername", "sockname", "peercert", HOPS)


def origin_of(transport: asyncio.BaseTransport, client_host: str | None = None) -> dict[str, Any]:
    """`client_host` replaces the socket's, where forwarding headers have given another."""
    origin = {name: found for name in _ORIGIN if (found := transport.get_extra_info(name)) is not None}
    if client_host and "peername" in origin:
        origin["peername"] = (client_host, origin["peername"][1])
    return origin


def is_relayed(transport: asyncio.BaseTransport | None) -> bool:
    """If so, the relaying node has resolved the client's address already, by its own trusted_proxies."""
    return transport is not None and transport.get_extra_info(HOPS) is not None


class Relay:
    def __init__(self, node: Node, limit: int) -> None:
        self._node = node
        self._limit = limit

    def accept(self, service: str, serve: Callable[[], asyncio.Protocol]) -> None:
        """Serve the clients that other nodes pass to this one."""
        self._node.tunnels.services[service] = serve

    def open(
        self, service: str, elsewhere: ElsewhereError, origin: dict[str, Any], protocol: asyncio.Protocol
    ) -> asyncio.Transport:
        node, hops = self._node, origin.get(HOPS, 0) + 1
        linked = [name for name in elsewhere.nodes if name in node.peers.linked]
        if hops > MAX_HOPS or not linked:
            raise BrokerError(Code.UNAVAILABLE, elsewhere.text)
        if len(node.tunnels.open_ones) >= self._limit:
            raise BrokerError(Code.LIMIT, f"{node.name} relays {self._limit} connections (max_connections)")
        return node.tunnels.open(random.choice(linked), service, origin | {HOPS: hops}, protocol)

    async def or_pass_on(self, connecting: Awaitable[T], service: str, link: Link) -> T:
        """Wait for a socket's `connect`. If its virtual host is elsewhere, the other node gets the socket.

        It reads the client's words from the start, and keeps to itself the answers that were given here.
        The front end here gets the error, and a link that is mute.
        """
        try:
            return await connecting
        except ElsewhereError as elsewhere:
            if link.open and link.opening is not None and not link.transport.is_closing():
                self._pass_on(elsewhere, service, link, bytes(link.opening))
            raise
        finally:
            link.opening = None

    def _pass_on(self, elsewhere: ElsewhereError, service: str, link: Link, opening: bytes) -> None:
        socket, front_end = link.transport, link.transport.get_protocol()
        tunnel = self.open(service, elsewhere, origin_of(socket) | {"said": link.said}, _Pump(socket))
        link.mute()
        socket.set_protocol(_Pump(tunnel))
        front_end.connection_lost(None)
        tunnel.write(opening)


class _Pump(asyncio.Protocol):
    """Reads one transport into another."""

    def __init__(self, other: asyncio.Transport) -> None:
        self._other = other

    def data_received(self, data: bytes) -> None:
        if not self._other.is_closing():
            self._other.write(data)

    def pause_writing(self) -> None:
        if not self._other.is_closing():
            self._other.pause_reading()

    def resume_writing(self) -> None:
        if not self._other.is_closing():
            self._other.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._other.is_closing():
            self._other.resume_reading()
            Link(self._other).linger()


class Pipe(asyncio.Protocol):
    """One end of a tunnel, for front ends that relay calls and not sockets."""

    def __init__(self) -> None:
        self.closed = asyncio.Event()
        self._unread: deque[bytes] = deque()
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._unread.append(data)
        self._readable.set()
        self.transport.pause_reading()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        for event in (self.closed, self._readable, self._writable):
            event.set()

    async def read(self) -> bytes | None:
        """The next write of the other end; None after the last."""
        while not self._unread and not self.closed.is_set():
            self._readable.clear()
            self.transport.resume_reading()
            await self._readable.wait()
        return self._unread.popleft() if self._unread else None

    async def write(self, data: bytes) -> None:
        await self._writable.wait()
        self.transport.write(data)
