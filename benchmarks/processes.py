"""Starts servers, and reads what processes use. Linux only."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from leveret.server.local import HOST


@contextmanager
def serving(command: list[str], port: int, home: Path, env: dict[str, str] | None = None) -> Iterator[None]:
    """Run a server until the block ends, which starts once it listens."""
    with (
        (home / f"{Path(command[0]).name}.out").open("w") as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log, process_group=0) as process,
    ):
        try:
            deadline = time.monotonic() + 180
            while not _listens(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start: {Path(log.name).read_text()[-2000:]}")
                time.sleep(0.05)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def listener(port: int) -> int:
    """The id of the process, among those that this one started, that listens on `port`."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(each.status == "LISTEN" and each.laddr.port == port for each in child.net_connections()):
                return child.pid
    raise RuntimeError(f"no server listens on port {port}")


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def anonymous_bytes(pid: int) -> int:
    """Its memory without mapped files, such as the stores."""
    memory = psutil.Process(pid).memory_info()
    return memory.rss - memory.shared
