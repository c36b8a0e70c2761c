"""The store on LMDB: a thread for group commits, one for the journal, and a checksum on every row."""

import logging
import queue
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import lmdb
from msgspec import msgpack
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from leveret.storage import descriptors
from leveret.storage.files import sync_directory, synced
from leveret.storage.jotted import Jotted
from leveret.storage.journal import LARGE_RING, Bookmark, Journal, Record
from leveret.storage.receipts import Receipts
from leveret.storage.store import TABLES, Change, DamagedError, Row, View
from leveret.storage.witness import Witness

log = logging.getLogger(__name__)

_CHECKSUM_BYTES = 8
_LARGEST_MAP = 1 << 40  # A process has room for 128 of these.
_GROUP_BYTES = 1 << 26  # Ends a group commit, so that its dirty pages fit in memory.
_JOTTED_BYTES = 2 << 20  # A longer commit would hold up the journal's syncs.
_ROWS_AT_ONCE = 64
_YIELD_SECONDS = 0.001
_BOOKMARK = b"store/journal"
_COPY = "smaller.mdb"
_LAST_READ_SECONDS = 0.5
_WORTH_SHRINKING = 1 << 28
_SHRINKABLE = 1 << 28  # Writes wait while this much, at most, is copied.
_DAMAGE = (
    *(lmdb.CorruptedError, lmdb.PageNotFoundError, lmdb.InvalidError, lmdb.VersionMismatchError),
    *(lmdb.IncompatibleError, lmdb.BadValsizeError, lmdb.BadTxnError, lmdb.MapResizedError),
    *(lmdb.CursorFullError, lmdb.PageFullError),
)

_Write = tuple[Sequence[Change], Callable[[], None] | None]
_Jot = tuple[Record, Callable[[], None]]
_Job = TypeVar("_Job")


def _checksum(key: bytes, value: bytes | memoryview) -> bytes:
    return xxh3_64_digest(value, xxh3_64_intdigest(key))


class _File(NamedTuple):
    env: Any
    tables: dict[str, Any]

    def size(self) -> int:
        return int(self.env.stat()["psize"] * (self.env.info()["last_pgno"] + 1))


class _Reader:
    def __init__(self, path: Path, file: _File) -> None:
        self._path = path
        self._file = file  # The writer thread may replace it, so a read takes it once.

    def _begin(self, file: _File) -> AbstractContextManager[Any]:
        transaction: AbstractContextManager[Any] = file.env.begin(buffers=True)
        return transaction

    def get(self, table: str, key: bytes) -> bytes | None:
        try:
            with self._begin(file := self._file) as transaction:
                stored = transaction.get(key, db=file.tables[table])
                return None if stored is None else self._verified(table, key, stored)
        except _DAMAGE as error:
            raise DamagedError(f"{self._path}: {error}") from error

    def scan(self, table: str, start: bytes, stop: bytes | None, rows: int, size: int = 1 << 22) -> list[Row]:
        found = []
        with self._walk(table, start, values=True) as walk:
            for view, stored in islice(walk, rows):
                key = bytes(view)
                if size <= 0 or (stop is not None and key >= stop):
                    break
                found.append((key, self._verified(table, key, stored)))
                size -= len(stored)
        return found

    def keys(self, table: str, start: bytes, stop: bytes | None, rows: int) -> list[bytes]:
        found = []
        with self._walk(table, start, values=False) as walk:
            for key in map(bytes, islice(walk, rows)):
                if stop is not None and key >= stop:
                    break
                found.append(key)
        return found

    @contextmanager
    def _walk(self, table: str, start: bytes, values: bool) -> Iterator[Iterator[Any]]:
        try:
            with self._begin(file := self._file) as reading, reading.cursor(file.tables[table]) as cursor:
                yield cursor.iternext(values=values) if cursor.set_range(start) else iter(())
        except _DAMAGE as error:
            raise DamagedError(f"{self._path}: {error}") from error

    def _verified(self, table: str, key: bytes, stored: memoryview) -> bytes:
        value = bytes(stored[:-_CHECKSUM_BYTES])
        if _checksum(key, value) != stored[-_CHECKSUM_BYTES:]:
            raise DamagedError(f"{self._path}: row {key.hex()} of {table} fails its checksum")
        return value


class _View(_Reader):
    def __init__(self, path: Path, file: _File) -> None:
        super().__init__(path, file)
        self._transaction = file.env.begin(buffers=True)
        self._first_size = file.size()

    def growth(self) -> int:
        return self._file.size() - self._first_size

    def _begin(self, file: _File) -> AbstractContextManager[Any]:
        return nullcontext(self._transaction)

    def close(self) -> None:
        self._transaction.abort()


def _open_environment(path: Path) -> Any:
    """Maps far more than the filesystem holds, because the volume may grow while the store is open.

    A map costs only address space, and enlarging it later would invalidate every open reader.
    """
    open_map = partial(lmdb.open, str(path), max_dbs=len(TABLES), max_spare_txns=1, mode=0o700, lib_version=0)
    try:
        return open_map(map_size=_LARGEST_MAP)
    except (
        lmdb.MemoryError
    ):  # The address space is limited, by `ulimit -v` or a kernel with 39-bit addresses.
        map_size = min(shutil.disk_usage(path).total, _LARGEST_MAP)
        log.warning("address space is short: %s can grow to %d bytes until the next start", path, map_size)
        return open_map(map_size=map_size)


def _open(path: Path) -> _File:
    try:
        env = _open_environment(path)
        with env.begin(write=True) as transaction:
            tables = {name: env.open_db(name.encode(), txn=transaction) for name in TABLES}
    except _DAMAGE as error:
        raise DamagedError(f"{path}: {error}") from error
    for directory in (path, path.parent):
        sync_directory(directory)
    return _File(env, tables)


class LmdbStore(_Reader):
    @descriptors.reserve()
    def __init__(
        self,
        path: Path,
        soon_threadsafe: Callable[[Callable[[], None]], object],
        on_failure: Callable[[Exception], None],
    ) -> None:
        """`on_failure` hears of a failed write, on the caller's thread. Nothing is written after one."""
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._witness = Witness(path)
        self._witness.check()
        (path / _COPY).unlink(missing_ok=True)
        super().__init__(path, _open(path))
        self._soon_threadsafe = soon_threadsafe
        self._on_failure = on_failure
        self._writes: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._jots: queue.SimpleQueue[_Jot | None] = queue.SimpleQueue()
        self.crowded = self._closed = self._shrink_wanted = self._growth_wanted = self._failed = False
        # A lookup would take a spoiled key, which may be a vote's, for a missing row. A scan sees it.
        row = dict(self.scan("meta", b"", None, sys.maxsize)).get(_BOOKMARK)
        self._journal = Journal(path, msgpack.decode(row, type=Bookmark) if row else None)
        self._may_grow = self._journal.ring < LARGE_RING
        self._receipts = Receipts(soon_threadsafe, self._report)
        self._jotted = Jotted()  # What the writer has not been given yet.
        for change in self._journal.replay():
            self._jotted.add(change)
        self._handed_over = self._journal.head
        if self._jotted or not row:
            changes, stored = self._with_jotted([], None)
            self._commit_group((changes, None))
            stored()
        self._threads = [self._serve(self._writes, self._commit), self._serve(self._jots, self._write_record)]

    def write(self, changes: Sequence[Change], done: Callable[[], None] | None = None) -> None:
        self._growth_wanted |= self.crowded
        self._writes.put(self._with_jotted(changes, done) if self._jotted else (changes, done))

    def jot(self, change: Change, done: Callable[[], None]) -> bool:
        if not (record := self._journal.reserve(change)):
            return False
        self._jotted.add(change)
        journal = self._journal
        self.crowded = (
            journal.head - self._handed_over > journal.ring * 7 // 8 or self._jotted.size > _JOTTED_BYTES
        )
        self._receipts.expect(partial(self._jots.put, (record, done)))
        return True

    def _with_jotted(
        self, changes: Sequence[Change], done: Callable[[], None] | None
    ) -> tuple[list[Change], Callable[[], None]]:
        bookmark, jotted = self._journal.next_bookmark(), self._jotted
        self._jotted, self._handed_over, self.crowded = Jotted(), bookmark.position, False

        def stored() -> None:
            self._journal.stored = bookmark
            if done:
                done()

        return [Change("meta", {_BOOKMARK: msgpack.encode(bookmark)}), *jotted.followed_by(changes)], stored

    def view(self) -> View:
        return _View(self._path, self._file)

    def spare_bytes(self) -> int:
        """Space inside the file that later writes will use before it grows."""
        return self._sizes()[1]

    def _sizes(self) -> tuple[int, int]:
        with self._begin(file := self._file) as transaction:
            stats = [transaction.stat(table) for table in file.tables.values()]
        pages = sum(stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"] for stat in stats)
        used = stats[0]["psize"] * pages
        return used, file.size() - used

    def shrink_if_mostly_spare(self) -> None:
        """LMDB never makes a file smaller, so a drained one is replaced by a copy of what is left."""
        used, spare = self._sizes()
        if spare > max(_WORTH_SHRINKING, 3 * used) and used < min(
            _SHRINKABLE, shutil.disk_usage(self._path).free // 2
        ):
            self._shrink_wanted = True
            self.write([])

    def _shrink(self) -> None:
        self._shrink_wanted = False
        copy, old = self._path / _COPY, self._file
        try:
            with synced(copy) as file:
                old.env.copyfd(file.fileno(), compact=True)
        except (OSError, lmdb.Error) as error:
            log.warning("could not shrink %s, which stays as it is: %s", self._path, error)
            copy.unlink(missing_ok=True)
            return
        # Both files hold the same rows, so a crash may leave either. Only the witness must match neither.
        self._witness.erase()
        copy.replace(self._path / "data.mdb")
        (self._path / "lock.mdb").unlink()
        with descriptors.reserve():
            self._witness = Witness(self._path)
            self._file = _open(self._path)
        # Freeing a large file is slow. Whichever holder is last does it, which should not be the event loop.
        threading.Timer(_LAST_READ_SECONDS, id, [old]).start()

    def close(self) -> None:
        """Wait for the queued writes. Their `done` callbacks do not run."""
        if not self._closed:
            self._closed = True
            self._writes.put(None)
            self._jots.put(None)
            for thread in self._threads:
                thread.join()
            self._file.env.close()
            self._witness.close()
            self._journal.close()

    def _serve(
        self, jobs: "queue.SimpleQueue[_Job | None]", work: Callable[[_Job], None]
    ) -> threading.Thread:
        def until_closed() -> None:
            try:
                while (job := jobs.get()) is not None and not self._failed:
                    work(job)
            except Exception as error:
                failure = DamagedError(f"{self._path}: {error}") if isinstance(error, _DAMAGE) else error
                self._failed = True
                self._soon_threadsafe(lambda: self._on_failure(failure))

        thread = threading.Thread(target=until_closed, name="writer", daemon=True)
        thread.start()
        return thread

    def _write_record(self, jot: _Jot) -> None:
        (record, done), began = jot, time.monotonic()
        self._journal.write(record)
        self._receipts.post(done, time.monotonic() - began)

    def _commit(self, first: _Write) -> None:
        self._commit_group(first)
        if self._shrink_wanted:
            self._shrink()
        if self._growth_wanted and self._may_grow:
            self._grow_journal()

    @descriptors.reserve()
    def _grow_journal(self) -> None:
        self._may_grow = False
        try:
            self._journal.prepare_to_grow()
        except OSError as error:
            log.warning("could not extend the journal of %s, which stays small: %s", self._path, error)

    def _commit_group(self, write: _Write | None) -> None:
        callbacks, size = [], 0
        with self._file.env.begin(write=True) as transaction:
            while write is not None:
                changes, done = write
                size += sum(self._apply(transaction, change) for change in changes)
                if done:
                    callbacks.append(done)
                if size > _GROUP_BYTES or self._writes.empty():
                    break
                write = self._writes.get()
            else:
                self._writes.put(None)
        if callbacks:
            self._soon_threadsafe(lambda: self._report(callbacks))
        self._witness.record()

    def _apply(self, transaction: Any, change: Change) -> int:
        table = self._file.tables[change.table]
        if change.clear:
            transaction.drop(table, delete=False)
        size, head = 0, self._journal.head
        for count, (key, value) in enumerate(change.rows.items(), 1):
            if not count % _ROWS_AT_ONCE and head != (head := self._journal.head) and self._writes.empty():
                time.sleep(_YIELD_SECONDS)  # Confirms are going through the journal, and must come first.
            if value is None:
                transaction.delete(key, db=table)
            else:
                transaction.put(key, b"".join((value, _checksum(key, value))), db=table)
                size += len(value)
        return size

    def _report(self, callbacks: list[Callable[[], None]]) -> None:
        for done in callbacks:
            if not self._closed and not self._failed:
                done()
