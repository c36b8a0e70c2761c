"""Files that only their owner may read, and that survive a power cut."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal


@contextmanager
def synced(path: Path, mode: Literal["wb", "ab"] = "wb") -> Iterator[BinaryIO]:
    """Its contents are durable once the block ends. A new name also needs `sync_directory`."""
    with open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def create_timestamped_directory(parent: Path, prefix: str) -> Path:
    return Path(tempfile.mkdtemp(prefix=time.strftime(f"{prefix}-%Y%m%dT%H%M%S-"), dir=parent))


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
