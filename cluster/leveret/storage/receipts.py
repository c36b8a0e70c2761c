"""Carries the news of a finished sync from the journal's thread back to the event loop.

Waking the loop costs about as much as a quick disk's sync. So the loop waits for such a one, briefly.
"""

import queue
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

Done = Callable[[], None]

_QUICK = 0.0005
_LONGEST_WAIT = 0.001
_MEMORY = 8  # About so many syncs make up the usual time.


class Receipts:
    _last_user: ClassVar[int] = 0  # Where several stores are busy, their syncs must overlap.

    def __init__(
        self, soon_threadsafe: Callable[[Done], object], report: Callable[[list[Done]], None]
    ) -> None:
        self._soon_threadsafe = soon_threadsafe
        self._report = report
        self._finished: queue.SimpleQueue[Done] = queue.SimpleQueue()
        self._waiting = False
        self._usual = _LONGEST_WAIT

    def expect(self, start_sync: Callable[[], None]) -> None:
        """On the loop."""
        alone, Receipts._last_user = Receipts._last_user == id(self), id(self)
        self._waiting = alone and self._usual < _QUICK
        start_sync()
        if self._waiting:
            try:
                with suppress(queue.Empty):
                    self._report([self._finished.get(timeout=_LONGEST_WAIT)])
            finally:
                self._waiting = False
            self._collect()  # One may have come as the wait ended.

    def post(self, done: Done, took: float) -> None:
        """On the journal's thread."""
        self._usual += (min(took, 2 * _LONGEST_WAIT) - self._usual) / _MEMORY
        self._finished.put(done)
        if not self._waiting:
            self._soon_threadsafe(self._collect)

    def _collect(self) -> None:
        while not self._finished.empty():
            self._report([self._finished.get()])
