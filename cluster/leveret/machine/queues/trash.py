"""Rows that a purge or a delete left behind. They go a few at a time, so that no entry is slow."""

from typing import Any

from leveret.machine.queues.shelf import SPAN, Total
from leveret.machine.rows import Codec, Kind, Numbered, Ordered, Table, codec
from leveret.machine.step import Step

_UNREAD = Codec[Any](bytes, bytes)
_PAGE_ROWS = 256
_Leftover = tuple[Kind, int, bytes]  # A table, and the key from which its rows remain.


class Trash:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._tables = Ordered[_Leftover](step.rows, Kind.TRASH, codec(_Leftover))

    def add(self, owner: int, *kinds: Kind) -> None:
        for kind in kinds:
            self._tables.add(self._step.new_number(), (kind, owner, b""))

    def empty_shelf(self, total: Total) -> None:
        """Any `Shelf` over this total must be made anew."""
        if total.count:
            self.add(total.owner, Kind.SPANS, Kind.ALARMS)
            if self._step.version >= 2:
                self.add(total.owner, Kind.WALL_ALARMS)
            total.owner, total.count, total.size = self._step.new_number(), 0, 0

    def __bool__(self) -> bool:
        return self._tables.first() is not None

    def advance(self) -> None:
        step = self._step
        while step.budget > 0 and (first := self._tables.first()):
            number, (kind, owner, start) = first
            by_bytes = kind in (Kind.ORDER_KEY, Kind.ORDER_CHAIN)
            table: Any = (Table if by_bytes else Numbered)(
                step.rows, kind, SPAN if kind == Kind.SPANS else _UNREAD, owner
            )
            # Row by row, since how many a page holds differs between replicas.
            for key, value in table.items(start if by_bytes else int.from_bytes(start), _PAGE_ROWS):
                table.remove(key)
                step.budget -= 1
                if kind == Kind.SPANS:
                    step.references.release(value)
                    step.budget -= len(value.ids) >> 6
                if step.budget <= 0:
                    self._tables.put(number, (kind, owner, key if by_bytes else key.to_bytes(16)))
                    return
            self._tables.remove(number)
