"""Takes messages from a queue on request."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from leveret.broker.deliveries import Deliveries, deliveries_of
from leveret.broker.line import Line, resolve
from leveret.broker.pacing import count_affordable, paced
from leveret.machine.queues.session import Deliver
from leveret.machine.sessions.delivering import Pulled
from leveret.model.commands import Pull
from leveret.model.errors import BrokerError
from leveret.model.message import Message

T = TypeVar("T")
_Read = tuple[Deliver, list[Message]]


async def until_answered(attempt: Callable[[], Awaitable[tuple[list[T], Pulled]]]) -> tuple[list[T], int]:
    """A step of the machine may give up before it finds any. Also returns how many remain."""
    while True:
        found, pulled = await attempt()
        if found or not pulled.unfinished:
            return found, pulled.remaining


async def pull(line: Line, command: Pull) -> tuple[list[Deliveries], int]:
    """For a session of no node."""

    def attempt() -> asyncio.Future[tuple[list[_Read], Pulled]]:
        answer = asyncio.get_running_loop().create_future()

        def read(result: Pulled | BrokerError) -> None:  # At once, before a later entry can free the bodies.
            if isinstance(result, BrokerError):
                resolve(answer, result)
            else:
                found = [
                    (one, line.host.messages(one.span.record, one.span.slots)) for one in result.deliveries
                ]
                resolve(answer, (found, result))

        line.submit(command, read)
        return answer

    found, remaining = await until_answered(attempt)
    return [deliveries_of(*part) async for part in paced(_parts(found))], remaining


def _parts(found: list[_Read]) -> Iterator[_Read]:
    for effect, messages in found:
        start = 0
        while start < len(messages):
            stop = start + count_affordable(messages[start:])
            yield effect.cut(start, stop), messages[start:stop]
            start = stop
