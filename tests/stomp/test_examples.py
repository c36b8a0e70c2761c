"""stomp.py and a page in Chromium, between AMQP and gRPC clients, while the leader is killed."""

import subprocess
import sys
import threading
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pika
import pytest
from playwright.sync_api import expect, sync_playwright

from leveret.client import Client, Message
from leveret.model.properties import Properties
from tests.cluster import followers, wait_until

pytestmark = pytest.mark.interop

EXAMPLES = Path(__file__).parents[2] / "examples" / "stomp"
# stomp.py escapes values but not names.
HEADERS = {"plain": "value", "escaped": "two\r\nlines: \\n", "ключ": " 野兎 🐇 ", "empty": ""}
COUNT = 60


def body_of(worker, number):
    return f"{worker} {number} ".encode() + (b"\0\xff\n\n" if number % 2 else "é".encode())


@pytest.fixture
def start_page():
    with ExitStack() as running:
        handler = partial(SimpleHTTPRequestHandler, directory=EXAMPLES)
        site = running.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=site.serve_forever).start()
        running.callback(site.shutdown)
        chromium = running.enter_context(sync_playwright()).chromium
        browser = running.enter_context(chromium.launch(executable_path="/usr/bin/chromium"))

        def start(queue, nodes):
            page = browser.new_page()
            page.goto(f"http://127.0.0.1:{site.server_port}/echo.html")
            page.get_by_label("Nodes").fill(" ".join(f"ws://{node.address('http')}/ws" for node in nodes))
            page.get_by_label("Queue").fill(queue)
            page.get_by_role("button").click()
            return page

        yield start


@pytest.fixture
def start_script():
    with ExitStack() as running:

        def start(queue, nodes):
            command = [
                sys.executable,
                EXAMPLES / "echo.py",
                queue,
                *(node.address("stomp") for node in nodes),
            ]
            process = running.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            running.callback(process.kill)
            return process

        yield start


def test_every_message_comes_back_once_and_intact(make_cluster, start_page, start_script):
    cluster = make_cluster()
    leader, (follower, other) = cluster.leader(), followers(cluster)
    workers = ["page-moves", "page-stays", "script-moves", "script-stays"]
    with (
        Client(cluster.url()) as grpc,
        pika.BlockingConnection(pika.URLParameters(other.url("amqp"))) as link,
    ):
        for queue in (*workers, "for-amqp", "for-grpc"):
            grpc.declare_queue(queue)
        amqp = link.channel()
        amqp.confirm_delivery()
        page = start_page("page-moves", [leader, follower])
        script = start_script("script-moves", [leader, follower])
        start_page("page-stays", [follower])
        staying = start_script("script-stays", [follower])
        wait_until(lambda: all(grpc.get_queue(queue).consumers for queue in workers), "the workers")

        for number in range(COUNT):
            for worker in workers:
                body, about = body_of(worker, number), {"correlation_id": str(number), "priority": 3}
                grpc.send(Message(worker, body, "", HEADERS, Properties(reply_to="for-amqp", **about)))
                amqp.basic_publish(
                    "", worker, body, pika.BasicProperties(reply_to="for-grpc", headers=HEADERS, **about)
                )
            if number == COUNT // 2:
                assert cluster.leader() is leader
                leader.kill()
        grpc.flush()

        expected = sorted((body_of(w, n), str(n), 3, HEADERS) for w in workers for n in range(COUNT))
        counts = [partial(grpc.get_queue, queue) for queue in ("for-amqp", "for-grpc")]
        wait_until(lambda: all(count().ready >= len(expected) for count in counts), "the answers")
        by_amqp = [amqp.basic_get("for-amqp", auto_ack=True)[1:] for _ in expected]
        assert sorted((body, p.correlation_id, p.priority, p.headers) for p, body in by_amqp) == expected
        by_grpc = [(d.body, d.properties, d.headers) for d in grpc.pull("for-grpc", len(expected))]
        assert sorted((body, p.correlation_id, p.priority, h) for body, p, h in by_grpc) == expected
        assert [count().ready for count in counts] == [0, 0]
        assert {(info.ready, info.held) for info in map(grpc.get_queue, workers)} == {(0, 0)}

    expect(page.get_by_role("status")).to_contain_text(follower.address("http"))
    expect(page.get_by_role("listitem").first).to_contain_text("野兎 🐇")
    for process, nodes in ((script, [leader, follower]), (staying, [follower])):
        process.kill()
        assert process.stdout.read() == "".join(f"connected to {node.address('stomp')}\n" for node in nodes)
