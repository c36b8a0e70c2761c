"""Connections from trusted proxies: the PROXY header, and transports that report the client's address."""

import asyncio
import logging
import socket
import struct
from collections.abc import Callable
from typing import Any, cast

from proxyprotocol.detect import ProxyProtocolDetect
from proxyprotocol.reader import ProxyProtocolReader
from proxyprotocol.result import is_ipv4, is_ipv6

from leveret.broker.proxies import Proxies, accept_client_host, mask_loopback
from leveret.broker.tls import HANDSHAKE_SECONDS, Tls
from leveret.node.sockets import get_remote_host, peek_bytes

log = logging.getLogger(__name__)

MAX_V1_HEADER_BYTES = 107

ProtocolFactory = Callable[[], asyncio.Protocol]


class ProxyAwareProtocol(asyncio.Protocol):
    """Passes a new connection to its real protocol, with the client's address in place of a trusted proxy's.

    `client_address` is from a PROXY header. Without one, the client of a trusted proxy is unknown.
    """

    def __init__(
        self,
        proxies: Proxies,
        create_protocol: ProtocolFactory,
        client_address: tuple[str, int] | None = None,
    ) -> None:
        self._proxies = proxies
        self._create_protocol = create_protocol
        self._client_address = client_address

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.set_protocol(protocol := self._create_protocol())
        address = self._client_address
        if address is None and self._proxies.is_trusted(host := get_remote_host(transport)):
            address = mask_loopback(host), transport.get_extra_info("peername")[1]
        if address is not None:
            transport = cast(
                asyncio.Transport, _ProxiedTransport(cast(asyncio.Transport, transport), address)
            )
        protocol.connection_made(transport)


async def start_transport(
    proxies: Proxies,
    create_protocol: ProtocolFactory,
    tls: Tls | None,
    connection: socket.socket,
    remote_host: str,
) -> bool:
    """Read the PROXY header of a trusted proxy, which precedes TLS, and serve the rest of the stream."""
    try:
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            is_proxy = proxies.is_trusted(remote_host)
            client_address = await _read_client_address(connection, remote_host) if is_proxy else None
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: ProxyAwareProtocol(proxies, create_protocol, client_address), connection, ssl=tls
            )
    except OSError:
        return False
    return True


async def _read_client_address(connection: socket.socket, proxy_host: str) -> tuple[str, int] | None:
    """None if the header has no IP address, as in a proxy's own health check."""
    try:
        header = await ProxyProtocolReader(ProxyProtocolDetect()).read(_UnbufferedReader(connection))
    except (ValueError, IndexError, struct.error) as error:
        log.warning(
            "closing a connection from %s to port %d: trusted_proxies must send a PROXY header to "
            "proxy_protocol_listeners (%.200s)",
            proxy_host,
            connection.getsockname()[1],
            error,
        )
        raise ConnectionAbortedError from None
    if is_ipv4(header) or is_ipv6(header):
        host, port = header.source
        return accept_client_host(proxy_host, str(host)), port
    return None


class _UnbufferedReader:
    """Takes no byte from the socket beyond those that are asked for."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    async def readexactly(self, n: int) -> bytes:
        data = bytearray()
        while len(data) < n:
            data += self._connection.recv(len(await self._peek_bytes(n - len(data))))
        return bytes(data)

    async def readline(self) -> bytes:
        line = b""
        while not line.endswith(b"\n"):
            if len(line) >= MAX_V1_HEADER_BYTES:
                raise ValueError(f"the header is longer than {MAX_V1_HEADER_BYTES} bytes")
            available = await self._peek_bytes(MAX_V1_HEADER_BYTES - len(line))
            line += self._connection.recv(available.find(b"\n") + 1 or len(available))
        return line

    async def _peek_bytes(self, max_count: int) -> bytes:
        if data := await peek_bytes(self._connection, max_count):
            return data
        raise ConnectionResetError


class _ProxiedTransport:
    def __init__(self, transport: asyncio.Transport, client_address: tuple[str, int]) -> None:
        self._transport = transport
        self._client_address = client_address
        self.write, self.is_closing = transport.write, transport.is_closing  # The hot path skips __getattr__.

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._client_address if name == "peername" else self._transport.get_extra_info(name, default)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
