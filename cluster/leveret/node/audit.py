"""Replicas digest their state at one index and report through the log, so each sees any difference."""

import logging
from collections.abc import Callable

from xxhash import xxh3_128

from leveret.machine.entries import Digest
from leveret.machine.row_formats import reencode_row
from leveret.storage.store import View

log = logging.getLogger(__name__)

_STEP_ROWS = 2000
_KEPT = 8
_MOST_GROWTH = 1 << 30


class Audits:
    def __init__(self, member: str, report: Callable[[Digest], None]) -> None:
        self.digests: dict[int, dict[str, str]] = {}  # By index, then member.
        self.busy = False
        self._member = member
        self._report = report
        self._view: View | None = None

    def begin(self, index: int, view: View, table: str) -> None:
        """`view` shows the checkpoint at `index`."""
        self._index, self._view, self._table = index, view, table
        self._hash, self._next = xxh3_128(), b""

    def step(self) -> None:
        if self._view is None:
            return
        if self._view.growth() > _MOST_GROWTH:
            log.warning("gave up the audit at index %d: the store has grown too far meanwhile", self._index)
            self.abandon()
            return
        rows = self._view.scan(self._table, self._next, None, _STEP_ROWS)
        for key, stored in rows:
            value = reencode_row(key, stored)
            self._hash.update(b"%d %d %b%b" % (len(key), len(value), key, value))
        if rows:
            self._next = rows[-1][0] + b"\0"
        else:
            self.abandon()
            self._report(Digest(self._member, self._index, self._hash.hexdigest()))

    def abandon(self) -> None:
        if self._view:
            self._view.close()
        self._view, self.busy = None, False

    def reported(self, report: Digest) -> None:
        digests = self.digests.setdefault(report.index, {})
        digests[report.member] = report.digest
        if len(set(digests.values())) > 1:
            log.error("the replicas differ at index %d: %s", report.index, digests)
        if len(self.digests) > _KEPT:
            del self.digests[min(self.digests)]
