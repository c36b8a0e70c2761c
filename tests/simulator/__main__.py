"""Runs many seeds: `python -m tests.simulator --seeds 5000`."""

import argparse
import sys
import traceback
from collections import Counter

from tests.simulator.scenario import WORKLOADS, simulate


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description="Simulate faults by seed.")
    parser.add_argument("--seeds", type=int, default=200, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--workload", choices=WORKLOADS, default="ledger")
    options = parser.parse_args()
    reached, failures = Counter(), 0
    for seed in range(options.first, options.first + options.seeds):
        try:
            reached += simulate(seed, options.workload)
        except Exception as error:
            failures += 1
            print(f"seed {seed} failed: {error!r}", flush=True)
            if options.seeds == 1:
                traceback.print_exc()
    print(
        ", ".join(f"{count:,} {name}" for name, count in reached.items()), f"passed; {failures} seeds failed"
    )
    return bool(failures)


sys.exit(main())
