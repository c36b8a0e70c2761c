"""Queues hold spans: references to several messages of one log record. A span never changes."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby
from typing import Any, TypeVar

from msgspec import Struct, structs

Label = TypeVar("Label", bound=Hashable)


class Death(Struct, array_like=True, frozen=True, gc=False):
    queue: str
    reason: str
    time: int
    count: int
    # How the message had reached that queue. None is "as it was published".
    exchange: str | None
    key: str | None


class Trail(Struct, array_like=True, frozen=True, gc=False):
    """Where a dead letter has been, and how it was last routed."""

    deaths: tuple[Death, ...]  # Latest first.
    first: Death
    exchange: str
    key: str | None


class Marks(Struct, array_like=True, frozen=True, gc=False):
    """What all the messages of a span have in common."""

    enqueued_at: int
    priority: int = 0
    redelivered: bool = False
    failures: int = 0  # Deliveries that count towards the limit.
    trail: Trail | None = None
    parked_for: str = ""
    uses_wall_time: bool = False  # It waits for `x-deliver-at`, so `due` and `expires` are wall times.


class Span(Struct, array_like=True, frozen=True, gc=False):
    ids: range  # In the queue.
    record: int
    slots: list[int]  # In the record, ascending.
    sizes: list[int]
    marks: Marks
    # One value for each message, where any of them has one.
    expires: list[int] | None = None
    due: list[int] | None = None
    keys: list[bytes] | None = None

    def cut(self, start: int, stop: int | None = None, step: int = 1) -> "Span":
        part = slice(start, stop, step)
        return Span(
            self.ids[part],
            self.record,
            self.slots[part],
            self.sizes[part],
            self.marks,
            self.expires and self.expires[part],
            self.due and self.due[part],
            self.keys and self.keys[part],
        )

    def marked(self, **marks: Any) -> "Span":
        return structs.replace(self, marks=structs.replace(self.marks, **marks))

    def runs(self, labels: Sequence[Label]) -> Iterator[tuple[Label, "Span"]]:
        """Cut wherever the label, one for each message, changes."""
        start = 0
        for label, run in groupby(labels):
            stop = start + len(list(run))
            yield label, self.cut(start, stop)
            start = stop

    def singles(self) -> list["Span"]:
        return [self.cut(at, at + 1) for at in range(len(self.ids))]
