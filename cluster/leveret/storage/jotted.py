"""Rows that only the journal holds so far. One that is deleted in time never has to reach LMDB."""

from collections.abc import Sequence

from leveret.storage.store import Change


class Jotted:
    def __init__(self) -> None:
        self.size = 0
        self._tables: dict[str, dict[bytes, bytes | None]] = {}

    def __bool__(self) -> bool:
        return bool(self._tables)

    def add(self, change: Change) -> None:
        self._tables.setdefault(change.table, {}).update(change.rows)
        self.size += sum(map(len, filter(None, change.rows.values())))

    def followed_by(self, changes: Sequence[Change]) -> list[Change]:
        """One write with the effect of both."""
        rest = []
        for change in changes:
            if jotted := self._tables.get(change.table):
                rows = {}
                for key, value in change.rows.items():
                    if jotted.pop(key, None) is None or value is not None:
                        rows[key] = value
                change = change._replace(rows=rows)
            rest.append(change)
        return [*(Change(table, rows) for table, rows in self._tables.items()), *rest]
