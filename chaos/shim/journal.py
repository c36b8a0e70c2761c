"""The undo journal that shim.c keeps for one file: the writes that no sync has covered yet."""

import enum
import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

RECORD = struct.Struct("5q")
SECTOR = 512


class Kind(enum.IntEnum):
    BUFFERED = 0
    SYNCING = 1  # A write to an O_DSYNC descriptor has begun.
    SYNCED = 2  # It has returned.


class Write(NamedTuple):
    kind: Kind
    offset: int
    length: int
    old_size: int
    old_bytes: bytes

    @property
    def sectors(self) -> range:
        return range(self.offset // SECTOR, -(-(self.offset + self.length) // SECTOR))

    def encode(self) -> bytes:
        return RECORD.pack(*self[:4], len(self.old_bytes)) + self.old_bytes


def read(journal: Path) -> list[Write]:
    """Leaves out a torn last record: the write that it announces never began."""
    content, position, writes = journal.read_bytes(), 0, []
    while position + RECORD.size <= len(content):
        kind, offset, length, old_size, saved = RECORD.unpack_from(content, position)
        position += RECORD.size + saved
        if position <= len(content):
            writes.append(Write(Kind(kind), offset, length, old_size, content[position - saved : position]))
    return writes


def buffered_bytes(writes: list[Write]) -> int:
    return sum({write.offset: write.length for write in writes if write.kind is Kind.BUFFERED}.values())


def close_after_exit(journal: Path) -> None:
    """The kernel outlives a process, and finishes the synchronous write that it had begun."""
    writes = read(journal)
    if writes and writes[-1].kind is Kind.SYNCING:
        writes.append(writes[-1]._replace(kind=Kind.SYNCED, old_bytes=b""))
    journal.write_bytes(b"".join(write.encode() for write in writes))


def undo(journal: Path, file: Path, survives: Callable[[], bool]) -> int:
    """Takes each unsynced sector back, unless `survives` spares it. Returns the bytes taken back."""
    writes = read(journal)
    spared: dict[int, bool] = {}
    discarded = 0
    with file.open("r+b") as target:
        for write in reversed(writes):
            old = write.old_bytes.ljust(write.length, b"\0")
            for sector in write.sectors:
                if write.kind is Kind.SYNCED:
                    spared[sector] = True
                elif sector not in spared:
                    spared[sector] = survives()
                if not spared[sector]:
                    start = max(sector * SECTOR, write.offset)
                    part = old[start - write.offset : (sector + 1) * SECTOR - write.offset]
                    discarded += os.pwrite(target.fileno(), part, start)
        if writes:
            ends = [(sector + 1) * SECTOR for sector, kept in spared.items() if kept]
            target.truncate(min(file.stat().st_size, max([writes[0].old_size, *ends])))
    return discarded
