"""A store in memory, whose writes become durable only when the test says so."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from leveret.storage.store import TABLES, Change


class Tables:
    def __init__(self, tables):
        self.tables = tables

    def get(self, table, key):
        return self.tables[table].get(key)

    def keys(self, table, start, stop, rows):
        keys = sorted(self.tables[table])
        return keys[bisect_left(keys, start) : None if stop is None else bisect_left(keys, stop)][:rows]

    def scan(self, table, start, stop, rows, size=1 << 22):
        found = []
        for key in self.keys(table, start, stop, rows):
            found.append((key, self.tables[table][key]))
            size -= len(found[-1][1])
            if size <= 0:
                break
        return found


class MemoryView(Tables):
    def __init__(self, store):
        super().__init__({name: dict(rows) for name, rows in store.tables.items()})
        self.store = store
        store.open_views += 1

    def growth(self):
        return 0

    def close(self):
        self.tables = None
        self.store.open_views -= 1


@dataclass
class Jot:
    change: Change
    done: Callable
    readable: bool = False


class MemoryStore(Tables):
    def __init__(self, on_write=lambda: None, on_jot=lambda: False, is_quick=lambda: False):
        super().__init__({name: {} for name in TABLES})
        self.on_write = on_write
        self.on_jot = on_jot  # Says whether there is room.
        self.is_quick = is_quick  # Says whether this jot is done at once.
        self.jots = deque()  # Not yet durable.
        self.unhanded = []  # Jots that no write carries yet.
        self.journal = []  # Durable, and not yet readable.
        self.queued = deque()
        self.unreported = deque()
        self.open_views = 0
        self.writes = 0

    @property
    def crowded(self):
        return len(self.unhanded) > 20

    def write(self, changes, done=None):
        self.writes += 1
        self.queued.append((self.unhanded, changes, done))
        self.unhanded = []
        self.on_write()

    def jot(self, change, done):
        quick = not self.jots and self.is_quick()
        if room := quick or self.on_jot():
            self.jots.append(jot := Jot(change, done))
            self.unhanded.append(jot)
        if quick:
            self.sync_jot()
            self.unreported.pop()()
        return room

    def sync_jot(self):
        jot = self.jots.popleft()
        if not jot.readable:
            self.journal.append(jot)
        self.unreported.append(jot.done)

    def recovered(self, table, key):
        """The row as it would be after a power cut."""
        jotted = [jot.change for jot in self.journal if jot.change.table == table and key in jot.change.rows]
        return jotted[-1].rows[key] if jotted else self.get(table, key)

    def view(self):
        return MemoryView(self)

    def sync(self, count=None):
        """Make the oldest queued writes durable and readable, without telling their writers yet."""
        for _ in range(len(self.queued) if count is None else count):
            jotted, changes, done = self.queued.popleft()
            self._apply([*(jot.change for jot in jotted), *changes])
            for jot in jotted:
                jot.readable = True
            self.journal = [jot for jot in self.journal if not jot.readable]
            if done:
                self.unreported.append(done)

    def _apply(self, changes):
        for table, rows, clear in changes:
            stored = self.tables[table]
            if clear:
                stored.clear()
            for key, value in rows.items():
                if value is None:
                    stored.pop(key, None)
                else:
                    stored[key] = bytes(value)

    def report(self):
        while self.unreported:
            self.unreported.popleft()()

    def cut_power(self):
        self._apply(jot.change for jot in self.journal)
        self.journal, self.unhanded = [], []
        self.jots.clear()
        self.queued.clear()
        self.unreported.clear()
        self.open_views = 0
