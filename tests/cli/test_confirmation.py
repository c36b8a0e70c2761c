"""On a terminal, a command that destroys messages asks first, and shows how many."""

import json

import pytest

from leveret.client import Message
from tests.cli.terminal import run_on_terminal


@pytest.fixture
def filled_queue(client, queue):
    """Has 3 ready messages, 1 waiting, 1 held, 2 delayed and 1 parked."""
    client.update_queue(queue, {"x-delivery-limit": 0})
    client.publish(queue, b"parked")
    client.requeue(*client.pull(queue))
    client.send(*[Message(queue, b"ordered", headers={"x-order-key": "a"})] * 2)
    client.send(*[Message(queue, b"delayed", headers={"x-delay": 600_000})] * 2)
    client.flush()
    assert len(client.pull(queue, 2, hold=600)) == 1
    client.wait(client.send(*[Message(queue, b"ready")] * 3))
    return queue


def get_counts(client, queue):
    state = client.get_queue(queue)
    return state.ready, state.waiting, state.held, state.delayed, state.parked, state.retained


@pytest.mark.parametrize(
    ("command", "prompt"),
    [
        ("queue delete {queue}", "8 messages (3 ready, 1 waiting, 2 delayed, 1 parked, 1 held)"),
        ("queue purge {queue}", "7 messages (3 ready, 1 waiting, 2 delayed, 1 parked)"),
        ("message delete {queue} --state delayed", "discards 2 messages"),
        ("queue update {queue} -a x-max-length=1", "drops 3 messages"),
        ("queue update {queue} -a x-max-length-bytes=40", "drops up to 4 messages"),
        ("queue update {queue} -a x-expires=1000", "is deleted with 8 messages"),
        ("policy set {queue} ^{queue}$ -a max-length=2", "drops 2 messages"),
    ],
)
def test_declined_command_changes_nothing(trio, client, filled_queue, command, prompt):
    status, output = run_on_terminal(trio.url(), *command.format(queue=filled_queue).split(), answer="")
    assert status == 1 and prompt in output
    assert get_counts(client, filled_queue) == (3, 1, 1, 2, 1, 0)


def test_answer_yes_runs_the_command(trio, client, filled_queue):
    status, output = run_on_terminal(trio.url(), "queue", "purge", filled_queue, answer="y")
    assert status == 0 and "[y/N]" in output and "7 messages discarded" in output


@pytest.mark.parametrize(
    "command",
    [
        "queue delete {queue} --yes",
        "queue update {queue} -a x-max-length=7",
        "queue update {queue} -a x-max-length=1 -a x-overflow=reject-publish",
    ],
)
def test_no_prompt_with_yes_or_without_a_loss(trio, filled_queue, command):
    status, output = run_on_terminal(trio.url(), *command.format(queue=filled_queue).split())
    assert status == 0 and "[y/N]" not in output


def test_script_is_not_prompted(leveret, filled_queue):
    assert leveret("queue", "purge", filled_queue) == b"7 messages discarded\n"


def test_end_of_retention_asks(trio, client, queue):
    client.update_queue(queue, {"x-max-age": "1D"})
    client.wait(client.send(*[Message(queue, b"one")] * 4))
    client.ack(*client.pull(queue, 3))
    update = ["queue", "update", queue, "-a", "x-max-age=null"]
    assert "discards 4 messages retained" in run_on_terminal(trio.url(), *update)[1]
    assert "4 messages (1 ready, 4 retained)" in run_on_terminal(trio.url(), "queue", "delete", queue)[1]
    client.administer("SetPolicy", vhost="/", name=queue, pattern=queue, arguments={"retention-bytes": 1000})
    assert run_on_terminal(trio.url(), *update)[0] == 0
    assert "discards 4 messages retained" in run_on_terminal(trio.url(), "policy", "delete", queue)[1]
    assert client.get_queue(queue).retained == 4


def test_import_of_a_limiting_policy_asks(trio, client, filled_queue, tmp_path):
    policy = {"name": filled_queue, "pattern": filled_queue, "definition": {"max-length": 1}}
    policies = [policy | {"vhost": "new-vhost"}, policy | {"vhost": "/"}]
    (path := tmp_path / "definitions.json").write_text(json.dumps({"policies": policies}))
    status, output = run_on_terminal(trio.url(), "definitions", "import", path)
    assert status == 1 and "drops 3 messages" in output
    assert get_counts(client, filled_queue) == (3, 1, 1, 2, 1, 0)


def test_redrive_into_a_full_queue_asks(trio, client, filled_queue):
    target = client.declare_queue(arguments={"x-max-length": 1}).name
    command = ["message", "redrive", filled_queue, "--state", "ready", "--to", target]
    status, output = run_on_terminal(trio.url(), *command)
    assert status == 1 and "drops 2 messages" in output


def test_consuming_an_auto_delete_queue_asks(trio, client):
    queue = client.declare_queue(auto_delete=True).name
    client.wait(client.send(*[Message(queue, b"one")] * 3))
    status, output = run_on_terminal(trio.url(), "consume", queue, "--count", "1")
    assert status == 1 and "3 messages (3 ready)" in output
    assert client.get_queue(queue).ready == 3
