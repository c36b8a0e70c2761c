"""The way by which all of a replica's writes go, and how long they take."""

from collections.abc import Callable, Sequence
from functools import partial

from leveret.storage.store import Change, Store


class Disk:
    def __init__(self, store: Store, clock: Callable[[], float], wake: Callable[[], None]) -> None:
        self.store = store
        self._clock = clock
        self._wake = wake
        self._unfinished = 0
        self._jotting = False
        self._progress_at = 0.0
        self.last_wait = 0.0  # Seconds that the last write took, once it was next.

    def write(self, changes: Sequence[Change], done: Callable[[], None] | None = None) -> None:
        self.store.write(changes, partial(self._finished, done))
        self._started()

    def jot(self, change: Change, done: Callable[[], None]) -> bool:
        """Where `done` runs at once, the caller must go on by itself: nothing is woken."""
        self._started()
        self._jotting = True
        if not (taken := self.store.jot(change, partial(self._finished, done))):
            self._unfinished -= 1
        self._jotting = False
        return taken

    def _started(self) -> None:
        if not self._unfinished:
            self._progress_at = self._clock()
        self._unfinished += 1

    def _finished(self, done: Callable[[], None] | None) -> None:
        now = self._clock()
        self._unfinished -= 1
        self.last_wait, self._progress_at = now - self._progress_at, now
        if done:
            done()
        if not self._jotting:
            self._wake()

    def stalled(self, seconds: float) -> bool:
        return self._unfinished > 0 and self._clock() - self._progress_at > seconds
