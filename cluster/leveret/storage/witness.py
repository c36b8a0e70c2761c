"""Catches the kinds of damage that LMDB and row checksums cannot see.

LMDB trusts its two meta pages. With a bad one it may silently open the transaction before, which may
lack a vote or an acknowledged entry, or hand out pages that are in use; and reading a truncated file
raises SIGBUS. So after each commit a small file notes both meta pages and the file's size. It is never
synced: it may lag the truth, but not lead it.
"""

import mmap
import os
import struct
import sys
from pathlib import Path

from xxhash import xxh3_64_digest

from leveret.storage.store import DamagedError

# LMDB 0.9 uses this much of each meta page. It ends with the page's transaction number.
_META_BYTES = 152
_PAGE_BYTES = min(mmap.PAGESIZE, 1 << 15)
_NOTE = struct.Struct(f">Q{_META_BYTES}s{_META_BYTES}s")


def _transaction(meta: bytes) -> int:
    return int.from_bytes(meta[-8:], sys.byteorder)


def _constants(meta: bytes) -> bytes:
    return meta[:32] + meta[40:44]  # Up to the map's size; the page size.


def _follows(noted: list[bytes], found: list[bytes]) -> bool:
    """Whether commits, which take turns at the two pages, can have led from one pair to the other."""
    older, newer = sorted(found, key=_transaction)
    if _transaction(older) + 1 != _transaction(newer) or [*map(_constants, noted)] != [
        *map(_constants, found)
    ]:
        return False
    # The rest of the older page is never used, and a commit that fails leaves its own roots there.
    before, last = noted[found.index(newer)], max(map(_transaction, noted))
    # The very next commit cannot have the roots of the one that it replaces.
    return _transaction(newer) > last + (newer[:-8] == before[:-8]) or (
        newer == before and _transaction(newer) == last
    )


class Witness:
    def __init__(self, directory: Path) -> None:
        self._path = directory / "data.mdb"
        self._data = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o600)
        self._descriptor = os.open(directory / "witness", os.O_RDWR | os.O_CREAT, 0o600)

    def check(self) -> None:
        """Call before LMDB opens the file."""
        stored = os.pread(self._descriptor, _NOTE.size + 8, 0)
        note, checksum = stored[: _NOTE.size], stored[_NOTE.size :]
        if checksum != xxh3_64_digest(note):
            return
        noted_size, *noted = _NOTE.unpack(note)
        if (size := os.fstat(self._data).st_size) < noted_size:
            raise DamagedError(f"{self._path} has {size} bytes, and had {noted_size}")
        if not _follows(noted, self._metas()):
            raise DamagedError(f"{self._path} has a meta page that no transaction wrote")

    def record(self) -> None:
        note = _NOTE.pack(os.fstat(self._data).st_size, *self._metas())
        os.pwrite(self._descriptor, note + xxh3_64_digest(note), 0)

    def erase(self) -> None:
        """Before the file is replaced."""
        os.ftruncate(self._descriptor, 0)
        os.fsync(self._descriptor)
        self.close()

    def close(self) -> None:
        os.close(self._descriptor)
        os.close(self._data)

    def _metas(self) -> list[bytes]:
        return [os.pread(self._data, _META_BYTES, offset) for offset in (0, _PAGE_BYTES)]
