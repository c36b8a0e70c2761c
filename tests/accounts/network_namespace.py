"""Runs a function in a new network namespace, which has loopback, one veth pair, and no route out."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

LOOPBACK_ADDRESS = "127.0.0.1"
VETH_ADDRESS = "192.0.2.77"  # A connection to this address also has it as its source.

_UNSHARE = ("unshare", "--map-root-user", "--net")
_IP_COMMANDS = f"""
link set lo up
link add veth0 type veth peer name veth1
address add {VETH_ADDRESS}/32 dev veth0
link set veth0 up
link set veth1 up
"""


def run_in_network_namespace(function, directory):
    """Returns the result of `function(directory)`, which must be JSON."""
    try:
        subprocess.run([*_UNSHARE, "ip", "link"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"cannot create a network namespace with `unshare` and `ip`: {error}")
    module = Path(function.__code__.co_filename).stem
    process = subprocess.run(
        [*_UNSHARE, sys.executable, "-m", __name__, module, function.__name__, directory],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


if __name__ == "__main__":
    module_name, function_name, directory = sys.argv[1:]
    subprocess.run(["ip", "-batch", "-"], input=_IP_COMMANDS, text=True, check=True)
    function = getattr(import_module(f"{__package__}.{module_name}"), function_name)
    print(json.dumps(function(Path(directory))))
