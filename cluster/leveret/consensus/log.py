"""The replicated log: its records on disk, its newest entries in memory, and the outline of both.

A record is a bare payload under its index. Terms and members change only at `Members` entries, so they
are kept once, as marks in the outline, and no question about a term reads the disk.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

import msgspec

from leveret.consensus.disk import Disk
from leveret.consensus.messages import Entry, Mark, Members, TermStart
from leveret.consensus.tuning import Tuning
from leveret.storage.store import Change, DamagedError, Reader

OUTLINE_KEY = b"raft/outline"
ENTRY_OVERHEAD = 128  # Counted with each payload, so that a bound on bytes bounds tiny entries too.
_UNAPPLIED_ROOM = 3  # Times `Tuning.memory_bytes`. Spares a large entry from being read back.

_TERM_HISTORY_LENGTH = 256

_mark_index = attrgetter("index")


def record_key(index: int) -> bytes:
    return index.to_bytes(8)


class Outline(msgspec.Struct, array_like=True):
    tables: int  # Which pair is in use.
    marks: list[Mark]  # The first is the base: the last entry that compaction dropped.
    checkpoint: int = 0
    kept_bytes: int = 0  # Of the entries between the base and the checkpoint.
    term_history: list[TermStart] = []  # The newest terms. Unlike marks, these outlive compaction.

    @classmethod
    def read(cls, reader: Reader) -> "Outline | None":
        row = reader.get("meta", OUTLINE_KEY)
        return None if row is None else msgspec.msgpack.decode(row, type=cls)

    def change(self) -> Change:
        return Change("meta", {OUTLINE_KEY: msgspec.msgpack.encode(self)})

    def mark_before(self, index: int) -> Mark:
        """The last mark at or before `index`, which must not be below the base."""
        last = self.marks[-1]
        if index >= last.index:
            return last
        return self.marks[bisect_right(self.marks, index, key=_mark_index) - 1]

    def mark_at(self, index: int) -> Mark:
        return msgspec.structs.replace(self.mark_before(index), index=index)


def table_names(pair: int) -> tuple[str, str]:
    return f"records.{pair}", f"state.{pair}"


class Log:
    def __init__(self, disk: Disk, founders: Sequence[str], tuning: Tuning) -> None:
        self._disk = disk
        self._store = disk.store
        self._tuning = tuning
        self._jotting = False
        outline = Outline.read(self._store)
        if outline is None:
            if self._store.keys("records.0", b"", None, 1) or self._store.keys("records.1", b"", None, 1):
                raise DamagedError("the log has records but no outline")
            outline = Outline(0, [Mark(0, 0, Members(tuple(sorted(set(founders)))))])
            disk.write([outline.change()])
        self.load(outline)

    def load(self, outline: Outline) -> None:
        """Start from a durable outline, reading only the records after its checkpoint."""
        self.outline = outline
        if not outline.term_history:
            outline.term_history = [
                TermStart(mark.index, mark.term, 0)
                for mark in {mark.term: mark for mark in reversed(outline.marks)}.values()
            ][::-1]
        self.records_table, self.state_table = table_names(outline.tables)
        self.base = outline.marks[0].index
        self.compacted = self.base + 1
        self.checkpoint = self.applied = self.last = self.durable = self._readable = outline.checkpoint
        self._jot_end = 0  # The last index that the unfinished jot makes durable.
        self._outline_changed = False
        self._unwritten: dict[bytes, bytes | None] = {}
        self._writing: deque[int] = deque()  # The last index that each unfinished write makes durable.
        self._memory: dict[int, bytes] = {}
        self._memory_start = self.last + 1
        self._memory_bytes = 0
        # Running totals of size, from the base on. Up to the checkpoint an even spread is good enough.
        kept = self.last - self.base
        self._totals = array("q", (outline.kept_bytes * n // max(kept, 1) for n in range(kept + 1)))
        while payloads := self._read(self.last + 1, None, self._tuning.batch_bytes):
            for payload in payloads:
                self._remember(payload)
            self.durable = self._readable = self.last
            self._evict()
        if self.last < outline.marks[-1].index:
            raise DamagedError(f"the log ends at {self.last}, before entry {outline.marks[-1].index}")

    @property
    def members(self) -> Members:
        return self.outline.marks[-1].members

    @property
    def members_index(self) -> int:
        return self.outline.marks[-1].index

    @property
    def last_term(self) -> int:
        return self.outline.marks[-1].term

    def term_at(self, index: int) -> int:
        return self.outline.mark_before(index).term

    def holds(self, index: int, term: int) -> bool:
        """Whether the leader's entry is here. What was compacted is committed, and so the leader's too."""
        return index < self.base or (index <= self.last and self.term_at(index) == term)

    def committed_by(self, index: int, term: int, leader: str, follower: str) -> bool:
        """Whether this entry is committed once it is on the disks of that term's leader and one follower."""
        mark = self.outline.marks[-1]
        return index >= mark.index and mark.term == term and mark.members.is_majority({leader, follower})

    def last_possible_match(self, index: int, term: int) -> int:
        """The last entry that can be in a log whose entry `index` has `term`. It may lie below the base."""
        later = next((mark.index for mark in self.outline.marks if mark.term > term), self.last + 1)
        return min(index, later - 1)

    def bytes_after(self, index: int) -> int:
        return self._totals[-1] - self._totals[max(index - self.base, 0)]

    def payload(self, index: int) -> bytes | None:
        payload = self._memory.get(index)
        return self._store.get(self.records_table, record_key(index)) if payload is None else payload

    def entries(self, start: int, stop: int, size: int) -> list[Entry]:
        """A batch from [start, stop), ending with the entry that reaches `size` bytes."""
        totals, offset = self._totals, start - 1 - self.base
        full = bisect_left(totals, totals[offset] + size, offset + 1) + self.base + 1
        stop = min(stop, full, start + self._tuning.batch_entries)
        payloads: Iterator[bytes] | list[bytes]
        if start >= self._memory_start:
            payloads = map(self._memory.__getitem__, range(start, stop))
        elif not (payloads := self._read(start, min(stop, self._memory_start), size)):
            raise DamagedError(f"entry {start} is missing from the log")
        entries: list[Entry] = []
        for index, payload in enumerate(payloads, start):
            mark = self.outline.mark_before(index)
            entries.append((mark.members if mark.index == index else payload, index, mark.term))
        return entries

    def append(self, content: bytes | Members, term: int) -> None:
        if isinstance(content, Members):
            if term != self.last_term:
                self.outline.term_history.append(TermStart(self.last + 1, term, content.term_id))
                del self.outline.term_history[:-_TERM_HISTORY_LENGTH]
            self.outline.marks.append(Mark(self.last + 1, term, content))
            self._outline_changed = True
            content = b""
        self._remember(content)
        self._unwritten[record_key(self.last)] = content

    def truncate(self, start: int) -> None:
        for index in range(start, self.last + 1):
            self._unwritten[record_key(index)] = None
            self._forget(index)
        self.last = start - 1
        self.durable = min(self.durable, self.last)
        self._readable, self._jot_end = min(self._readable, self.last), min(self._jot_end, self.last)
        self._writing = deque(min(index, self.last) for index in self._writing)
        self._memory_start = min(self._memory_start, start)
        del self._totals[start - self.base :]
        self.outline.term_history = [each for each in self.outline.term_history if each.index < start]
        while self.members_index >= start:
            self.outline.marks.pop()
            self._outline_changed = True

    def flush(self) -> None:
        """Like `write`, but a few plain entries are jotted.

        A jot may overtake other writes, so it is left for a later call until all before it is durable.
        """
        if not self._unwritten:
            return
        previous = self.last - len(self._unwritten)
        # A truncation always changes the outline, since two terms differ where it starts.
        if self._outline_changed or self.bytes_after(previous) > self._tuning.jot_bytes:
            self.write()
        elif self.durable == previous and not self._jotting:
            self._jotting, self._jot_end = True, self.last
            if self._disk.jot(Change(self.records_table, self._unwritten), self._jotted):
                self._unwritten = {}
            else:
                self._jotting = False
                self.write()

    def write(self) -> None:
        """Hand everything appended or truncated since the last call to the disk, as one write."""
        if self._unwritten:
            self._disk.write(self._take_changes(), self._written)

    def tail_start(self, applied: int) -> int:
        """The base that leaves the usual tail behind a checkpoint at `applied`."""
        within = bisect_left(self._totals, self._totals[applied - self.base] - self._tuning.tail_bytes)
        return max(self.base + within, applied - self._tuning.tail_entries)

    def save_checkpoint(
        self, applied: int, base: int, changes: Sequence[Change], done: Callable[[], None]
    ) -> None:
        def written() -> None:
            self.checkpoint, self.compacted = applied, base + 1
            self._written()
            done()

        outline = self.outline
        outline.marks = [outline.mark_at(base), *(mark for mark in outline.marks if mark.index > base)]
        del self._totals[: base - self.base]
        self.base = base
        outline.checkpoint = applied
        outline.kept_bytes = self._totals[applied - base] - self._totals[0]
        self._outline_changed = True
        self._disk.write([*self._take_changes(), *changes], written)

    def _take_changes(self) -> list[Change]:
        changes = [Change(self.records_table, self._unwritten)]
        if self._outline_changed:
            changes.append(self.outline.change())
        self._unwritten, self._outline_changed = {}, False
        self._writing.append(self.last)
        return changes

    def _jotted(self) -> None:
        self._jotting, self.durable = False, max(self.durable, self._jot_end)

    def _written(self) -> None:
        self._readable = self._writing.popleft()
        self.durable = max(self.durable, self._readable)
        self._evict()

    def _read(self, start: int, stop: int | None, size: int) -> list[bytes]:
        end = None if stop is None else record_key(stop)
        rows = self._store.scan(self.records_table, record_key(start), end, self._tuning.batch_entries, size)
        if rows and rows[-1][0] != record_key(start + len(rows) - 1):
            raise DamagedError(f"the log has a gap between entries {start} and {int.from_bytes(rows[-1][0])}")
        return [payload for _, payload in rows]

    def _remember(self, payload: bytes) -> None:
        size = len(payload) + ENTRY_OVERHEAD
        self.last += 1
        self._memory[self.last] = payload
        self._memory_bytes += size
        self._totals.append(self._totals[-1] + size)

    def _forget(self, index: int) -> None:
        payload = self._memory.pop(index, None)
        if payload is not None:
            self._memory_bytes -= len(payload) + ENTRY_OVERHEAD

    def _evict(self) -> None:
        while (oldest := self._memory_start) <= self._readable:
            room = self._tuning.memory_bytes * (_UNAPPLIED_ROOM if oldest > self.applied else 1)
            # The owner may rewrite a compacted record, so only the disk can answer for it.
            if self._memory_bytes <= room and oldest >= self.compacted:
                break
            self._forget(oldest)
            self._memory_start += 1
