"""Watches this node's disk and memory. broker/blocking.py decides which publishers an alarm blocks."""

import logging
import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path

from leveret.node.memory import read_anonymous_memory, read_total_memory

log = logging.getLogger(__name__)

MEMORY_SHARE = 0.6  # Of the machine or container, when no limit is set.
MARGIN = 0.1  # An alarm ends only this far past its limit, so that it does not flap.
MEASUREMENTS_PER_CGROUP_READ = 40


class Alarms:
    def __init__(
        self, path: Path, disk_free_limit: int, memory_limit: int | None, spare_bytes: Callable[[], int]
    ) -> None:
        """`spare_bytes` is the room inside the stores' files, which do not shrink when queues drain."""
        self.raised: dict[str, str] = {}  # The reason, by resource.
        self.disk_free = self.memory = 0  # Bytes, as last measured.
        self._path = path
        self.disk_free_limit = disk_free_limit
        self.memory_limit = memory_limit or 0
        self._derives_memory_limit = memory_limit is None
        self._spare_bytes = spare_bytes
        self._measurement_numbers = count()
        self._failed_measurements: set[str] = set()
        self._update_measurements()

    def measure(self) -> None:
        self._update_measurements()
        problems = {"disk": self._disk_problem(), "memory": self._memory_problem()}
        self.raised = {resource: problem for resource, problem in problems.items() if problem}

    def _update_measurements(self) -> None:
        self.disk_free = self._read_value("free disk", self._read_disk_free, self.disk_free)
        self.memory = self._read_value("used memory", read_anonymous_memory, self.memory)
        # A cgroup's limit can change while the node runs, but reading it takes half a millisecond.
        if self._derives_memory_limit and next(self._measurement_numbers) % MEASUREMENTS_PER_CGROUP_READ == 0:
            self.memory_limit = self._read_value(
                "total memory", _read_default_memory_limit, self.memory_limit
            )

    def _read_disk_free(self) -> int:
        return shutil.disk_usage(self._path).free

    def _read_value(self, name: str, read: Callable[[], int], last_value: int) -> int:
        """Returns `last_value` if `read` fails, so that a failure neither raises nor clears an alarm."""
        try:
            value = read()
        except OSError as error:
            if name not in self._failed_measurements:
                self._failed_measurements.add(name)
                log.warning("cannot measure %s, so its alarm keeps its state: %s", name, error)
            return last_value
        self._failed_measurements.discard(name)
        return value

    def _disk_problem(self) -> str:
        limit = self.disk_free_limit * (1 + MARGIN * ("disk" in self.raised))
        free = self.disk_free
        # Room inside a file may be too scattered to use, so it stands in for half of the limit at most.
        if free >= limit or (free >= limit / 2 and free + self._spare_bytes() >= limit):
            return ""
        return f"has less than {_mebibytes(self.disk_free_limit)} of free disk (disk_free_limit)"

    def _memory_problem(self) -> str:
        limit = self.memory_limit * (1 - MARGIN * ("memory" in self.raised))
        if not limit or self.memory <= limit:
            return ""
        return f"uses more than {_mebibytes(self.memory_limit)} of memory (memory_limit)"


def _read_default_memory_limit() -> int:
    return int(read_total_memory() * MEMORY_SHARE)


def _mebibytes(size: int) -> str:
    return f"{size / (1 << 20):,.0f} MiB"
