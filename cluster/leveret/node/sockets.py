"""IP addresses and accepted sockets, for the peer listener and the clients' listeners alike."""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from functools import lru_cache, partial
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any, cast


@lru_cache(maxsize=1024)
def parse_ip_address(host: str) -> IPv4Address | IPv6Address | None:
    """An IPv4-mapped IPv6 address gives the IPv4 address. None if `host` is not an IP address."""
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = parse_ip_address(host)
    return address is not None and address.is_loopback


def is_loopback_name(host: str) -> bool:
    """Whether `host`, a configured name or address, is loopback without a DNS query."""
    return host.lower() == "localhost" or is_loopback(host)


def is_wildcard(host: str) -> bool:
    address = parse_ip_address(host)
    return address is not None and address.is_unspecified


def get_bind_addresses(host: str) -> list[str]:
    """The event loop sets IPV6_V6ONLY, so the IPv6 wildcard needs a second socket for IPv4."""
    return [host, "0.0.0.0"] if parse_ip_address(host) == IPv6Address("::") else [host]


def get_remote_host(transport: asyncio.BaseTransport) -> str:
    """Empty if the connection was reset before its address was read."""
    return str((transport.get_extra_info("peername") or ("",))[0])


async def peek_bytes(connection: socket.socket, max_count: int) -> bytes:
    """Wait for at least one byte, and leave the bytes unread. Empty at the end of the stream."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection.fileno(), readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(connection.fileno())
    return connection.recv(max_count, socket.MSG_PEEK)


class PendingSockets(asyncio.Protocol):
    """The protocol of accepted sockets whose first bytes decide how they are served.

    `start_transport` gets each socket unread, and returns whether it has passed it to
    `loop.connect_accepted_socket`. Beyond `max_count` sockets, the oldest is closed, so that idle
    connections cannot lock out new ones.
    """

    def __init__(
        self, start_transport: Callable[[socket.socket, str], Coroutine[Any, Any, bool]], max_count: int
    ) -> None:
        self._start_transport = start_transport
        self._max_count = max_count
        self._tasks: dict[asyncio.Task[bool], None] = {}  # Oldest first.

    def get_protocol(self) -> asyncio.Protocol:
        """The protocol factory for `loop.create_server`. One instance serves all sockets."""
        return self

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        try:
            connection = socket.socket(fileno=socket.dup(transport.get_extra_info("socket").fileno()))
            remote_host = get_remote_host(transport)
        except OSError:  # No file descriptor is free.
            return
        finally:
            cast(asyncio.Transport, transport).abort()  # The duplicate keeps the connection open.
        connection.setblocking(False)
        if len(self._tasks) >= self._max_count:
            del self._tasks[oldest_task := next(iter(self._tasks))]
            oldest_task.cancel()
        task = asyncio.create_task(self._start_transport(connection, remote_host))
        self._tasks[task] = None
        task.add_done_callback(partial(self._remove_task, connection))

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _remove_task(self, connection: socket.socket, task: asyncio.Task[bool]) -> None:
        self._tasks.pop(task, None)
        if task.cancelled() or not task.result():
            connection.close()
