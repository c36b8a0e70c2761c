"""Ids that were confirmed are published again, across faults, and must not arrive again."""

import time
from collections import deque
from functools import partial

from chaos.roles import consume
from chaos.session import Draft, Route, Session
from chaos.workloads import WORKLOADS, Role, Workload
from leveret.client import AsyncClient
from leveret.model.message import DEDUPLICATION_ID

QUEUE = "once"
DROPPED = Route("", QUEUE, queues=())
WINDOW = 300  # Seconds. The queue forgets in time for a soak to see its disk level off.
REPEATED_FOR = 60  # The rest of the window is for a repeat that a fault holds up.


async def declare(client: AsyncClient, nodes: list[int]) -> None:
    await client.declare_queue(QUEUE, arguments={"x-deduplication-window": WINDOW * 1000})


async def repeat(session: Session, confirmed: deque[tuple[float, str]]) -> None:
    while session.young and not session.client.draining:
        now = time.monotonic()
        while confirmed and confirmed[0][0] < now - REPEATED_FOR:
            confirmed.popleft()
        new = [session.client.new_id("d") for _ in range(10)]
        old = [one for _, one in session.rng.sample(confirmed, min(5, len(confirmed)))]
        routes = dict.fromkeys(new, Route.to(QUEUE)) | dict.fromkeys(old, DROPPED)
        await session.publish([Draft(route, 16, {DEDUPLICATION_ID: one}) for one, route in routes.items()])
        confirmed += ((now, one) for one in new)
        await session.rest(0.5)


def roles(node: int, nodes: list[int]) -> list[Role]:
    if node == nodes[0]:
        return [Role("listener", partial(consume, queue=QUEUE))]
    return [Role("parrot", partial(repeat, confirmed=deque()), while_draining=False)]


WORKLOADS.add("deduplication", Workload(declare, roles))
