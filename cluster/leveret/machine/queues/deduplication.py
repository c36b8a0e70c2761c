"""The deduplication ids that each queue has seen within its window."""

from collections.abc import Iterable

from leveret.machine.rows import Kind, Table, codec
from leveret.machine.step import NUMBER, Step
from leveret.machine.timers import Timers

_TIMER_IDS = 1024


class Seen:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._until = Table[int](step.rows, Kind.SEEN, NUMBER)
        self._timers = Timers[list[bytes]](step.rows, Kind.SEEN_TIMER, codec(list[bytes]))

    def find_known(self, queue: int, ids: Iterable[bytes]) -> set[bytes]:
        """Those of `ids` that the queue has accepted within its window. An empty id is never known."""
        now, prefix, get_until = self._step.service_time, queue.to_bytes(8), self._until.get
        return {one for one in ids if one and (get_until(prefix + one) or 0) > now}

    def add_ids(self, queue: int, ids: list[bytes], window: int) -> None:
        now, prefix = self._step.service_time, queue.to_bytes(8)
        keys = [prefix + one for one in ids]
        for key in keys:
            self._until.put(key, now + window)
        for at in range(0, len(keys), _TIMER_IDS):
            self._timers.set(now + window, self._step.new_number(), keys[at : at + _TIMER_IDS])

    def due(self) -> int:
        return self._timers.due() + 1000  # No hurry, so forget many at once.

    def advance(self) -> None:
        step = self._step
        while step.budget > 0 and (keys := self._timers.pop(step.service_time)):
            for key in keys:
                until = self._until.get(key)
                if until is not None and until <= step.service_time:
                    self._until.remove(key)
            step.budget -= 1 + len(keys) // 4
