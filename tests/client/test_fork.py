"""The blocking client in forked processes, and where its event loop cannot run. Each case is a program."""

import secrets
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import asyncio, multiprocessing, os, signal, socket, sys
from leveret.client import AsyncClient, BrokerError, Client, Message

url, queue = sys.argv[1:]
signal.alarm(40)

def run_in_child(function):
    if (pid := os.fork()) == 0:
        signal.alarm(20)
        function()
        sys.exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status == 0, status

def print_error(function):
    try:
        function()
    except BrokerError as error:
        print(error.code.name, error, flush=True)
"""


@pytest.fixture
def run_program(single):
    def run(source):
        url = single.url().replace("127.0.0.1", "localhost")  # Name resolution has a thread pool of its own.
        program = PRELUDE + textwrap.dedent(source)
        command = [sys.executable, "-X", "faulthandler", "-W", "ignore::DeprecationWarning", "-c", program]
        result = subprocess.run([*command, url, secrets.token_hex(4)], capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, ""), result.stderr
        return result.stdout.splitlines()

    return run


def test_child_creates_a_client_after_the_parent_closed_one(run_program):
    assert run_program("""
        with Client(url) as client:
            client.declare_queue(queue)
        def publish_message():
            with Client(url) as client:
                client.publish(queue, b"child")
                print(client.get_queue(queue).ready)
        run_in_child(publish_message)
    """) == ["1"]


def test_child_uses_an_open_client_without_disturbing_the_parent(run_program):
    assert run_program("""
        with Client(url) as client:
            client.declare_queue(queue)
            client.publish(queue, b"before")
            with client.consume(queue, prefetch=504, limit=504) as consumer:
                first = next(consumer)
                for _ in range(500):
                    client.send(Message(queue, b"pending"))
                def publish_messages():
                    client.publish(queue, b"child")
                    run_in_child(lambda: client.send(Message(queue, b"grandchild")))
                run_in_child(publish_messages)
                client.publish(queue, b"after")
                deliveries = [first, *consumer]
                consumer.ack(*deliveries)
                consumer.flush()
            print(*(one.body.decode() for one in deliveries if one.body != b"pending"))
            print(any(one.redelivered for one in deliveries), client.get_queue(queue).totals["published"])
    """) == ["before child grandchild after", "False 504"]


def test_inherited_consumer_and_confirm_raise_in_the_child(run_program):
    consumer_error, confirm_error = run_program("""
        with Client(url) as client, client.subscribe() as consumer:
            run_in_child(lambda: print_error(consumer.receive))
        with socket.create_server(("127.0.0.1", 0)) as silent_server:
            client = Client(f"grpc://127.0.0.1:{silent_server.getsockname()[1]}")
            confirm = client.send(Message(queue, b"unconfirmed"))
            run_in_child(lambda: print_error(lambda: client.wait(confirm)))
            client.close(flush=False)
    """)
    assert consumer_error.startswith("INVALID") and "belongs to the parent process" in consumer_error
    assert confirm_error.startswith("UNAVAILABLE the message was sent before fork")


def test_publish_error_reaches_the_parent_of_a_pool_worker(run_program):
    [error] = run_program("""
        def publish_message():
            with Client(url) as client:
                client.publish(queue, b"unroutable")
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print_error(lambda: pool.apply(publish_message))
    """)
    assert error.startswith("UNROUTABLE no queue")


def test_client_survives_a_callback_that_exits_or_calls_it(run_program):
    assert run_program("""
        with Client(url) as client:
            try:
                client.backup("first", "/", lambda data: sys.exit(3))
            except SystemExit as error:
                print(error.code)
            print_error(lambda: client.backup("second", "/", lambda data: client.queues()))
            print(client.declare_queue(queue).ready)
    """) == ["3", "INVALID a blocking client cannot be called from one of its own callbacks", "0"]


def test_program_exits_with_a_client_open_in_a_suspended_generator(run_program):
    assert run_program("""
        def generate_names():
            with Client(url) as client, client.subscribe() as consumer:
                yield "started"
        names = generate_names()
        print(next(names))
    """) == ["started"]


def test_async_client_refuses_a_second_event_loop(run_program):
    [error] = run_program("""
        client = AsyncClient(url)
        asyncio.run(client.publish(queue, b"one", allow_unroutable=True))
        print_error(lambda: asyncio.run(client.publish(queue, b"two", allow_unroutable=True)))
    """)
    assert error.startswith("INVALID this AsyncClient belongs to another event loop")


@pytest.mark.parametrize("exception", ["SystemExit", "ValueError"])
def test_leaving_the_with_block_by_an_exception_flushes_sent_messages(run_program, exception):
    assert run_program(f"""
        try:
            with Client(url, batch=1) as client:
                client.declare_queue(queue)
                client.send(*[Message(queue, b"one")] * 2000)
                raise {exception}
        except {exception}:
            with Client(url) as client:
                print(client.get_queue(queue).ready)
    """) == ["2000"]
