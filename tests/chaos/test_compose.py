"""The compose file as a user runs it: unchanged, on its default ports."""

import json
import os
import subprocess
from pathlib import Path

import pika
import pytest

from leveret.client import Client

pytestmark = pytest.mark.interop


def compose(*arguments):
    environment = os.environ | {"LEVERET_ADMIN": "guest:guest", "COMPOSE_PROJECT_NAME": "leveret-test"}
    deploy = Path(__file__).parents[2] / "deploy"
    command = ["docker", "compose", *arguments]
    return subprocess.run(command, cwd=deploy, env=environment, check=True, stdout=subprocess.PIPE).stdout


@pytest.fixture
def containers(request, monkeypatch):
    monkeypatch.setenv("LEVERET_TLS", getattr(request, "param", ""))
    try:
        compose("up", "--wait", "--wait-timeout", "180")
        yield [json.loads(line) for line in compose("ps", "--format", "json").splitlines()]
    finally:
        compose("down", "--volumes", "--timeout", "0")


def test_one_command_gives_three_unprivileged_nodes_on_loopback_for_tutorial_programs(containers):
    assert [container["Health"] for container in containers] == ["healthy"] * 3
    published = [
        port for container in containers for port in container["Publishers"] if port["PublishedPort"]
    ]
    assert {port["URL"] for port in published} == {"127.0.0.1"}
    assert compose("exec", "-T", "node1", "id", "-u") == b"10001\n"

    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1")) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("hello")
        channel.basic_publish("", "hello", b"world")
    with Client("grpc://guest:guest@127.0.0.1:7674") as client:
        assert [delivery.body for delivery in client.pull("hello", wait=30)] == [b"world"]
        assert client.status().nodes[1].addresses["amqp"] == "127.0.0.1:5673"


@pytest.mark.parametrize("containers", ["localhost,mq.example.com"], indirect=True)
def test_one_variable_turns_tls_on(containers, tmp_path):
    assert [container["Health"] for container in containers] == ["healthy"] * 3
    (ca := tmp_path / "ca.pem").write_bytes(compose("exec", "-T", "node1", "cat", "/etc/leveret/tls/ca.pem"))
    with Client(f"grpcs://guest:guest@127.0.0.1:7673?ca={ca}") as client:
        client.declare_queue("hello")
        assert [node.up for node in client.status().nodes] == [True] * 3
