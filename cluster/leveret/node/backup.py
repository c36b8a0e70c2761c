"""Reads a group's checkpoint and its live messages while the group goes on."""

import asyncio
from array import array
from collections.abc import Iterator
from contextlib import ExitStack

from leveret.machine.references import referred_record
from leveret.model.errors import BrokerError, Code
from leveret.node.group import Group
from leveret.storage import archive
from leveret.storage.store import DamagedError, View

_PART_BYTES = 1 << 20
_PART_ROWS = 2000
_PATIENCE = 10.0


class Backup:
    """No record is deleted until it is closed, so the log grows meanwhile."""

    def __init__(self, group: Group, number: int, vhost: str, backup_id: str) -> None:
        self.progress = 0.0
        self._group = group
        self._number = number
        self._vhost = vhost
        self._id = backup_id
        self._held = ExitStack()
        self._pieces: Iterator[bytes] = iter(())

    async def open(self) -> None:
        """It holds everything that was applied here before the call."""
        group, opened = self._group, asyncio.get_running_loop().create_future()
        index, time, self._machine = (
            group.replica.applied_index,
            group.machine.clock.log_to_wall_time(group.machine.now),
            group.machine,
        )
        self._held.enter_context(group.collector.paused())

        def begin(view: View) -> None:
            if opened.cancelled():  # An open view would keep the store from using its free pages.
                view.close()
                return
            self._held.callback(view.close)
            self._pieces = archive.write(
                self._items(view, archive.Header(self._number, self._vhost, index, time, self._id))
            )
            opened.set_result(None)

        group.view_now(begin)
        try:
            await asyncio.wait_for(opened, _PATIENCE)
        except TimeoutError:
            text = f"this node's disk took over {_PATIENCE:g} s to begin the backup: take it again"
            raise BrokerError(Code.UNAVAILABLE, text) from None

    def read(self) -> bytes:
        """The next piece of its file; empty at the end."""
        if self._group.machine is not self._machine:
            raise BrokerError(Code.UNAVAILABLE, "this node fell behind during the backup: take it again")
        piece: bytes = self._group.read(next, self._pieces, b"")
        return piece

    def close(self) -> None:
        self._held.close()

    def _items(self, view: View, header: archive.Header) -> Iterator[archive.Header | archive.Part]:
        yield header
        replica, start = self._group.replica, b""
        records = array("Q")  # To read them from the view later would hold it open too long.
        while rows := view.scan(replica.state_table, start, None, _PART_ROWS, _PART_BYTES):
            records.extend(record for key, _ in rows if (record := referred_record(key)) is not None)
            start = rows[-1][0] + b"\0"
            yield archive.Part(state=rows)
        view.close()
        part, size = archive.Part(), 0
        for done, record in enumerate(records, 1):
            payload = replica.payload(record)
            if not payload:
                raise DamagedError(f"record {record} is missing, and a queue refers to it")
            part.records.append((record, bytes(payload)))
            size += len(payload) + 512
            if size >= _PART_BYTES or done == len(records):
                self.progress = done / len(records)
                yield part
                part, size = archive.Part(), 0
