"""A listening socket and its clients, for the front ends that speak over a plain stream."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Protocol

from leveret.broker.broker import Broker
from leveret.broker.proxy_protocol import ProtocolFactory, ProxyAwareProtocol, start_transport
from leveret.broker.tls import HANDSHAKE_SECONDS, Tls
from leveret.node.sockets import PendingSockets, get_bind_addresses

BACKLOG = 4096
SPARE_SOCKETS = 1024  # Beyond max_connections, so that a client can be told why it is refused.
STOP_SECONDS = 1.0


def most_sockets(broker: Broker) -> int:
    """For each listener."""
    return broker.max_connections + SPARE_SOCKETS


async def listen(
    broker: Broker,
    host: str,
    port: int,
    accept: ProtocolFactory,
    is_full: Callable[[], bool],
    tls: Tls | None,
) -> asyncio.Server:
    def create_client_protocol() -> asyncio.Protocol:
        return _Refusal() if is_full() else accept()

    proxies = broker.proxies
    create_protocol: ProtocolFactory = create_client_protocol
    if port in proxies.proxy_protocol_ports:
        start = partial(start_transport, proxies, create_client_protocol, tls)
        create_protocol = PendingSockets(start, most_sockets(broker)).get_protocol
        tls = None  # It starts after the PROXY header.
    elif proxies.networks:
        create_protocol = partial(ProxyAwareProtocol, proxies, create_client_protocol)
    return await asyncio.get_running_loop().create_server(
        create_protocol,
        get_bind_addresses(host),
        port,
        backlog=BACKLOG,
        ssl=tls,
        ssl_handshake_timeout=HANDSHAKE_SECONDS if tls else None,
    )


class Accepted(Protocol):
    def stop(self) -> None:
        """Tell the client that the node is stopping, and hang up."""

    def abort(self) -> None: ...


class Listener:
    """Each client adds itself to `clients`, and stays there until all that it sent is carried out."""

    def __init__(self, broker: Broker) -> None:
        self.clients: set[Accepted] = set()
        self._broker = broker
        self._server: asyncio.Server | None = None

    @property
    def is_full(self) -> bool:
        return len(self.clients) >= most_sockets(self._broker)

    async def listen(self, host: str, port: int, accept: ProtocolFactory, tls: Tls | None) -> None:
        self._server = await listen(self._broker, host, port, accept, lambda: self.is_full, tls)

    async def close(self) -> None:
        if self._server:
            self._server.close()
        for client in list(self.clients):
            client.stop()
        deadline = asyncio.get_running_loop().time() + STOP_SECONDS
        while self.clients and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.01)
        for client in list(self.clients):
            client.abort()


class _Refusal(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()
