"""What a replica asks of its disk. `LmdbStore` is the real one; the simulator has another."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

Row = tuple[bytes, bytes]

# A replica keeps its records and state in one of two pairs of tables. A snapshot arrives in the
# other pair, and one write to "meta" installs it.
TABLES = ("meta", "records.0", "state.0", "records.1", "state.1")


class DamagedError(Exception):
    """Stored data is not what was written. The replica must not be used again."""


class Change(NamedTuple):
    table: str
    rows: Mapping[bytes, bytes | None]  # None deletes the row.
    clear: bool = False  # Empty the table first.


class Reader(Protocol):
    """Reads durable rows only. A row that fails its checksum raises `DamagedError`."""

    def get(self, table: str, key: bytes) -> bytes | None: ...

    def scan(self, table: str, start: bytes, stop: bytes | None, rows: int, size: int = 1 << 22) -> list[Row]:
        """Up to `rows` rows with start <= key < stop, ending with the one that reaches `size` bytes."""

    def keys(self, table: str, start: bytes, stop: bytes | None, rows: int) -> list[bytes]:
        """Like `scan`, without touching the values."""


class View(Reader, Protocol):
    """The tables as they were at one moment. No space is reused while it is open."""

    def growth(self) -> int:
        """The bytes by which the store has grown since that moment."""

    def close(self) -> None: ...


class Store(Reader, Protocol):
    @property
    def crowded(self) -> bool:
        """So much is only jotted that a `write` is due."""

    def write(self, changes: Sequence[Change], done: Callable[[], None] | None = None) -> None:
        """Queue one atomic write. Writes become durable in order.

        `done` runs later, on the caller's thread, once the write survives a power cut. Reads may see a
        write a moment before that. After a failed write no `done` runs again.
        """

    def jot(self, change: Change, done: Callable[[], None]) -> bool:
        """Like `write`, but quicker, only for rows that are not there yet, and False if there is no room.

        It may become durable ahead of earlier writes, and can be read only once a later `write` is done.
        On a quick disk, `done` runs before this returns.
        """

    def view(self) -> View: ...
