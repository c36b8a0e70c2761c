"""The plain publisher and consumer, from which workloads are made."""

import asyncio
from collections.abc import Awaitable

from chaos.session import Draft, Route, Session

IN_FLIGHT = 8  # Requests. Several are open when a fault strikes, so a retry could reorder them.
SIZES = (16, 200, 200, 1024, 1024, 5000)


def drafts(session: Session, route: Route, sizes: tuple[int, ...] = SIZES, most: int = 10) -> list[Draft]:
    return [Draft(route, session.rng.choice(sizes)) for _ in range(session.rng.randint(1, most))]


async def publish(
    session: Session, route: Route, every: float, sizes: tuple[int, ...] = SIZES, most: int = 10
) -> None:
    window = asyncio.Semaphore(IN_FLIGHT)

    async def finish(confirms: Awaitable[None]) -> None:
        await confirms
        window.release()

    async with asyncio.TaskGroup() as requests:
        while session.young and await window.acquire() and not session.client.draining:
            requests.create_task(finish(session.publish(drafts(session, route, sizes, most))))
            await session.rest(every)


async def consume(session: Session, queue: str, requeue: float = 0.0) -> None:
    """Holds what it gets for a moment, and walks away from the last of it."""
    await session.subscribe(queue, prefetch=session.rng.choice((30, 100, 300)))
    while (held := await session.receive()) and session.young:
        if not session.client.draining:
            await session.rest(0.3)
        back = [each for each in held if session.rng.random() < requeue]
        await session.settle([each for each in held if each not in back], back)
