"""Everything in examples/grpc runs, and prints what it should."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from leveret.client import Client
from leveret.server.local import LocalCluster

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "grpc"
PROTOS = ["-I", ROOT / "proto", *(ROOT / "proto").rglob("*.proto")]

PATTERNS = {
    "simple": ["Hello, world"],
    "work_queue": [
        "a worker took upload and quit without an ack",
        "the other did resize",
        "the other did upload, redelivered",
    ],
    "publish_subscribe": ["screen got: the bridge is open", "archive got: the bridge is open"],
    "routing": ["info failed: UNROUTABLE", "pager got warning", "pager got error"],
    "topics": ["shop got shop", "shop.* got shop.order", "shop.# got shop shop.order shop.order.paid"],
    "rpc": ["9 16 25"],
}
GENERATED = ["unroutable: FAILED_PRECONDITION", "hello 1", "hello 2", "hello 3"]


@pytest.fixture(scope="module")
def trio(tmp_path_factory):
    """Not the shared one, since the examples use fixed names."""
    with LocalCluster(tmp_path_factory.mktemp("examples"), 3, None) as cluster:
        yield cluster


def run(*command, **env):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | env)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def assert_empty(cluster, name):
    with Client(cluster.url()) as client:
        queue = client.get_queue(name)
    assert (queue.ready, queue.held) == (0, 0)


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("patterns/*.py")), ids=lambda script: script.stem)
def test_pattern(trio, script):
    assert run(sys.executable, script, LEVERET_URL=trio.url()) == PATTERNS[script.stem]


def test_generated_python_client_needs_nothing_of_leveret(trio, tmp_path):
    run(
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        f"--python_out={tmp_path}",
        f"--grpc_python_out={tmp_path}",
        *PROTOS,
    )
    # Without `site` the libraries are found but Leveret's own package is not, or else loses to this one.
    (tmp_path / "leveret" / "__init__.py").touch()
    path = os.pathsep.join([str(tmp_path), sysconfig.get_path("purelib")])
    script = EXAMPLES / "generated" / "client.py"
    assert run(sys.executable, "-S", script, trio.nodes[1].address(), PYTHONPATH=path) == GENERATED
    assert_empty(trio, "from-python")


@pytest.mark.interop
def test_generated_ruby_client(trio, tmp_path):
    plugin = f"--plugin=protoc-gen-grpc={shutil.which('grpc_ruby_plugin')}"
    run("protoc", f"--ruby_out={tmp_path}", f"--grpc_out={tmp_path}", plugin, *PROTOS)
    assert (
        run("ruby", "-I", tmp_path, EXAMPLES / "generated" / "client.rb", trio.nodes[2].address())
        == GENERATED
    )
    assert_empty(trio, "from-ruby")


@pytest.mark.interop
def test_grpcurl_by_reflection(trio):
    lines = run(EXAMPLES / "grpcurl.sh", trio.nodes[0].address())
    assert {"leveret.v1.Messaging", "leveret.v1.Topology", "grpc.health.v1.Health"} <= set(lines)
    assert [line.split('"')[3] for line in lines if '"body"' in line] == ["b25l", "dHdv"]
    assert_empty(trio, "from-grpcurl")
