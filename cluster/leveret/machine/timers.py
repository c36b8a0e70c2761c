"""Things to do at a time, earliest first."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from leveret.machine.clock import NEVER
from leveret.machine.rows import Codec, Kind, Ordered, Rows

V = TypeVar("V")

_NUMBER_BITS = 72


class Timers(Generic[V]):
    """A timer is known by its time and a number, which is unique among those with that time."""

    __slots__ = ("_rows",)

    def __init__(self, rows: Rows, kind: Kind, codec: Codec[V], owner: int = 0) -> None:
        self._rows = Ordered(rows, kind, codec, owner)

    def set(self, due: int, number: int, value: V) -> None:
        if due < NEVER:
            self._rows.add(due << _NUMBER_BITS | number, value)

    def cancel(self, due: int, number: int) -> None:
        if due < NEVER:
            self._rows.remove(due << _NUMBER_BITS | number)

    def due(self) -> int:
        first = self._rows.first()
        return first[0] >> _NUMBER_BITS if first else NEVER

    def first(self, now: int) -> V | None:
        """The value of the earliest timer, if its time has come."""
        first = self._rows.first()
        return first[1] if first and first[0] >> _NUMBER_BITS <= now else None

    def iterate_due(self, now: int) -> Iterator[V]:
        """The values of the timers whose time has come."""
        for key, value in self._rows.items(page_rows=64) if self.due() <= now else ():
            if key >> _NUMBER_BITS > now:
                return
            yield value

    def pop(self, now: int) -> V | None:
        first = self._rows.first()
        if first is None or first[0] >> _NUMBER_BITS > now:
            return None
        self._rows.remove(first[0])
        return first[1]
