"""Reads how much memory this process uses, and how much the machine and its cgroups allow it."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_STATM_MAX_BYTES = 256
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def read_anonymous_memory() -> int:
    """Resident bytes that no file backs. Raises OSError if they cannot be read."""
    _, resident, file_backed, *_ = map(int, os.pread(_open_statm(), _STATM_MAX_BYTES, 0).split())
    return (resident - file_backed) * _PAGE_BYTES


@functools.cache
def _open_statm() -> int:
    """The descriptor stays open, so that the measurement works when clients have used all the others."""
    return os.open("/proc/self/statm", os.O_RDONLY)


def read_total_memory() -> int:
    """The smallest of the physical memory and the limits of this process's cgroup and its ancestors."""
    return min([os.sysconf("SC_PHYS_PAGES") * _PAGE_BYTES, *_read_cgroup_limits()])


def _read_cgroup_limits() -> Iterator[int]:
    for line in _read_optional_file(_CGROUP_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        cgroup = Path(path.lstrip("/"))
        # A container may mount its own cgroup as the root, so `cgroup` need not exist under the mount.
        for directory in (cgroup, *cgroup.parents):
            if not controllers:  # Version 2.
                yield from _read_limits(_CGROUP_ROOT / directory / "memory.max")
            elif "memory" in controllers.split(","):
                yield from _read_limits(_CGROUP_ROOT / "memory" / directory / "memory.limit_in_bytes")
                # This one includes the ancestors that a container cannot see.
                stat_path = _CGROUP_ROOT / "memory" / directory / "memory.stat"
                yield from _read_limits(stat_path, prefix="hierarchical_memory_limit ")


def _read_limits(path: Path, prefix: str = "") -> Iterator[int]:
    return map(int, re.findall(rf"^{prefix}(\d+)$", _read_optional_file(path), re.MULTILINE))


def _read_optional_file(path: Path) -> str:
    """Empty if the file is absent or hidden. Any other error is raised, because it is not "no limit"."""
    try:
        return path.read_text()
    except (FileNotFoundError, PermissionError):
        return ""
