"""Typing mistakes that would otherwise pass unseen."""

import pytest
import typer

from leveret.cli.options import check_spelling
from leveret.model.spelling import QUEUE_KEYS


@pytest.mark.parametrize("slip", ["x-max-lenght", "max-length", "X_MAX_LENGTH"])
def test_a_near_miss_names_what_was_meant(slip):
    with pytest.raises(typer.BadParameter, match=r"did you mean x-max-length\?"):
        check_spelling([slip], QUEUE_KEYS)


@pytest.mark.parametrize("name", ["x-queue-mode", "x-dead-letter-strategy", "x-max-in-memory-length"])
def test_an_argument_that_only_rabbitmq_has_passes_with_a_warning(name, capsys):
    check_spelling([name, "x-expires"], QUEUE_KEYS)
    assert capsys.readouterr().err == f"leveret: warning: {name!r} has no effect in Leveret\n"


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("queue declare q -a x-dead-leter-exchange=e", "x-dead-letter-exchange"),
        ("queue update q -a message-ttl=5", "x-message-ttl"),
        ("exchange declare e -a x-alternate-exchange=f", "alternate-exchange"),
        ("policy set p ^q -a max-lenght=5", "max-length"),
        ("user set ann --tags managment", "management"),
    ],
)
def test_commands_refuse_a_misspelt_name(leveret, words, meant):
    assert f"did you mean {meant}?" in leveret(*words.split(), status=2)


def test_deleting_a_misspelt_queue_fails(leveret, queue):
    assert "no queue" in leveret("queue", "delete", queue + "x", status=1)


def test_a_queue_with_an_unacked_message_is_not_empty(leveret, client, queue):
    client.publish(queue, b"one")
    (delivery,) = client.pull(queue, hold=600)
    assert "1 held" in leveret("queue", "delete", queue, "--if-empty", status=1)
    client.ack(delivery)


def test_the_list_counts_messages_behind_an_order_key(leveret, client, queue):
    for _ in range(3):
        client.publish(queue, b"", headers={"x-order-key": "k"})
    client.pull(queue, 3, hold=600)
    heading, *rows = (line.split() for line in leveret("queue", "list").decode().splitlines())
    (row,) = (row for row in rows if row[0] == queue)
    assert row[heading.index("WAITING")] == "2"


def test_a_backup_that_cannot_log_in_leaves_no_directory(leveret, trio, tmp_path):
    wrong = f"grpc://nobody:wrong@{trio.nodes[0].address()}"
    leveret("backup", "create", tmp_path / "new", "--url", wrong, status=1)
    assert not (tmp_path / "new").exists()
    assert "needs a new directory" in leveret("backup", "create", tmp_path, status=2)
