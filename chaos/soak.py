"""What makes a run a soak: faults that leave one node's process alive, and samples of what each node uses."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from chaos import faults
from chaos.clusters.local import LocalCluster
from chaos.history import Recorder, Sampled
from chaos.schedule import RECOVERY

PACE = 0.5
SAMPLES = 1000

# These end processes, and choose them through the scene, which can spare one.
LETHAL = {
    *("kill-leader", "kill-followers", "kill-majority", "power-cut-leader", "failing-fsync", "full-disk"),
    *("wipe", "remove-and-add", "backup"),
}
FAULTS = LETHAL | {
    *("freeze-leader", "freeze-followers", "freeze-majority", "freeze-all", "kill-clients", "clock-jump"),
    *(
        "split-halves",
        "isolate-leader",
        "bridge",
        "one-way",
        "delay",
        "loss",
        "slow-disk",
        "nearly-full-disk",
    ),
}
_STAND_INS = {"kill-leader": "freeze-leader", "power-cut-leader": "isolate-leader"}


def rest(duration: float) -> float:
    """Seconds after each fault. A short soak hurries, so that it too meets many."""
    return min(max(duration / 60, RECOVERY), 15)


def sparing_the_leader(fault: faults.Fault) -> faults.Fault:
    return faults.FAULTS.load()[_STAND_INS.get(fault.name, fault.name)]


def usage(process: int, data_dir: Path) -> dict[str, int]:
    """Memory leaves out mapped files, which the kernel takes back when it likes."""
    status = dict(re.findall(r"^(\w+):\s+(\d+)", Path(f"/proc/{process}/status").read_text(), re.MULTILINE))
    return {
        "memory": (int(status["RssAnon"]) + int(status["VmSwap"])) << 10,
        "descriptors": len(list(Path(f"/proc/{process}/fd").iterdir())),
        "threads": int(status["Threads"]),
        "disk": sum(file.stat().st_size for file in data_dir.rglob("*") if file.is_file()),
    }


async def watch(cluster: LocalCluster, duration: float, leader: Callable[[], int], record: Recorder) -> None:
    while True:
        for node in cluster.nodes:
            if process := cluster.process(node):
                with suppress(OSError, KeyError):  # It has just ended, or deleted a file.
                    record(Sampled(node, process, node == leader(), usage(process, cluster.data_dir(node))))
        await asyncio.sleep(max(duration / SAMPLES, 0.25))
