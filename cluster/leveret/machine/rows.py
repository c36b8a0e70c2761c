"""The machine's state as rows: changes gather in memory, over what the last checkpoint stored.

Whether a row is in memory or on disk never changes a result, so replicas that checkpoint at
different moments stay equal.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from enum import IntEnum
from itertools import chain, islice
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakSet

from msgspec import msgpack

K = TypeVar("K")
V = TypeVar("V")

_WINDOW_ROWS = 64
_WINDOW_BYTES = 1 << 15
_ALL_WINDOW_ROWS = 10_000
_RESIDENT_ROWS = 8192
_ALL_RESIDENT_ROWS = 100_000
_END = 1 << 128  # Above every key.


class Kind(IntEnum):
    """The first byte of every row's key. These numbers are format."""

    HEADER = 0
    LEASE = 1
    CATALOG = 2
    HOST = 3
    EXCHANGE = 4
    BINDING = 5
    QUEUE = 6
    SESSION = 7
    POLICY = 8
    REFERENCES = 9
    TRASH = 10
    QUEUE_TIMER = 11
    SESSION_TIMER = 12
    PUBLISHER = 13
    PUBLISHER_OUTCOME = 14
    PUBLISHER_TIMER = 15
    SEEN = 16
    SEEN_TIMER = 17
    SPANS = 18
    ALARMS = 19
    ORDER_KEY = 20
    ORDER_CHAIN = 21
    WALL_ALARMS = 32


class Source(Protocol):
    """The rows of the last durable checkpoint."""

    def get(self, key: bytes) -> bytes | None: ...

    def scan(self, start: bytes, stop: bytes, rows: int, size: int) -> list[tuple[bytes, bytes]]: ...


class Codec(Generic[V]):
    def __init__(
        self,
        encode: Callable[[V], bytes],
        decode: Callable[[bytes], V],
        weigh: Callable[[V], int] = lambda _: 1,
    ) -> None:
        self.encode = encode
        self.decode = decode
        self.weigh = weigh  # For how many small rows a value counts in memory.


_encode = msgpack.Encoder(enc_hook=lambda ids: (ids.start, ids.stop, ids.step)).encode


def codec(kind: Any, weigh: Callable[[Any], int] = lambda _: 1) -> Codec[Any]:
    """MessagePack for values of this type, which may hold ranges."""
    return Codec(_encode, msgpack.Decoder(kind, dec_hook=lambda _, ids: range(*ids)).decode, weigh)


def numbered_key(stored: bytes, kind: Kind, owner: int = 0) -> int | None:
    """The number of a stored row, if it belongs to this table."""
    return int.from_bytes(stored[9:]) if stored.startswith(get_table_prefix(kind, owner)) else None


def get_table_prefix(kind: Kind, owner: int = 0) -> bytes:
    return (kind << 64 | owner).to_bytes(9)


class _Changes:
    __slots__ = ("fresh", "order", "table", "values")

    def __init__(self, table: "_Table[Any, Any]") -> None:
        self.table = table
        self.values: dict[Any, Any] = {}  # None is a deleted row.
        self.fresh: set[Any] = set()  # Never stored, so deleting them needs no write.
        self.order: list[Any] | None = None  # The keys that have values. Kept only once a scan has asked.

    def keys_from(self, start: Any, limit: int) -> list[Any]:
        if self.order is None:
            self.order = sorted(key for key, value in self.values.items() if value is not None)
        at = bisect_left(self.order, start)
        return self.order[at : at + limit]


class Rows:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.changed: dict[bytes, _Changes] = {}
        self.saving: list[dict[bytes, _Changes]] = []  # Newest first, with their values encoded.
        self.windows = WeakSet[Ordered[Any]]()  # Weak, so that a deleted queue's tables go with it.
        self.residents = WeakSet[Resident[Any]]()

    @property
    def unsaved(self) -> int:
        return sum(len(changes.values) for changes in self.changed.values())

    def freeze(self) -> dict[bytes, bytes | None]:
        """The rows to store for a checkpoint. Call `stored` once they are durable."""
        rows = {}
        for changes in self.changed.values():
            encode, stored_key = changes.table.codec.encode, changes.table.stored_key
            changes.values = {k: None if v is None else encode(v) for k, v in changes.values.items()}
            rows.update({stored_key(key): value for key, value in changes.values.items()})
        self.saving.insert(0, self.changed)
        self.changed = {}
        self._trim_caches()
        return rows

    def _trim_caches(self) -> None:
        self.windows -= [table for table in self.windows if not table.window]
        weights = (sum(map(table.codec.weigh, table.window.values())) for table in self.windows)
        if sum(weights) > _ALL_WINDOW_ROWS:
            while self.windows:
                self.windows.pop().forget_window()
        kept = 0
        for resident in sorted(self.residents, key=Resident.size):
            kept += resident.size()
            if kept > _ALL_RESIDENT_ROWS:
                resident.evict()

    def stored(self) -> None:
        self.saving.pop()


class _Table(Generic[K, V]):
    """A value that is changed in place must be put again."""

    __slots__ = ("codec", "prefix", "rows")

    def __init__(self, rows: Rows, kind: Kind, codec: Codec[V], owner: int = 0) -> None:
        self.rows = rows
        self.prefix = get_table_prefix(kind, owner)
        self.codec = codec

    def stored_key(self, key: K) -> bytes:
        raise NotImplementedError

    def _key(self, stored: bytes) -> K:
        raise NotImplementedError

    def get(self, key: K) -> V | None:
        rows, prefix = self.rows, self.prefix
        changes = rows.changed.get(prefix)
        if changes is not None and key in changes.values:
            value: V | None = changes.values[key]
            return value
        for layer in rows.saving:
            if prefix in layer and key in layer[prefix].values:
                data = layer[prefix].values[key]
                break
        else:
            data = rows.source.get(self.stored_key(key))
        return None if data is None else self.codec.decode(data)

    def _first_change(self) -> _Changes:
        changes = self.rows.changed[self.prefix] = _Changes(self)
        return changes

    def put(self, key: K, value: V) -> None:
        changes = self.rows.changed.get(self.prefix) or self._first_change()
        if changes.order is not None and changes.values.get(key) is None:
            insort(changes.order, key)
        changes.values[key] = value

    def add(self, key: K, value: V) -> None:
        """Put a row that does not exist."""
        changes = self.rows.changed.get(self.prefix) or self._first_change()
        if key not in changes.values:
            changes.fresh.add(key)
        if changes.order is not None:
            insort(changes.order, key)
        changes.values[key] = value

    def remove(self, key: Any) -> None:
        changes = self.rows.changed.get(self.prefix) or self._first_change()
        if changes.order is not None and changes.values.get(key) is not None:
            del changes.order[bisect_left(changes.order, key)]
        if key in changes.fresh:
            changes.fresh.remove(key)
            del changes.values[key]
        else:
            changes.values[key] = None

    def scan(self, start: Any, limit: int = _WINDOW_ROWS, size: int = _WINDOW_BYTES) -> list[tuple[K, V]]:
        """The first rows from `start` on: `limit` at most, and one at least if there are any."""
        rows, prefix = self.rows, self.prefix
        layers = [layer[prefix] for layer in (rows.changed, *rows.saving) if prefix in layer]
        live = rows.changed[prefix].values if prefix in rows.changed else {}
        stop = (int.from_bytes(prefix) + 1).to_bytes(9)
        while True:
            page = rows.source.scan(self.stored_key(start), stop, max(limit, 16), size)
            found: dict[Any, Any] = {self._key(stored): data for stored, data in page}
            sources = [list(found), *(layer.keys_from(start, limit) for layer in layers)]
            # Past the last key of any source, that source may have more.
            ends = [
                keys[-1] for place, keys in enumerate(sources) if keys and (not place or len(keys) == limit)
            ]
            if not any(sources):
                return []
            end = min(ends) if ends else max(chain(*sources))
            keys = sorted({key for key in chain(*sources) if key <= end})
            for layer in reversed(layers):
                found.update((key, layer.values[key]) for key in keys if key in layer.values)
            if keys := [key for key in keys if found[key] is not None][:limit]:
                return [(key, found[key] if key in live else self.codec.decode(found[key])) for key in keys]
            start = end + (1 if isinstance(end, int) else b"\0")


class Table(_Table[bytes, V]):
    """Rows by bytes, of which LMDB takes 500 at most."""

    __slots__ = ()

    def stored_key(self, key: bytes) -> bytes:
        return self.prefix + key

    def _key(self, stored: bytes) -> bytes:
        return stored[9:]

    def items(self, start: bytes = b"", page_rows: int = 4096) -> Iterator[tuple[bytes, V]]:
        while page := self.scan(start, page_rows, page_rows << 10):
            yield from page
            start = page[-1][0] + b"\0"


class Resident(Table[V]):
    """A table that is kept whole in memory while it is small, so that a miss does not reach the disk."""

    __slots__ = ("__weakref__", "_all")

    def __init__(self, rows: Rows, kind: Kind, codec: Codec[V], owner: int = 0) -> None:
        super().__init__(rows, kind, codec, owner)
        found = dict(islice(self.items(), _RESIDENT_ROWS))
        self._all = found if len(found) < _RESIDENT_ROWS else None
        rows.residents.add(self)

    def size(self) -> int:
        return len(self._all or ())

    def evict(self) -> None:
        self._all = None

    def get(self, key: bytes) -> V | None:
        return _Table.get(self, key) if self._all is None else self._all.get(key)

    def put(self, key: bytes, value: V) -> None:
        """Replace a row that exists."""
        _Table.put(self, key, value)
        if self._all is not None:
            self._all[key] = value

    def add(self, key: bytes, value: V) -> None:
        _Table.add(self, key, value)
        if self._all is not None:
            self._all[key] = value
            if len(self._all) >= _RESIDENT_ROWS:
                self.evict()

    def remove(self, key: bytes) -> None:
        _Table.remove(self, key)
        if self._all is not None:
            del self._all[key]


class Numbered(_Table[int, V]):
    """Rows by a number below 2**128."""

    __slots__ = ()

    def stored_key(self, key: int) -> bytes:
        return self.prefix + key.to_bytes(16)

    def _key(self, stored: bytes) -> int:
        return int.from_bytes(stored[9:])

    def items(self, start: int = 0, page_rows: int = 4096) -> Iterator[tuple[int, V]]:
        while page := self.scan(start, page_rows, page_rows << 10):
            yield from page
            start = page[-1][0] + 1


class Ordered(Numbered[V]):
    """Numbered rows that are taken from the front. The first few stay in memory."""

    __slots__ = ("__weakref__", "_horizon", "_order", "window")

    def __init__(self, rows: Rows, kind: Kind, codec: Codec[V], owner: int = 0, empty: bool = False) -> None:
        super().__init__(rows, kind, codec, owner)
        self.forget_window()
        if empty:
            self._horizon = _END

    def forget_window(self) -> None:
        self.window: dict[int, V] = {}
        self._order: list[int] = []
        self._horizon = 0  # The window has every row below this key.

    def first(self) -> tuple[int, V] | None:
        if not self._order:
            if self._horizon == _END:
                return None
            self.window = dict(self.scan(self._horizon))
            self._order = list(self.window)
            if not self._order:
                self._horizon = _END
                return None
            self._horizon = self._order[-1] + 1
            self.rows.windows.add(self)
        key = self._order[0]
        return key, self.window[key]

    def seek(self, start: int) -> tuple[int, V] | None:
        """The first row from `start` on."""
        at = bisect_left(self._order, start)
        if at < len(self._order):
            return self._order[at], self.window[self._order[at]]
        page = None if self._horizon == _END else self.scan(max(start, self._horizon), 1, 1)
        return page[0] if page else None

    def get(self, key: int) -> V | None:
        return self.window.get(key) if key < self._horizon else super().get(key)

    def put(self, key: int, value: V) -> None:
        """Replace a row that exists."""
        _Table.put(self, key, value)
        if key < self._horizon:
            self.window[key] = value

    def add(self, key: int, value: V) -> None:
        _Table.add(self, key, value)
        if key < self._horizon:
            self.window[key] = value
            insort(self._order, key)
            if len(self._order) == 1:
                self.rows.windows.add(self)
            elif len(self._order) > _WINDOW_ROWS:
                self._horizon = self._order.pop()
                del self.window[self._horizon]

    def remove(self, key: int) -> None:
        _Table.remove(self, key)
        if key < self._horizon:
            del self.window[key]
            self._order.remove(key)
