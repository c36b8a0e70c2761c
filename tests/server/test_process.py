"""`leveret serve` and `leveret local`, run as a user runs them."""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest

from leveret.server.config import DEFAULT_PORTS
from leveret.server.local import HOST, LocalCluster, LocalError
from tests.cluster import declare, drain, publish, wait_until

LEVERET = str(Path(sys.executable).with_name("leveret"))


@contextmanager
def running(*arguments):
    with subprocess.Popen([LEVERET, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()
    assert process.returncode == 0


def free_offset():
    for offset in range(1000 + os.getpid() % 2000, 3900, 7):
        try:
            for port in (port + offset + i for port in DEFAULT_PORTS.values() for i in range(3)):
                socket.create_server((HOST, port)).close()
        except OSError:
            continue
        return offset
    raise AssertionError("no free ports")


def test_local_cluster_outlives_a_node_and_reopens_its_data(tmp_path):
    offset = free_offset()
    nodes = LocalCluster(tmp_path, 3, offset).nodes  # Only to know their ports.
    assert nodes[2].ports["amqp"] == 5672 + offset + 2
    with running("local", "--dir", tmp_path, "--port-offset", offset) as local:
        assert any(line.startswith("ready") for line in local.stdout)
        declare(nodes[0], "orders")
        os.kill(int((tmp_path / "node1" / "pid").read_text()), signal.SIGKILL)
        assert local.stdout.readline().startswith("node1 stopped")
        publish(nodes[1], "orders", [b"one"])
        with running("serve", "--config", tmp_path / "node1" / "leveret.toml") as revived:
            wait_until(nodes[0].ready)
            assert int((tmp_path / "node1" / "pid").read_text()) == revived.pid
            publish(nodes[0], "orders", [b"two"])
    assert not any(node.ready() for node in nodes)
    with running("local", "--dir", tmp_path, "--port-offset", offset) as local:
        assert any(line.startswith("ready") for line in local.stdout)
        assert drain(nodes[2], "orders") == [b"one", b"two"]


def test_mistake_in_the_file_is_one_line_and_status_2(tmp_path):
    (tmp_path / "leveret.toml").write_text("prot = 1")
    done = subprocess.run(
        [LEVERET, "serve", "--config", "leveret.toml"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 2
    assert (
        done.stderr.startswith("leveret: leveret.toml: unknown key 'prot'") and done.stderr.count("\n") == 1
    )


@pytest.mark.parametrize("listener", ["grpc", "amqp", "peer"])
def test_port_in_use_is_named(make_cluster, listener):
    node = make_cluster(2, start=False).nodes[0]
    with socket.create_server((HOST, node.ports[listener])):
        node.start()
        assert node.wait_stopped() == 1
    with pytest.raises(
        LocalError, match=rf"cannot start on {node.address(listener)} \(host, {listener}_port\)"
    ):
        node.wait_ready()


def test_logs_can_be_json(make_cluster):
    [node] = make_cluster(1, log_json=True).nodes
    assert node.stop() == 0
    assert [json.loads(line)["message"] for line in node.log().splitlines()][-2:] == ["stopping", "stopped"]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_failed_write_stops_the_node_and_confirms_nothing(make_cluster):
    [node] = make_cluster(1).nodes
    declare(node, "orders")
    publish(node, "orders", [b"kept"])
    resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    with pytest.raises(grpc.RpcError):
        publish(node, "orders", [bytes(2 << 20)])
    assert node.wait_stopped() == 1
    assert "the disk failed" in node.log()
    node.start()
    node.wait_ready()
    assert drain(node, "orders") == [b"kept"]


def test_consumers_drain_while_an_alarm_on_another_node_blocks_publishers(make_cluster):
    cluster = make_cluster()
    first, _, full = cluster.nodes
    declare(first, "orders")
    publish(first, "orders", [b"one"])
    full.stop()
    full.settings["disk_free_limit"] = "1000000GB"
    full.start()
    wait_until(lambda: "publishers are blocked: node3" in first.log(), "the alarm to spread")
    with pytest.raises(grpc.RpcError) as refused:
        publish(first, "orders", [b"refused"])
    assert "node3 has less than" in refused.value.details()
    assert drain(first, "orders") == [b"one"]
    full.stop()
    wait_until(lambda: "publishers may go on" in first.log(), "the alarm to end")
    publish(first, "orders", [b"two"])
    assert drain(first, "orders") == [b"two"]
