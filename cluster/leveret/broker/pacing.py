"""Spreads slow work, such as converting headers, over the loop's turns: a busy leader is deposed."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TypeVar

from leveret.machine.queues.history import count_covering
from leveret.model.message import Message

T = TypeVar("T")

TURN_SECONDS = 0.02
PROPERTIES_AT_ONCE = 1 << 16  # Bytes. The densest take about 0.1 s.


def count_affordable(messages: Sequence[Message]) -> int:
    """How many of the first messages may be converted in one go."""
    sizes = [len(message.properties) for message in messages]
    return len(sizes) if sum(sizes) <= PROPERTIES_AT_ONCE else count_covering(sizes, PROPERTIES_AT_ONCE)


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Gives the event loop a turn whenever the work on the items has taken long."""
    until = time.monotonic() + TURN_SECONDS
    for item in items:
        yield item
        if time.monotonic() > until:
            await asyncio.sleep(0)
            until = time.monotonic() + TURN_SECONDS
