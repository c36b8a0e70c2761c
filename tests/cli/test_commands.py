import json
import os
import signal
import subprocess
import sys

import pytest

from tests.cli.conftest import LEVERET


def test_lines_go_in_and_come_out(leveret, client):
    leveret("queue", "declare", "lines")
    leveret("publish", "--key", "lines", "--lines", stdin=b"\xef\xbb\xbfone\r\n\n\xff three\nfour")
    assert leveret("consume", "lines", "--count", "3") == b"one\n\n\xff three\n"
    assert [(each.body, each.redelivered) for each in client.pull("lines", 9)] == [(b"four", False)]


def test_many_windows_of_lines_all_arrive(leveret, client, queue):
    lines = b"".join(b"%d\n" % n for n in range(100_000))
    leveret("publish", "--key", queue, "--lines", stdin=lines)
    assert client.get_queue(queue).ready == 100_000
    assert leveret("consume", queue, "--count", "100000") == lines


def test_one_message_from_an_argument_or_all_of_standard_input(leveret, client, queue):
    leveret("publish", "--key", queue, "héllo", "--header", "n=1", "--header", "s=x=y")
    leveret("publish", "--key", queue, stdin=b"two\r\nlines\n")
    found = [(each.body, each.headers) for each in client.pull(queue, 9)]
    assert found == [("héllo".encode(), {"n": 1, "s": "x=y"}), (b"two\r\nlines\n", {})]


def test_publish_names_the_line_that_failed(leveret, client):
    client.declare_queue("small", arguments={"x-max-length": 2, "x-overflow": "reject-publish"})
    error = leveret("publish", "--key", "small", "--lines", stdin=b"a\nb\nc\n", status=1)
    assert "line 3" in error
    assert "2 of 3 lines confirmed" in error


def test_topology_commands(leveret, client, queue):
    leveret("exchange", "declare", queue, "--type", "topic")
    leveret("binding", "add", queue, queue, "--key", "a.*", "-a", "note=\x1b[2J")
    client.publish("a.b", b"routed", exchange=queue)
    assert json.loads(leveret("queue", "show", queue, "--json"))["ready"] == 1
    listing = leveret("binding", "list")
    assert b"a.*" in listing
    assert b"\x1b" not in listing
    assert leveret("queue", "purge", queue) == b"1 messages discarded\n"
    assert leveret("consume", queue, "--idle", "0.05") == b""
    assert leveret("queue", "delete", queue) == b"0 messages discarded\n"


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        (["consume", "missing"], 1, "missing"),
        (["publish", "--key", "nowhere", "x"], 1, "nowhere"),
        (["queue", "declare", "q", "-a", "x-max-length=many"], 1, "x-max-length"),
        (["queue", "declare", os.fsdecode(b"\xff")], 1, "utf-8"),
        (["status", "--url", "http://x"], 2, "grpc://"),
    ],
)
def test_errors_name_their_cause(leveret, words, status, text):
    assert text in leveret(*words, status=status)


def test_consumer_acks_only_what_it_wrote(trio, client, queue):
    command = [LEVERET, "consume", queue, "--url", trio.url()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        client.publish(queue, b"read")
        assert process.stdout.readline() == b"read\n"
        process.stdout.close()
        client.publish(queue, b"unread")
        assert process.stderr.read() == b""
    assert [each.body for each in client.pull(queue, 9)] == [b"unread"]


def test_terminated_consumer_leaves_quietly(trio, client, queue):
    command = [LEVERET, "consume", queue, "--url", trio.url()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        client.publish(queue, b"read")
        assert process.stdout.readline() == b"read\n"
        process.send_signal(signal.SIGTERM)
        assert b"Traceback" not in process.stderr.read()
    assert client.get_queue(queue).consumers == 0


def test_status(leveret):
    assert [node["name"] for node in json.loads(leveret("status", "--json"))["nodes"]] == [
        "node1",
        "node2",
        "node3",
    ]
    assert b"LEADER" in leveret("status")


@pytest.mark.parametrize(
    ("shape", "copies"), [([], 1), (["--queues=3", "--keys=10"], 1), (["--queues=3", "--fanout"], 3)]
)
def test_bench_accounts_for_every_message(leveret, client, shape, copies):
    report = json.loads(leveret("bench", "--count=2001", "--json", "--name=shapes", *shape))
    assert (report["published"], report["consumed"]) == (2001, 2001 * copies)
    assert report["rate"] == pytest.approx(2001 / report["seconds"], rel=0.1)
    assert report["publisher"] != report["consumer"]
    assert not [queue for queue in client.queues() if queue.name.startswith("shapes")]


def test_bench_notices_a_wrong_body(leveret, client):
    leveret("bench", "--fill", "--count=10", "--name=spoiled")
    client.publish("spoiled-0", bytes(1024))
    assert "body" in leveret("bench", "--drain", "--name=spoiled", status=1)


def test_demo(leveret):
    assert b"Received 5,000 of 5,000: 0 lost, 0 duplicated, 0 out of order" in leveret(
        "demo", "--count", "5000"
    )


def test_start_imports_neither_grpc_nor_the_server():
    program = "import sys, leveret.cli.app; print({'grpc', 'leveret.server', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program]) == b"set()\n"


def test_delayed_message_is_listed_and_redriven(leveret, client, queue):
    leveret("publish", "--key", queue, "--delay=3600000", "--priority=3", "--order-key=k", "soon")
    [listed] = json.loads(leveret("message", "list", queue, "--json"))
    assert (listed["body"], listed["state"], listed["properties"]) == ("soon", "delayed", {"priority": 3})
    assert listed["headers"] == {"x-delay": 3_600_000, "x-order-key": "k"}
    assert leveret("message", "redrive", queue, str(listed["id"])) == b"1 messages redriven\n"
    assert b"ready" in leveret("message", "list", queue)


def test_replay(leveret, client, queue):
    leveret("queue", "update", queue, "-a", "x-max-age=1h")
    client.publish(queue, b"kept")
    client.ack(*client.pull(queue))
    assert leveret("consume", queue, "--from", "2020-01-31T09:00Z", "--count", "1") == b"kept\n"
    assert leveret("message", "rewind", queue, "first") == b"1 messages are ready again\n"
