"""Runs the product's node for a chaos run: python -m chaos.node [BUG] CONFIG

The log keeps a short tail, so that a minute's run compacts it, collects bodies and sends snapshots.
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from chaos.bugs import BUGS, wrap
from leveret.consensus import Tuning
from leveret.consensus.snapshot import IncomingSnapshots
from leveret.node import group
from leveret.server.process import run

SNAPSHOT_SIGN = "receiving-snapshot"  # Made beside the configuration file once a first chunk is stored.


def main(config: Path, bugs: list[str]) -> int:
    if not any(BUGS[bug].long_tail for bug in bugs):
        vars(group)["Tuning"] = partial(Tuning, tail_bytes=128 << 10, tail_entries=100)

    @wrap(IncomingSnapshots, "receive")
    def _(receive: Any, snapshots: Any, following: Any, chunk: Any) -> None:
        if chunk.number == 1:
            config.with_name(SNAPSHOT_SIGN).touch()
        receive(snapshots, following, chunk)

    for bug in bugs:
        BUGS[bug].plant()
    return run(config)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[-1]), sys.argv[1:-1]))
