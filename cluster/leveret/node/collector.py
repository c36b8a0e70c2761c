"""Frees the disk that dead messages hold, and rereads cold data to find damage early.

A record is judged by the state of a checkpoint. A message that was dead then can never be referred to
again, so it is safe to act on the verdict in that checkpoint's own write, or later.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from leveret.consensus import Replica
from leveret.machine.machine import Machine
from leveret.model.limits import MiB
from leveret.node.records import SMALLEST_SAVING, thinned
from leveret.storage.store import Store

_STEP_RECORDS = 1024
_STEP_BYTES = 4 * MiB
_LARGE_RECORD = 64 << 10
_PLANNED_RECORDS = 20_000
_REMEMBERED_RECORDS = 200_000  # Past this they are left for the scrub to find.
_SCRUB_RECORDS = 128
_SCRUB_BYTES = MiB // 2
_SCRUB_PAUSE = 600.0

Verdicts = dict[int, int]  # Each record's live slots.


class Collector:
    def __init__(self, replica: Replica, store: Store, machine: Machine) -> None:
        self._replica = replica
        self._store = store
        self._machine = machine
        self._swept = replica.compacted
        self._suspects: set[int] = set()  # Below `_swept`, and may have lost messages.
        self._verdicts: Verdicts = {}
        self._whole: dict[int, int] = {}  # All the slots of each large record from `_swept` on.
        self._scrub_record: int | None = 0
        self._scrub_row: bytes | None = b""
        self._scrub_at = 0.0
        self._pauses = 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1

    @property
    def wants_checkpoint(self) -> bool:
        return not self._verdicts and (bool(self._suspects) or self._swept < self._replica.compacted)

    def note(self, record: int, size: int, body_sizes: list[int]) -> None:
        """A large record that is mostly bodies need not be read back while all of them live."""
        if size > _LARGE_RECORD and 2 * sum(body_sizes) > size:
            self._whole[record] = (1 << len(body_sizes)) - 1

    def judge(self) -> tuple[list[int], Verdicts]:
        """Call as a checkpoint is taken. Returns records for it to delete, and verdicts for afterwards."""
        replica, machine = self._replica, self._machine
        lost = machine.take_thinned()
        if len(self._suspects) < _REMEMBERED_RECORDS:
            self._suspects.update(record for record in lost if record < self._swept)
        room = max(0, _PLANNED_RECORDS - len(self._verdicts))
        newly = range(self._swept, replica.compactable)[:room]
        self._swept += len(newly)
        suspects = [self._suspects.pop() for _ in range(min(len(self._suspects), room - len(newly)))]
        live = machine.live_records(newly)
        dead = [record for record in newly if record not in live]
        verdicts = {record: slots for record, slots in live.items() if self._may_be_thinned(record, slots)}
        self._whole = {record: slots for record, slots in self._whole.items() if record >= self._swept}
        for record in suspects:
            if slots := machine.live_slots(record):
                verdicts[record] = slots
            else:
                dead.append(record)
                self._verdicts.pop(record, None)  # Or a thinned copy could be written after the deletion.
        return ([], verdicts | dict.fromkeys(dead, 0)) if self._must_keep else (dead, verdicts)

    def _may_be_thinned(self, record: int, live: int) -> bool:
        return live != self._whole.get(record) and not 0 < self._replica.size(record) <= SMALLEST_SAVING

    @property
    def _must_keep(self) -> bool:
        return self._replica.pinned or self._pauses > 0

    def checkpointed(self, verdicts: Verdicts) -> None:
        self._verdicts |= verdicts
        self.collect()

    def collect(self) -> None:
        if not self._verdicts or self._must_keep:
            return
        changes: dict[int, bytes | None] = {}
        read = 0
        for record, live in list(islice(self._verdicts.items(), _STEP_RECORDS)):
            if not live:
                changes[record] = None
            elif read > _STEP_BYTES:
                continue
            elif payload := self._replica.payload(record):
                read += len(payload) + 4096
                if smaller := thinned(payload, live):
                    changes[record] = smaller
            del self._verdicts[record]
        if changes:
            self._store.write([self._replica.rewritten(changes)])

    def scrub(self, now: float) -> None:
        """One small step of a pass over everything. Reading checks the checksums."""
        if now < self._scrub_at:
            return
        if self._scrub_row is not None:
            rows = self._store.scan(self._replica.state_table, self._scrub_row, None, 256, _SCRUB_BYTES)
            self._scrub_row = rows[-1][0] + b"\0" if rows else None
        if self._scrub_record is not None:
            self._scrub_record = self._scrub_records(self._scrub_record)
        if self._scrub_record is None and self._scrub_row is None:
            self._scrub_record, self._scrub_row, self._scrub_at = 0, b"", now + _SCRUB_PAUSE

    def _scrub_records(self, start: int) -> int | None:
        following, read = None, 0
        for record in self._replica.stored(start, self._replica.applied_index + 1, _SCRUB_RECORDS):
            payload = self._replica.payload(record) or b""
            if record < self._swept and len(self._suspects) < _REMEMBERED_RECORDS:
                live = self._machine.live_slots(record)
                if not live or (payload and thinned(payload, live)):
                    self._suspects.add(record)
            following, read = record + 1, read + len(payload)
            if read > _SCRUB_BYTES:
                break
        return following
