"""A small ring of blocks in front of LMDB, which makes a write durable with one sync and not two.

A record fills whole blocks, so a torn write harms no other. Its position counts blocks for ever, and LMDB
keeps the position up to which it holds the records too. Only the last record can be torn: a bad one before
a good one, or before the end that was noted, is damage. The ring starts small, and grows once if it is busy.
"""

import os
import secrets
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from leveret.storage.files import sync_directory, synced
from leveret.storage.store import Change, DamagedError

BLOCK = 4096
SMALL_RING, LARGE_RING = 256, 2048  # Blocks. A record starts in one of these, and may run on past the last.
LARGEST = 32

_HEADER = struct.Struct(">QIQ")  # Position, length and checksum.
_END = struct.Struct(">QQ")  # A position and its checksum.

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Change).decode


class Bookmark(msgspec.Struct, frozen=True, array_like=True):
    salt: int  # In every checksum, so that a message's body cannot pass for a record.
    position: int
    ring: int = SMALL_RING


class Record(NamedTuple):
    offset: int
    content: bytes
    end: int  # The position after it.


class Journal:
    def __init__(self, directory: Path, bookmark: Bookmark | None) -> None:
        """Without a bookmark it starts empty."""
        self._path, end = directory / "journal", directory / "journal.end"
        if bookmark is None:
            if self._path.exists() and any(self._path.read_bytes()):
                raise DamagedError(f"{self._path} has records, and its bookmark is missing")
            bookmark = Bookmark(secrets.randbits(63), 0)
            self._path.unlink(missing_ok=True)
            self._extend(SMALL_RING)
            sync_directory(directory)
        elif not self._path.exists() or self._path.stat().st_size < (bookmark.ring + LARGEST) * BLOCK:
            raise DamagedError(f"{self._path} is missing, or has the wrong size")
        self._salt = bookmark.salt
        self.head = bookmark.position
        self.stored = bookmark  # The newest that LMDB holds.
        self.ring = self._ready_ring = bookmark.ring
        self._file = os.open(self._path, os.O_RDWR | os.O_DSYNC)
        self._end = os.open(end, os.O_RDWR | os.O_CREAT, 0o600)  # Never synced: it may lag, but not lead.

    def next_bookmark(self) -> Bookmark:
        """To be stored along with all that was reserved so far."""
        self.ring = self._ready_ring
        return Bookmark(self._salt, self.head, self.ring)

    def prepare_to_grow(self) -> None:
        """On any thread."""
        self._extend(LARGE_RING)
        self._ready_ring = LARGE_RING

    def replay(self) -> list[Change]:
        """What was written after the bookmark. Call it first."""
        records, changes = dict(self._records()), []
        while content := records.get(self.head):
            changes.append(_decode(content))
            self.head += _blocks(content)
        position, checksum = _END.unpack(os.pread(self._end, _END.size, 0).ljust(_END.size, b"\0"))
        noted = position if checksum == self._checksum(position, b"") else 0
        if max([noted, *records]) > self.head:
            raise DamagedError(f"{self._path} has a bad record at block {self.head % self.ring}")
        return changes

    def reserve(self, change: Change) -> Record | None:
        """A record for `write`, if there is room."""
        content = _encode(change)
        position, blocks, stored = self.head, _blocks(content), self.stored
        # Until a new size is stored, a restart would look for the record in another block.
        if blocks > LARGEST or position + blocks > stored.position + self.ring or stored.ring != self.ring:
            return None
        self.head += blocks
        header = _HEADER.pack(position, len(content), self._checksum(position, content))
        return Record(
            position % self.ring * BLOCK, (header + content).ljust(blocks * BLOCK, b"\0"), self.head
        )

    def write(self, record: Record) -> None:
        offset, content, end = record
        if os.pwrite(self._file, content, offset) != len(content):
            raise OSError(f"a write to {self._path} was cut short")
        os.pwrite(self._end, _END.pack(end, self._checksum(end, b"")), 0)

    def close(self) -> None:
        os.close(self._file)
        os.close(self._end)

    def _records(self) -> Iterator[tuple[int, bytes]]:
        for offset in range(0, self.ring * BLOCK, BLOCK):
            position, length, checksum = _HEADER.unpack(os.pread(self._file, _HEADER.size, offset))
            if position >= self.head and position % self.ring * BLOCK == offset:
                content = os.pread(self._file, min(length, LARGEST * BLOCK), offset + _HEADER.size)
                if checksum == self._checksum(position, content):
                    yield position, content

    def _extend(self, ring: int) -> None:
        """Every block is written now, so that no later sync has to allocate one."""
        with synced(self._path, "ab") as file:
            for _ in range(file.tell() // BLOCK, ring + LARGEST):
                file.write(bytes(BLOCK))
                file.flush()  # One large write would be cached in large pages.

    def _checksum(self, position: int, content: bytes) -> int:
        return xxh3_64_intdigest(content, self._salt + position)


def _blocks(content: bytes) -> int:
    return -(-(_HEADER.size + len(content)) // BLOCK)
