"""The current term and the vote cast in it."""

from collections.abc import Callable

import msgspec

from leveret.consensus.disk import Disk
from leveret.storage.store import Change

KEY = b"raft/ballot"


class Ballot:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._unfinished = 0
        self.term = 0
        self.vote: str | None = None
        if row := disk.store.get("meta", KEY):
            self.term, self.vote = msgspec.msgpack.decode(row, type=tuple[int, str | None])
        self.durable_term = self.term

    @property
    def durable(self) -> bool:
        return not self._unfinished

    def record(self, term: int, vote: str | None) -> None:
        self.term, self.vote = term, vote
        self._unfinished += 1
        self._disk.write([Change("meta", {KEY: msgspec.msgpack.encode((term, vote))})], self._written)

    def once_durable(self, action: Callable[[], None]) -> None:
        self._disk.write([], action)

    def _written(self) -> None:
        self._unfinished -= 1
        if not self._unfinished:
            self.durable_term = self.term
