"""Tells whether a group's store is the one that the node last wrote, or a copy that may be older.

The stamp is an empty file in the store's directory, named `stamp-FILE_ID-TERM-INDEX`. It is renamed as the
replica's durable term and commit index advance, and a rename keeps its file id.

| What happened                               | What the next start finds               |
|---------------------------------------------|-----------------------------------------|
| The directory was copied or replaced        | A stamp whose file id is not its name's |
| An older copy was written over the files    | Two stamps                              |
| Only the store's own files were replaced    | A stamp that is ahead of the store      |

A restart, a chown or a move within the filesystem changes none of that. The file `commit` has the commit
index as well, and is written before each entry is applied. Neither is synced, so both may lag but not lead.
"""

import ctypes
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_intdigest

from leveret.storage import descriptors
from leveret.storage.files import sync_directory

_PREFIX = "stamp-"
_COMMIT_FILE = "commit"
_COMMIT = struct.Struct(">QQ")  # The index, and its checksum.

# From statx(2), which Python's standard library does not wrap.
_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX_BYTES = 256
_STATX = struct.Struct("=I76xqI")  # stx_mask, and the seconds and nanoseconds of stx_btime.


class Stamp:
    @descriptors.reserve()
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._paths = list(directory.glob(_PREFIX + "*"))
        self._commit_file = os.open(directory / _COMMIT_FILE, os.O_RDWR | os.O_CREAT, 0o600)
        content = os.pread(self._commit_file, _COMMIT.size, 0).ljust(_COMMIT.size, b"\0")
        index, checksum = _COMMIT.unpack(content)
        self.commit_index: int = index if checksum == _compute_checksum(index) else 0
        self._file_id, self._position = "", (0, 0)
        with suppress(ValueError):
            [path] = self._paths
            _, file_id, term, stamped_index = path.name.split("-")
            self._file_id, self._position = file_id, (int(term), int(stamped_index))
        self.commit_index = max(self.commit_index, self._position[1])

    @property
    def exists(self) -> bool:
        return bool(self._paths)

    def matches_store(self, term: int, last_index: int) -> bool:
        """False if the store, which has this `term` and `last_index`, may be a copy."""
        return (
            bool(self._file_id)
            and self._file_id == _read_file_id(self._paths[0])
            and self._position[0] <= term
            and self.commit_index <= last_index
        )

    @descriptors.reserve()
    def reset(self) -> None:
        """Accept the store as it is."""
        self.commit_index = 0
        os.ftruncate(self._commit_file, 0)
        os.fsync(self._commit_file)
        delete_stamps(self._directory)
        self._paths = [self._directory / _PREFIX]
        self._paths[0].touch(mode=0o600)
        self._file_id = _read_file_id(self._paths[0])
        self._rename((0, 0))
        sync_directory(self._directory)

    def record_commit(self, index: int) -> None:
        if index > self.commit_index:
            self.commit_index = index
            with suppress(OSError):  # As on a full disk. The file may lag.
                os.pwrite(self._commit_file, _COMMIT.pack(index, _compute_checksum(index)), 0)

    def advance(self, term: int) -> None:
        if (term, self.commit_index) > self._position:
            with suppress(OSError):
                self._rename((term, self.commit_index))

    def close(self) -> None:
        os.close(self._commit_file)

    def _rename(self, position: tuple[int, int]) -> None:
        name = f"{_PREFIX}{self._file_id}-{position[0]}-{position[1]}"
        self._paths, self._position = [self._paths[0].rename(self._directory / name)], position


def delete_stamps(directory: Path) -> None:
    for path in directory.glob(_PREFIX + "*"):
        path.unlink()


def has_committed_entries(directory: Path) -> bool:
    return any(not path.name.endswith("-0") for path in directory.glob(_PREFIX + "*-*-*"))


def _compute_checksum(index: int) -> int:
    return xxh3_64_intdigest(index.to_bytes(8))


def _read_file_id(path: Path) -> str:
    """The file's birth time, which a copy cannot keep; its inode number on a filesystem that has none.

    An inode number is the weaker of the two, since a file that is deleted and created often gets it again.
    """
    if sys.platform != "linux":
        return f"b{path.stat().st_birthtime}"
    result = ctypes.create_string_buffer(_STATX_BYTES)
    if ctypes.CDLL(None, use_errno=True).statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, result):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    mask, seconds, nanoseconds = _STATX.unpack_from(result)
    return f"b{seconds:x}.{nanoseconds:x}" if mask & _STATX_BTIME else f"i{path.stat().st_ino:x}"
