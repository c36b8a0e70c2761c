"""Connections, consumers, queues, exchanges and bindings that are made, used once and dropped.

Each has a new name, so that whatever a node keeps by name piles up.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from chaos.history import Churned
from chaos.network import Network
from chaos.protocols import PROTOCOLS, Access, Connection, Incoming, Outgoing
from chaos.protocols.grpc import url
from chaos.session import PATIENCE, Client, Session
from chaos.workloads import WORKLOADS, Role, Workload
from leveret.client import AsyncClient

DROPPED = 0.4  # The share of connections that are cut, at any point from the handshake on.
ABANDONED = 0.2  # The share of queues that are left to expire, which takes their exchange too.
EXPIRES_MS = 20_000


async def declare(client: AsyncClient, nodes: list[int]) -> None:
    """Each round declares its own."""


@contextlib.asynccontextmanager
async def _exchange(client: Client, steward: AsyncClient) -> AsyncIterator[str]:
    """It also feeds a durable queue that nobody reads, and that is deleted with its messages."""
    name, rng = client.new_id().replace("/", "-"), client.rng
    await steward.declare_queue(name, arguments={"x-expires": EXPIRES_MS})
    await steward.declare_exchange(name, rng.choice(("direct", "fanout", "topic")), auto_delete=True)
    await steward.bind(name, name, name)
    yield name
    if rng.random() >= ABANDONED:
        await (steward.unbind(name, name, name) if rng.random() < 0.5 else steward.delete_exchange(name))
        await steward.delete_queue(name)


async def _echo(client: Client, connection: Connection, name: str) -> tuple[list[Incoming], str]:
    """Returns the deliveries, and what is wrong with them."""
    await connection.listen(name, name)
    bodies = [client.rng.randbytes(client.rng.choice((16, 2000))) for _ in range(3)]
    await asyncio.gather(*connection.publish([Outgoing(name, name, body, {"id": name}) for body in bodies]))
    arrived: dict[bytes, Incoming] = {}
    while len(arrived) < len(bodies):
        arrived |= {each.body: each for each in await connection.receive()}
    return list(arrived.values()), "" if list(
        arrived
    ) == bodies else f"{name} delivered other bodies or order"


async def _visit(client: Client, protocol: str, name: str) -> Churned:
    async with PROTOCOLS.load()[protocol].connect(client.access, client.node) as connection:
        async with asyncio.timeout(PATIENCE):
            arrived, wrong = await _echo(client, connection, name)
            await connection.settle(arrived, [])
    return Churned(protocol, "wrong" if wrong else "completed", wrong)


async def _visit_and_vanish(client: Client, protocol: str, name: str) -> Churned:
    """A proxy's end is the one way to make every client library leave without a word."""
    access, node, network = client.access, client.node, Network()
    port = await network.proxy(node, node, access.ports[node][protocol])
    behind = Access(access.user, access.password, {node: {protocol: port}})
    async with contextlib.AsyncExitStack() as closing:
        with contextlib.suppress(TimeoutError):
            try:
                async with asyncio.timeout(client.rng.choice((0.003, 0.01, 0.03, 1))):
                    connecting = PROTOCOLS.load()[protocol].connect(behind, node)
                    await _echo(client, await closing.enter_async_context(connecting), name)
            finally:
                await network.close()
    return Churned(protocol, "dropped")


async def churn(session: Session) -> None:
    client, protocols = session.client, list(PROTOCOLS.load())
    async with AsyncClient(url(client.access, [client.node]), timeout=PATIENCE) as steward:
        while session.young:
            await session.rest(0.5)
            if client.draining:
                continue
            protocol = client.rng.choice(protocols)
            visit = _visit_and_vanish if client.rng.random() < DROPPED else _visit
            async with _exchange(client, steward) as name:
                try:
                    client.record(await visit(client, protocol, name))
                except Exception as error:
                    client.record(Churned(protocol, "failed", repr(error)))


def roles(node: int, nodes: list[int]) -> list[Role]:
    return [Role("visitor", churn, protocol="grpc")]


WORKLOADS.add("churn", Workload(declare, roles, soak=True))
