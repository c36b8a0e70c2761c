"""Seeded programs that mix every feature. For more seeds: `python -m tests.machine.trial FIRST LAST`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from leveret.machine import dead_letters
from leveret.machine.queues.order_keys import OrderKeys
from leveret.machine.queues.queue import Queue
from leveret.machine.queues.trash import Trash
from tests.machine.trial import compare_with_model, run_under_strain


@pytest.mark.parametrize("first", range(0, 100, 20))
def test_machine_agrees_with_the_reference_model(first):
    endings = [compare_with_model(seed)[1].left_open for seed in range(first, first + 20)]
    assert endings.count("") >= 14, "too many programs ended at a point that the model leaves open"


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_work_past_the_budget_finishes_and_replicas_stay_equal(first):
    for seed in range(first, first + 20):
        run_under_strain(seed)


def test_hash_seed_changes_no_row_and_no_effect():
    def digest(hash_seed):
        return subprocess.check_output(
            [sys.executable, "-m", "tests.machine.trial", "100", "106"],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
        )

    assert digest("1") == digest("2")


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (OrderKeys, "claim", lambda self, span, count: []),
        (Queue, "refuses_when_full", lambda self: False),
        (Trash, "add", lambda *_: None),
        (dead_letters, "_closes_cycle", lambda trail, target: True),
    ],
)
def test_the_programs_notice_a_planted_fault(monkeypatch, owner, name, fault):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError):
        for seed in range(40):
            compare_with_model(seed)
