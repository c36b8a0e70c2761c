"""Makes a stopped replica's store the start of a group of one. Its former members must be shut out."""

from collections.abc import Iterable, Iterator

from msgspec import msgpack, structs

from leveret.consensus import ballot
from leveret.consensus.log import Outline, record_key, table_names
from leveret.consensus.messages import Mark, Members
from leveret.storage.store import Change, Reader, Row


def take_over(store: Reader, member: str) -> list[Change]:
    """Every entry that the store holds will be committed, confirmed or not."""
    outline = Outline.read(store)
    if outline is None:
        return []
    outline.marks = [structs.replace(mark, members=Members((member,))) for mark in outline.marks]
    return [outline.change(), _ballot(outline.marks[-1].term)]


def state_table(store: Reader) -> str:
    outline = Outline.read(store)
    return table_names(outline.tables if outline else 0)[1]


def proposals(store: Reader) -> Iterator[tuple[int, bytes]]:
    """The index and payload of each after the checkpoint."""
    outline = Outline.read(store)
    if outline is None:
        return
    table, _ = table_names(outline.tables)
    start = record_key(outline.checkpoint + 1)
    while rows := store.scan(table, start, None, 1024):
        yield from ((int.from_bytes(key), payload) for key, payload in rows if payload)
        start = rows[-1][0] + b"\0"


class StoredPayloads:
    """Reads a stopped replica's records, as `Replica.payload` does a running one's."""

    def __init__(self, store: Reader) -> None:
        outline = Outline.read(store)
        self._store = store
        self._table, _ = table_names(outline.tables if outline else 0)

    def payload(self, index: int) -> bytes | None:
        return self._store.get(self._table, record_key(index))


def restored_rows(state: Iterable[Row], records: Iterable[tuple[int, bytes]]) -> list[Change]:
    """Part of a checkpoint, for an empty store."""
    records_table, state_table = table_names(0)
    return [
        Change(state_table, dict(state)),
        Change(records_table, {record_key(index): payload for index, payload in records}),
    ]


def restored_log(index: int, member: str) -> list[Change]:
    """An empty log that follows the checkpoint at `index`."""
    return [Outline(0, [Mark(index, 1, Members((member,)))], index).change(), _ballot(1)]


def _ballot(term: int) -> Change:
    return Change("meta", {ballot.KEY: msgpack.encode((term, None))})
