"""Whole runs, through the command."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from chaos.bugs import BUGS


def chaos(*arguments):
    command = [sys.executable, "-m", "chaos", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.mark.interop
@pytest.mark.parametrize("name", BUGS)
def test_planted_bug_is_caught(name, tmp_path):
    length = "12 --soak" if BUGS[name].soak else "1"
    options = f"--seed 1 --duration {length} --faults {BUGS[name].fault} --pace 4 --bug {name}"
    result = chaos(*options.split(), "--json", "--out", tmp_path)
    assert result.returncode == 1, result.stderr
    failed = {finding["check"] for finding in json.loads(result.stdout)["findings"] if finding["breaches"]}
    assert BUGS[name].check in failed, result.stderr
    assert "service-returns" not in failed, "messages that are merely stuck would look lost too"
    assert f"Replay: python -m chaos {options}\n" in result.stderr


def test_unknown_fault_is_refused_with_the_known_ones():
    result = chaos("--faults", "unplug")
    assert result.returncode == 2
    assert "'unplug'" in result.stderr and "bridge" in result.stderr
