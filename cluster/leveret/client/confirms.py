"""The outcome of a publish, and the request that carries it."""

import asyncio
from bisect import bisect_right
from collections.abc import Generator
from operator import attrgetter
from typing import Any

from leveret.client.answered import Answered
from leveret.model.errors import BrokerError


class PublishError(BrokerError):
    """Some of one call's messages failed. `code` is that of the first.

    `failures` has each one's error, by its place in the call. The others are confirmed.
    """

    def __init__(self, failures: dict[int, BrokerError], count: int) -> None:
        index, first = next(iter(failures.items()))
        which = f"{len(failures)} of {count} messages failed, first number {index}: " if count > 1 else ""
        super().__init__(first.code, which + first.text)
        self.failures = failures
        self._count = count

    def __reduce__(self) -> tuple[Any, ...]:
        """A multiprocessing pool waits forever for a worker whose exception it cannot reconstruct."""
        return PublishError, (self.failures, self._count)


class Request:
    """Messages that travel together, as pieces of a serialized PublishRequest."""

    def __init__(self, first: int, allow_unroutable: bool) -> None:
        self.first = first  # Messages are numbered through the life of the client.
        self.allow_unroutable = allow_unroutable
        self.pieces: list[bytes] = []
        self.count = 0
        self.size = 0
        self.confirms: list[Confirm] = []
        self.sequence = 0
        self.in_doubt = False  # An earlier attempt may have been carried out.
        self.error: BrokerError | None = None
        self.answered = Answered()

    def fail(self, index: int, error: BrokerError) -> "Confirm":
        number = self.first + index
        confirm = self.confirms[bisect_right(self.confirms, number, key=attrgetter("first")) - 1]
        confirm.failures = confirm.failures or {}
        confirm.failures[number - confirm.first] = error
        return confirm


class Confirm:
    """Await it to wait for the confirms of one call's messages. Raises PublishError if any failed."""

    __slots__ = ("count", "failures", "first", "last", "seen")

    def __init__(self, first: int, count: int) -> None:
        self.first = first
        self.count = count
        self.last: Answered | None = None  # Requests are answered in order.
        self.failures: dict[int, BrokerError] | None = None
        self.seen = False

    @property
    def done(self) -> bool:
        return self.last is None or self.last.done

    def check(self) -> None:
        if self.failures:
            self.seen = True
            raise PublishError(self.failures, self.count)

    async def wait(self) -> None:
        if self.last is not None:
            self.seen = True
            try:
                await self.last.wait()
            except asyncio.CancelledError:
                self.seen = False  # So that flush() reports a failure.
                raise
        self.check()

    def block(self) -> None:
        """As `wait`, on any thread but the loop's."""
        if self.last is not None:
            self.seen = True
            try:
                self.last.block()
            except BaseException:
                self.seen = False
                raise
        self.check()

    def __await__(self) -> Generator[Any, None, None]:
        return self.wait().__await__()
