"""Lets a small batch that nobody waits for, as one of acks is, share the sync of a publish.

Otherwise a publisher and a consumer take turns at the disk, and each confirm waits for two syncs. Acks wait
for the next publish. A publish waits only a moment for acks, which keeps their consumer in step with it.
"""

from collections.abc import Callable

from leveret.node.timers import Timer

Proposal = bytes | bytearray | memoryview

_GAP = 0.002  # Where awaited batches usually come closer together, another is taken to be on its way.
_MEMORY = 4  # About so many gaps make up the usual one.
_RECENT = 0.01
_SMALL_BYTES, _LONGEST_WAIT = 32_768, 0.003  # For acks.
_TINY_BYTES, _MOMENT = 4096, 0.0002  # For a publish.
# Where that does not pay, as when the acks can only follow the publish, it stops for a while.
_MOST_CREDIT = 32
_COST_OF_A_MISS = 2
_REST = 0.25


class Gathering:
    def __init__(
        self,
        propose: Callable[[Proposal], object],
        now: Callable[[], float],
        after: Callable[[float, Callable[[], None]], Timer],
    ) -> None:
        self._propose = propose
        self._now = now
        self._after = after
        self._held: list[Proposal] = []
        self._holds_awaited = self._local_acks = False
        self._timer: Timer | None = None
        self._awaited_at = self._unawaited_at = self._rest_until = float("-inf")
        self._usual_gap = 2 * _GAP
        self._credit = _MOST_CREDIT // 4

    def add(self, proposal: Proposal, awaited: bool, local: bool) -> None:
        now, alone = self._now(), not self._held
        self._held.append(proposal)
        if awaited:
            self._usual_gap += (min(now - self._awaited_at, 2 * _GAP) - self._usual_gap) / _MEMORY
            self._awaited_at = now
        else:
            self._unawaited_at, self._local_acks = now, local
        streaming = self._usual_gap < _GAP and now < self._awaited_at + _RECENT
        if self._holds_awaited:
            self._credit = min(self._credit + (not awaited), _MOST_CREDIT)
            self._release()
        elif streaming and not awaited and len(proposal) < _SMALL_BYTES:
            self._timer = self._timer or self._after(_LONGEST_WAIT, self._no_publish_came)
        elif streaming and alone and len(proposal) < _TINY_BYTES and self._may_wait(now, local):
            self._holds_awaited, self._timer = True, self._after(_MOMENT, self._no_acks_came)
        else:
            self._release()

    def _may_wait(self, now: float, local: bool) -> bool:
        """A node's own acks queue behind its publish, and the way between two followers is long enough."""
        return local != self._local_acks and self._rest_until <= now < self._unawaited_at + 2 * _GAP

    def _no_publish_came(self) -> None:
        self._usual_gap = 2 * _GAP
        self._release()

    def _no_acks_came(self) -> None:
        self._credit -= _COST_OF_A_MISS
        if self._credit < 0:
            self._credit, self._rest_until = _MOST_CREDIT // 4, self._now() + _REST
        self._release()

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
        held, self._held, self._timer, self._holds_awaited = self._held, [], None, False
        for proposal in held:
            self._propose(proposal)
