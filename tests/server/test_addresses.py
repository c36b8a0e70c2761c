"""The addresses on which a node listens, and the programs that must reach it without an HTTP proxy."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import leveret
from leveret.server.authority import Authority
from leveret.server.local import HOST, free_ports
from tests.cluster import wait_until
from tests.management.api import Api

HEALTH_CHECK = Path(leveret.__file__).parents[2] / "deploy" / "healthcheck.py"


@pytest.fixture
def proxy_variables():
    """They name a port that refuses connections."""
    with socket.socket() as unused_socket:
        unused_socket.bind((HOST, 0))
        url = f"http://{HOST}:{unused_socket.getsockname()[1]}"
        names = ["http_proxy", "https_proxy", "grpc_proxy", "all_proxy"]
        yield dict.fromkeys([*names, *map(str.upper, names)], url) | {"no_proxy": "", "NO_PROXY": ""}


def run_health_check(**variables):
    result = subprocess.run(
        [sys.executable, HEALTH_CHECK], env=os.environ | variables, capture_output=True, text=True
    )
    return result.returncode, (result.stdout + result.stderr).strip()


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_ipv6_wildcard_accepts_ipv4_on_every_listener(make_cluster):
    cluster = make_cluster(1, start=False, host="::")
    cluster.start()
    cluster.wait_ready(timeout=30)
    (node,) = cluster.nodes
    for port in node.ports.values():
        socket.create_connection((HOST, port), timeout=30).close()
    assert Api(node.ports["http"]).status("GET", "whoami") == 200  # As guest, so from loopback.


def test_health_check_ignores_proxy_variables(single, proxy_variables):
    port = str(single.nodes[0].ports["grpc"])
    assert run_health_check(LEVERET_GRPC_PORT=port, **proxy_variables) == (0, "SERVING")


def test_health_check_fails_without_a_node():
    status, output = run_health_check(LEVERET_GRPC_PORT=str(free_ports(1)[0]))
    assert status == 1
    assert output.startswith("no answer from the gRPC listener: ConnectionRefusedError")


def test_health_check_follows_the_listener_settings(make_cluster, tmp_path):
    authority = Authority(tmp_path)
    certificate = authority.issue_node("node", [])
    cluster = make_cluster(1, start=False)
    (node,) = cluster.nodes
    node.env = {
        "LEVERET_HOST": "localhost",
        "LEVERET_GRPC_PORT": str(node.ports["grpc"]),
        "LEVERET_AMQP_PORT": "tcp://10.0.0.1:5672",
        "LEVERET_TLS_CERT_FILE": str(certificate),
        "LEVERET_TLS_KEY_FILE": str(certificate.with_suffix(".key")),
        "LEVERET_TLS_CA_FILE": str(authority.path),
        "LEVERET_TLS_CLIENT_CERTIFICATES": "grpc",
        "LEVERET_TRUSTED_PROXIES": "127.0.0.1,::1",
        "LEVERET_PROXY_PROTOCOL_LISTENERS": "grpc",
    }
    cluster.start()
    wait_until(lambda: run_health_check(**node.env) == (0, "SERVING"), "a healthy node")


def test_local_cluster_and_cli_ignore_proxy_variables(make_cluster, proxy_variables, monkeypatch):
    for name, value in proxy_variables.items():
        monkeypatch.setenv(name, value)
    cluster = make_cluster(1)
    command = [sys.executable, "-c", "from leveret.cli import main; main()", "status", "--url", cluster.url()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "node1" in result.stdout) == (0, True), result.stderr
