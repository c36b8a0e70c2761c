"""The file that backs up one group: a header, its rows and records, and a SHA-256 of all that."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from leveret.storage.store import DamagedError, Row

MAGIC = b"leveret backup 1\n"
_LARGEST_FRAME = 1 << 28


class Header(msgspec.Struct, tag=0):
    group: int
    vhost: str  # Empty for the catalog.
    index: int
    time: int  # Of its last entry, in milliseconds since 1970.
    backup_id: str = ""  # The same in all the files that were taken together.


class Part(msgspec.Struct, tag=1):
    state: list[Row] = []
    records: list[tuple[int, bytes]] = []


class _End(msgspec.Struct, tag=2):
    sha256: bytes


_decode = msgspec.msgpack.Decoder(Header | Part | _End).decode


def _frame(item: msgspec.Struct) -> bytes:
    data = msgspec.msgpack.encode(item)
    return len(data).to_bytes(4) + data


def write(items: Iterable[Header | Part]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    yield MAGIC
    for frame in map(_frame, items):
        digest.update(frame)
        yield frame
    yield _frame(_End(digest.digest()))


def read(path: Path) -> Iterator[Header | Part]:
    """Trust none of it until the end is reached."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise DamagedError(f"{path} is not a backup that this version of Leveret can read")
        while True:
            length = file.read(4)
            data = file.read(min(int.from_bytes(length), _LARGEST_FRAME))
            try:
                item = _decode(data)
            except ValueError:
                raise DamagedError(f"{path} is damaged or cut short, before byte {file.tell()}") from None
            if isinstance(item, _End):
                if item.sha256 != digest.digest():
                    raise DamagedError(f"{path} fails its checksum")
                return
            digest.update(length + data)
            yield item
