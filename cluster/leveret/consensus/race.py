"""Notices a leader whose own disk holds back commits that its followers could make without it."""

from leveret.consensus.context import Context

LOSSES = 3  # In a row, so that one hiccup moves nothing.
MARGIN = 4  # The leader took this many times as long. Disks that are all slow stay within two.


class DiskRace:
    """Times one entry at a time, from its proposal to the leader's disk and to a majority of other disks."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._index = 0
        self._started_at = 0.0
        self._followers_took: float | None = None
        self._losses = 0

    def enter(self, index: int) -> None:
        if not self._index:
            self._index, self._started_at, self._followers_took = index, self._context.clock(), None

    def lost(self) -> bool:
        """Call on each tick. True when another voter would lead better."""
        if not self._index:
            return False
        context, members = self._context, self._context.log.members
        took = context.clock() - self._started_at
        holders = {voter for voter in members.voters if context.library.matched(voter) >= self._index}
        if self._followers_took is None and members.is_majority(holders):
            self._followers_took = took
        if context.log.durable < self._index:
            return False
        self._index = 0
        theirs = took if self._followers_took is None else self._followers_took
        slow = took > max(context.tuning.slow_disk, MARGIN * theirs)
        self._losses = self._losses + 1 if slow else 0
        return self._losses >= LOSSES
