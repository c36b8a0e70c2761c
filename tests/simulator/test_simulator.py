import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from leveret.storage.store import DamagedError
from tests.simulator.sabotage import BROKER_FAULTS, EDITS, switched_off
from tests.simulator.scenario import WORKLOADS, simulate

LEAST_FOR_A_SEED = {  # On average.
    "commits": 60,
    "elections": 3,
    "snapshot installs": 0.7,
    "membership changes": 3,
    "crashes": 5,
    "jots": 20,
    "jots done at once": 5,
    "commits by followers": 1,
    "wipes": 0.3,
}
SLOW_TO_FIND = {"1: a truncation shortens the unfinished jot": 661}  # Where the search for a seed starts.


def run_seeds(count, workload):
    reached = Counter()
    for seed in range(count):
        try:
            reached += simulate(seed, workload)
        except Exception as error:
            error.add_note(
                f"repeat it: python -m tests.simulator --workload {workload} --first {seed} --seeds 1"
            )
            raise
    return reached


def failing_seed(workload, first=0):
    for seed in range(first, first + 2000):
        try:
            simulate(seed, workload)
        except (AssertionError, RuntimeError, DamagedError):
            return seed
        except (LookupError, ValueError):
            pass  # A broken rule can also trip the code up, but only a broken invariant is proof.
    raise AssertionError("no seed noticed")


@pytest.mark.parametrize(
    ("workload", "seeds", "own"),
    [("ledger", 300, {}), ("broker", 60, {"confirmed messages": 50, "leases": 4, "states compared": 8})],
)
def test_seeds_pass_and_reach_the_hard_parts(workload, seeds, own):
    reached = run_seeds(seeds, workload)
    least = LEAST_FOR_A_SEED | own
    assert {name: reached[name] / seeds for name in least if reached[name] < least[name] * seeds} == {}


@pytest.mark.parametrize("rule", EDITS)
def test_switching_a_rule_off_fails_a_seed(rule):
    with switched_off(rule):
        seed = failing_seed("ledger", SLOW_TO_FIND.get(rule, 0))
    simulate(seed)  # With the rule back on, it passes.


@pytest.mark.parametrize("fault", BROKER_FAULTS)
def test_breaking_the_broker_fails_a_seed(fault):
    with BROKER_FAULTS[fault]:
        seed = failing_seed("broker")
    simulate(seed, "broker")


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_seed_runs_the_same_in_any_process(workload):
    def run(hash_seed):
        command = [sys.executable, "-m", "tests.simulator", "--seeds", "4", "--workload", workload]
        environment = {**os.environ, "PYTHONHASHSEED": hash_seed}
        return subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment)

    assert run("1") == run("2")
