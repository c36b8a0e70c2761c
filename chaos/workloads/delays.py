"""Delayed messages must arrive, in order, and not before their time."""

from functools import partial

from chaos.roles import consume
from chaos.session import Draft, Route, Session
from chaos.workloads import WORKLOADS, Role, Workload
from leveret.client import AsyncClient
from leveret.model.message import DELAY

QUEUE = "later"
DELAY_MS = 1500


async def declare(client: AsyncClient, nodes: list[int]) -> None:
    await client.declare_queue(QUEUE)


async def schedule(session: Session) -> None:
    while session.young and not session.client.draining:
        await session.publish([Draft(Route.to(QUEUE), 16, {DELAY: DELAY_MS}) for _ in range(10)])
        await session.rest(0.5)


def roles(node: int, nodes: list[int]) -> list[Role]:
    if node == nodes[0]:
        return [Role("sleeper", partial(consume, queue=QUEUE))]
    return [Role("planner", schedule, while_draining=False)]


WORKLOADS.add("delays", Workload(declare, roles))
