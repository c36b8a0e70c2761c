"""`leveret consume` acks only the messages whose lines reached a reader or a disk."""

import os
import signal
import socket
import subprocess
import sys
from functools import partial

import pytest

from leveret.client import Message
from tests.cli.conftest import LEVERET
from tests.cluster import wait_until

LINES = [b"%09d\n" % number for number in range(1000)]


@pytest.fixture
def environment(trio, client, queue):
    client.wait(client.send(*(Message(queue, line[:-1]) for line in LINES)))
    return os.environ | {"LEVERET_URL": trio.url(), "LEVERET": str(LEVERET), "QUEUE": queue}


@pytest.fixture
def run_shell(environment, tmp_path):
    return lambda script: subprocess.run(
        ["bash", "-c", script], env=environment, cwd=tmp_path, capture_output=True, timeout=60
    )


@pytest.fixture
def count_remaining(client, queue):
    def count():
        wait_until(lambda: (state := client.get_queue(queue)).held == state.consumers == 0)
        return client.get_queue(queue).ready

    return count


@pytest.mark.parametrize(
    ("reader", "read_count"),
    [("(sleep 2; head -n 1)", 1), ("head -n 37", 37), ("(read -r line; echo $line)", 1), ("sleep 2", 0)],
)
def test_pipe_removes_only_the_lines_that_were_read(run_shell, count_remaining, reader, read_count):
    result = run_shell(f"$LEVERET consume $QUEUE --idle 3 | {reader}")
    assert (result.stdout, result.stderr) == (b"".join(LINES[:read_count]), b"")
    assert count_remaining() == 1000 - read_count


def test_partly_read_line_is_not_acked(run_shell, count_remaining):
    run_shell("$LEVERET consume $QUEUE --idle 3 | (sleep 2; dd bs=1 count=15)")
    assert count_remaining() == 999


def test_command_ends_when_the_reader_leaves_an_empty_queue(run_shell, count_remaining):
    assert run_shell("$LEVERET consume $QUEUE | head -n 1000").stdout == b"".join(LINES)
    assert count_remaining() == 0


def test_pipe_carries_earlier_output_and_large_bodies(run_shell, client, queue):
    client.publish(queue, b"x" * 100_000)
    result = run_shell("(head -c 30000 /dev/zero; $LEVERET consume $QUEUE --count 1001) | (sleep 2; cat)")
    assert result.stdout == bytes(30_000) + b"".join(LINES) + b"x" * 100_000 + b"\n"


def test_unix_socket_removes_only_the_lines_that_were_read(environment, queue, count_remaining):
    reader, writer = socket.socketpair()
    with writer, subprocess.Popen([LEVERET, "consume", queue, "--idle", "3"], stdout=writer, env=environment):
        assert reader.recv(10) == LINES[0]
        reader.recv(1, socket.MSG_PEEK)
        reader.close()
    assert count_remaining() == 999


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_acks_exactly_the_lines_that_were_read(environment, queue, count_remaining, number):
    command = [LEVERET, "consume", queue]
    # A shell's background job, or nohup, leaves some of these signals ignored.
    restore_signal = partial(signal.signal, number, signal.SIG_DFL)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, bufsize=0, env=environment, preexec_fn=restore_signal
    ) as process:
        assert [process.stdout.read(10) for _ in range(5)] == LINES[:5]
        process.send_signal(number)
        assert process.wait(30) == 130
    assert count_remaining() == 995


@pytest.mark.parametrize(
    ("redirection", "error"),
    [(">&-", b"not open for writing"), ("1</dev/null", b"not open for writing"), (">/dev/full", b"No space")],
)
def test_unwritable_output_removes_nothing(run_shell, count_remaining, redirection, error):
    result = run_shell(f"$LEVERET consume $QUEUE --idle 3 {redirection}")
    assert result.returncode == 1 and error in result.stderr and b"Traceback" not in result.stderr
    assert count_remaining() == 1000


def test_full_file_removes_only_its_complete_lines(run_shell, count_remaining, tmp_path):
    result = run_shell("ulimit -f 1; $LEVERET consume $QUEUE --idle 3 > output")
    assert result.returncode == 1 and b"File too large" in result.stderr
    assert (tmp_path / "output").read_bytes() == b"".join(LINES)[:1024]
    assert count_remaining() == 1000 - 102


def test_file_that_cannot_be_synced_removes_nothing(run_shell, count_remaining, tmp_path):
    (tmp_path / "failing_sync.py").write_text(
        "import os, leveret.cli\n"
        "def fail_sync(descriptor): raise OSError(5, 'Input/output error')\n"
        "os.fsync = fail_sync\n"
        "leveret.cli.main()\n"
    )
    assert run_shell(f"{sys.executable} failing_sync.py consume $QUEUE --count 1000 > output").returncode == 1
    assert count_remaining() == 1000


def test_unread_lines_do_not_count_towards_the_delivery_limit(run_shell, count_remaining, client, queue):
    client.update_queue(queue, {"x-delivery-limit": 0})
    assert run_shell("$LEVERET consume $QUEUE --prefetch 300 | head -n 1").stdout == LINES[0]
    assert count_remaining() == 999
