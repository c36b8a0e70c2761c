"""A disk and a wall clock that misbehave on request, for any process. See shim.c."""

import ctypes
import mmap
import subprocess
from collections.abc import Callable
from pathlib import Path

from chaos.shim import journal

UNLIMITED = -1


class Control(ctypes.Structure):
    """Memory shared with the process: four settings, then counts of what they did to it."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            "clock_offset",
            "sync_delay_us",
            "fail_syncs",
            "free_bytes",
            "shifted_clock_reads",
            "delayed_syncs",
            "failed_syncs",
            "refused_writes",
            "space_reports",
        )
    )


def build(directory: Path) -> Path:
    library = directory / "shim.so"
    source = Path(__file__).with_name("shim.c")
    subprocess.run(["cc", "-O2", "-Wall", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return library


class Shim:
    def __init__(self, library: Path, directory: Path, data: Path) -> None:
        self._directory = directory
        self._data = data.resolve()
        self.environment = {
            "LD_PRELOAD": str(library),
            "CHAOS_SHIM": str(directory),
            "CHAOS_DATA": str(self._data),
        }
        directory.mkdir()
        (directory / "control").write_bytes(bytes(Control(free_bytes=UNLIMITED)))
        with (directory / "control").open("r+b") as file:
            self.control = Control.from_buffer(mmap.mmap(file.fileno(), 0))

    def unsynced(self) -> int:
        """The most bytes that any one file has written since its last sync."""
        files = (journal.read(undo) for undo in self._directory.glob("*.undo"))
        return max((journal.buffered_bytes(writes) for writes in files), default=0)

    def process_ended(self) -> None:
        """Unsynced writes stay in the page cache, where a later power cut can still take them."""
        for undo in self._directory.glob("*.undo"):
            journal.close_after_exit(undo)

    def cut_power(self, survives: Callable[[], bool] = lambda: False) -> int:
        """With the process dead, discards its unsynced writes. Returns how many bytes they were."""
        discarded = 0
        for file in self._data.rglob("*"):
            undo = self._directory / f"{file.stat().st_ino}.undo"
            if file.is_file() and undo.exists():
                discarded += journal.undo(undo, file, survives)
        self.flush()
        return discarded

    def flush(self) -> None:
        """With the process dead, lets all that it wrote reach the disk."""
        for undo in self._directory.glob("*.undo"):
            undo.unlink()
