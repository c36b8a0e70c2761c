"""The programs in examples/amqp, run as a user would run them, spread over three nodes."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pika
import pytest

from tests.cluster import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples/amqp"
JARS = [f"/usr/share/java/{name}.jar" for name in ("amqp-client", "slf4j-api", "slf4j-nop")]


@pytest.fixture(
    scope="module",
    params=[
        "python",
        pytest.param("php", marks=pytest.mark.interop),
        pytest.param("java", marks=pytest.mark.interop),
    ],
)
def command_for(request, tmp_path_factory):
    if request.param == "python":
        return lambda name: [sys.executable, EXAMPLES / f"python/{name}.py"]
    if request.param == "php":
        return lambda name: ["php", EXAMPLES / f"php/{name}.php"]
    classes = tmp_path_factory.mktemp("classes")
    path = os.pathsep.join([*JARS, str(classes)])
    subprocess.run(["javac", "-cp", path, "-d", classes, *EXAMPLES.glob("java/*.java")], check=True)
    return lambda name: ["java", "-XX:TieredStopAtLevel=1", "-cp", path, name.title().replace("_", "")]


class Program(subprocess.Popen):
    def lines(self, count):
        return [self.stdout.readline().rstrip("\n") for _ in range(count)]


class Programs:
    def __init__(self, command_for, urls):
        self.command_for, self.urls, self.started = command_for, itertools.cycle(urls), []

    def launch(self, name, *arguments):
        environment = {**os.environ, "AMQP_URL": next(self.urls), "PYTHONDONTWRITEBYTECODE": "1"}
        command = [*self.command_for(name), *map(str, arguments)]
        self.started.append(Program(command, env=environment, stdout=subprocess.PIPE, text=True))
        return self.started[-1]

    def start(self, *command):
        program = self.launch(*command)
        word, _, program.queue = program.lines(1)[0].partition(" ")
        assert word == "ready"
        return program

    def run(self, *command):
        program = self.launch(*command)
        output = program.communicate()[0]
        assert program.returncode == 0
        return output.splitlines()


@pytest.fixture
def programs(command_for, urls):
    programs = Programs(command_for, urls)
    yield programs
    for program in programs.started:
        with program:
            program.kill()
    with pika.BlockingConnection(pika.URLParameters(urls[0])) as connection:
        channel = connection.channel()
        for queue in ("hello", "tasks", "squares"):
            channel.queue_delete(queue)


def test_simple_messages_arrive_in_order_with_a_connection_for_each(programs):
    receiver = programs.start("simple", "receive")
    texts = [f"hello-{number}" for number in range(10)]
    programs.run("simple", "send", *texts)
    assert receiver.lines(10) == texts


def test_work_queue_deals_tasks_in_turn(programs):
    workers = [programs.start("work_queue", "work", 0, 0) for _ in range(2)]
    programs.run("work_queue", "send", *"abcdef")
    assert sorted(worker.lines(3) for worker in workers) == [list("ace"), list("bdf")]


def test_killed_workers_task_goes_to_the_other_marked_redelivered(programs):
    stuck = programs.start("work_queue", "work", 600, 1)
    programs.run("work_queue", "send", "a")
    assert stuck.lines(1) == ["a"]
    other = programs.start("work_queue", "work", 0, 1)
    stuck.kill()
    assert other.lines(1) == ["a redelivered"]


def test_fair_dispatch_gives_the_quicker_worker_more(programs):
    workers = [programs.start("work_queue", "work", seconds, 1) for seconds in (0.1, 0.3)]
    programs.run("work_queue", "send", *range(16))
    taken = [[], []]
    with ThreadPoolExecutor() as pool:
        for worker, tasks in zip(workers, taken, strict=True):
            pool.submit(tasks.extend, worker.stdout)
        try:
            wait_until(lambda: sum(map(len, taken)) == 16)
        finally:
            for worker in workers:
                worker.kill()
    assert len(taken[0]) > len(taken[1]) > 0


def test_each_subscriber_gets_all_and_its_queue_goes_with_it(programs, urls):
    subscribers = [programs.start("publish_subscribe", "receive") for _ in range(2)]
    programs.run("publish_subscribe", "send", "one", "two")
    assert [subscriber.lines(2) for subscriber in subscribers] == [["one", "two"]] * 2

    def refusal():
        with (
            pika.BlockingConnection(pika.URLParameters(urls[0])) as connection,
            pytest.raises(pika.exceptions.ChannelClosedByBroker) as closed,
        ):
            connection.channel().queue_declare(subscribers[0].queue, passive=True)
        return closed.value.reply_code

    assert refusal() == 405
    subscribers[0].kill()
    wait_until(lambda: refusal() == 404)


def test_each_caller_gets_its_own_answers(programs):
    programs.start("rpc", "serve")
    callers = [programs.launch("rpc", "call", *numbers) for numbers in ((2, 3, 4), (5, 6, 7))]
    assert [caller.lines(3) for caller in callers] == [["4", "9", "16"], ["25", "36", "49"]]


OUTPUTS = {
    "routing": ["bound: warning error", "unbound: error", "bound again: warning error"],
    "topics": ["java: java", "java.*: java.a", "java.#: java java.a java.a.b"],
    "headers": ["all: both", "any: both pages signed"],
    "confirms": ["waiting: 200", "asynchronous: 200"],
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_program_prints_its_result(programs, name):
    assert programs.run(name) == OUTPUTS[name]
