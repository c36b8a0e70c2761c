"""Each publisher has an order key of its own, and consumers on every node compete for the queue."""

import asyncio

from chaos.session import Draft, Route, Session
from chaos.workloads import WORKLOADS, Role, Workload
from leveret.client import AsyncClient
from leveret.model.message import ORDER_KEY

QUEUE = "keyed"


async def declare(client: AsyncClient, nodes: list[int]) -> None:
    await client.declare_queue(QUEUE)


async def publish(session: Session) -> None:
    while session.young and not session.client.draining:
        await session.publish([Draft(Route.to(QUEUE), 16, {ORDER_KEY: session.client.name})] * 5)
        await asyncio.sleep(0.8)  # At any pace: a key drains one message for each round trip.


async def consume(session: Session) -> None:
    await session.subscribe(QUEUE, prefetch=30)
    while (held := await session.receive()) and session.young:
        await session.settle(held)


def roles(node: int, nodes: list[int]) -> list[Role]:
    return [Role("keyholder", publish, while_draining=False), Role("locksmith", consume)]


WORKLOADS.add("order-keys", Workload(declare, roles))
