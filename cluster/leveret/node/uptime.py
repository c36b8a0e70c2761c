"""The host's clock of elapsed time, which no adjustment of the wall clock moves."""

import secrets
import sys
import time
from functools import cache
from pathlib import Path


def get_uptime() -> float:
    """Seconds since the host booted, including any time for which it was suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME if sys.platform == "linux" else time.CLOCK_MONOTONIC)


@cache
def read_boot_id() -> str:
    """Identifies the origin of `get_uptime`. Only Linux has one that outlasts the process."""
    if sys.platform != "linux":
        return secrets.token_hex(16)
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
