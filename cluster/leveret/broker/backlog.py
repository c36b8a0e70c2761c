"""Keeps events in order when some of them take time."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Generic, TypeVar

from leveret.broker.connection import Connection
from leveret.broker.link import Link
from leveret.broker.pacing import TURN_SECONDS

Pending = Awaitable[None] | None
Event = TypeVar("Event")


class Backlog(Generic[Event]):
    """Hands each event to `handle` at once, unless an earlier one returned something to wait for."""

    def __init__(
        self,
        link: Link,
        handle: Callable[[Event], Pending],
        fail: Callable[[Exception, Event], None],
        weight: Callable[[Event], int],
    ) -> None:
        self._link = link
        self._handle = handle
        self._fail = fail
        self._weight = weight
        self._waiting: deque[tuple[Event, int]] = deque()
        self._task: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return self._task is not None

    def receive(self, events: Iterable[Event], connection: Connection | None) -> None:
        """Push what one read of the socket gave, and read on only when the node is ready for more."""
        link, began = self._link, time.monotonic()
        for event in events:
            self.push(event)
        if connection and connection.congested:
            link.hold()
            connection.when_relieved(link.release)
        elif (
            time.monotonic() - began > TURN_SECONDS
        ):  # The loop would read a full socket many times in a row.
            link.hold()
            asyncio.get_running_loop().call_later(0.001, link.release)

    def push(self, event: Event) -> None:
        if self._task:
            size = self._weight(event)
            self._waiting.append((event, size))
            self._link.add_work(size)
            return
        try:
            if pending := self._handle(event):
                self._task = asyncio.create_task(self._catch_up(event, pending))
        except Exception as error:
            self._fail(error, event)

    async def _catch_up(self, event: Event, pending: Pending) -> None:
        while pending or self._waiting:
            try:
                if not pending:
                    event, size = self._waiting.popleft()
                    self._link.add_work(-size)
                    pending = self._handle(event)
                if pending:
                    await pending
            except Exception as error:
                self._fail(error, event)
            pending = None
        self._task = None

    async def finish(self) -> None:
        """Wait until all that was pushed has been handled."""
        while self._task:
            await self._task
