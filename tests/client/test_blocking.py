import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from leveret.client import AsyncClient, BrokerError, Client, Message


def test_has_every_method_of_the_asyncio_client():
    assert {name for name in vars(AsyncClient) if name[0] != "_"} - set(vars(Client)) == {"outbox"}


def test_threads_share_a_client_and_each_keeps_its_order(trio):
    with Client(trio.url(), window=500) as client, ThreadPoolExecutor(4) as pool:
        queue = client.declare_queue().name

        def send(thread):
            client.wait([client.send(Message(queue, b"%d %d" % (thread, n))) for n in range(2000)][-1])

        list(pool.map(send, range(4)))
        arrived = {thread: [] for thread in range(4)}
        with client.consume(queue, limit=8000, prefetch=500) as consumer:
            for delivery in consumer:
                thread, number = map(int, delivery.body.split())
                arrived[thread].append(number)
                pool.submit(consumer.ack, delivery)
            pool.shutdown()
        assert arrived == {thread: list(range(2000)) for thread in range(4)}
        assert client.delete_queue(queue) == 0
    with pytest.raises(BrokerError, match="closed"):
        client.send(Message(queue, b""))


def test_auto_ack_consumer_reads_a_backlog_larger_than_its_buffer(trio):
    with Client(trio.url()) as client:
        queue = client.declare_queue().name
        bodies = [b"%d" % n for n in range(30_000)]
        client.wait(client.send(*(Message(queue, body) for body in bodies)))
        with client.consume(queue, auto_ack=True, limit=len(bodies)) as consumer:
            assert [delivery.body for delivery in consumer] == bodies


def test_program_that_never_closes_its_client_loses_nothing(trio):
    with Client(trio.url()) as client:
        queue = client.declare_queue().name
        program = (
            f"from leveret.client import *; Client({trio.url()!r}).send(Message({queue!r}, b'last words'))"
        )
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
        assert (done.returncode, done.stderr) == (0, b"")
        assert client.get_queue(queue).ready == 1
