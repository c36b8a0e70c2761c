"""Real client libraries, used as their manuals show."""

import asyncio
import os
import subprocess
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import aio_pika
import pika

from benchmarks import grpc_flow
from benchmarks.flow import Plan, Traffic
from benchmarks.http_calls import concurrently
from benchmarks.single_queue import SingleQueue
from benchmarks.stage import Stage, Step
from benchmarks.topology import Topology, declare_flow
from leveret.client import Client
from leveret.server.local import HOST

_DEBIAN_JARS = ":".join(f"/usr/share/java/{name}.jar" for name in ("amqp-client", "slf4j-api", "slf4j-nop"))


def _pika_channel(stage: Stage, node: int) -> pika.adapters.blocking_connection.BlockingChannel:
    connection = pika.BlockingConnection(
        pika.ConnectionParameters(HOST, stage.port("amqp", node), heartbeat=0)
    )
    stage.tidying.callback(connection.close)
    return connection.channel()


def _one_by_one(stage: Stage, queue: SingleQueue, publish: Callable[[bytes], object]) -> Step:
    def send(bodies: list[bytes]) -> None:
        for body in bodies:
            began = time.perf_counter()
            publish(body)
            stage.waits.append(time.perf_counter() - began)

    async def run(count: int) -> None:
        bodies = queue.bodies(count)
        with stage.timing(count):
            await asyncio.to_thread(send, bodies)
        await queue.drain()

    return run


async def pika_publishes(stage: Stage) -> Step:
    queue, channel = await SingleQueue.declare(stage), _pika_channel(stage, 0)
    channel.confirm_delivery()
    persistent = pika.BasicProperties(delivery_mode=2)
    return _one_by_one(stage, queue, lambda body: channel.basic_publish("", queue.name, body, persistent))


async def blocking_client_publishes(stage: Stage) -> Step:
    queue = await SingleQueue.declare(stage)
    client = stage.closing.enter_context(Client(grpc_flow.url(stage, 0)))
    return _one_by_one(stage, queue, lambda body: client.publish(queue.name, body))


async def pika_consumes(stage: Stage) -> Step:
    queue, channel = await SingleQueue.declare(stage), _pika_channel(stage, 1)
    channel.basic_qos(prefetch_count=1000)

    def consume(count: int) -> None:
        for method, _, body in islice(channel.consume(queue.name), count):
            queue.ledger.add([body])
            channel.basic_ack(method.delivery_tag)
        channel.cancel()

    async def run(count: int) -> None:
        await queue.fill(count)
        with stage.timing(count):
            await asyncio.to_thread(consume, count)

    return run


class AioPikaTraffic(Traffic):
    """A task for each unconfirmed message."""

    async def _channel(self, node: int) -> aio_pika.abc.AbstractChannel:
        connection = await aio_pika.connect(host=HOST, port=self.stage.port("amqp", node))
        self.stage.tidying.push_async_callback(connection.close)
        return await connection.channel()

    async def open(self) -> None:
        await declare_flow(self)
        self._exchange = (await self._channel(0)).default_exchange

    async def subscribe(self) -> None:
        channel = await self._channel(1)
        await channel.set_qos(self.flow.prefetch)
        await (await channel.get_queue(self.queues[0])).consume(self._take)

    async def _take(self, message: aio_pika.abc.AbstractIncomingMessage) -> None:
        await message.ack()
        try:
            self.ledgers[0].add([message.body])
        except AssertionError as error:  # The library would only log it.
            self.stage.fail(error)

    async def publish(self, publisher: int, script: Plan) -> None:
        async def send(planned: tuple[int, int, bytes]) -> None:
            queue, number, name = planned
            began, message = (
                time.perf_counter(),
                aio_pika.Message(name + self.bodies.filler(number), delivery_mode=2),
            )
            await self._exchange.publish(message, self.queues[queue])
            self.stage.waits.append(time.perf_counter() - began)

        await concurrently(self.flow.window, send, script)


async def java(stage: Stage) -> Step:
    """The jars are those of CLASSPATH, or else Debian's."""
    await (await Topology.open(stage)).declare([stage.name])
    source, jars = Path(__file__).with_name("JavaFlow.java"), os.environ.get("CLASSPATH", _DEBIAN_JARS)
    ports = [str(stage.port("amqp", node)) for node in range(2)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen(["java", "-cp", jars, str(source), stage.name, *ports], **pipes)
    stage.closing.enter_context(process)
    stage.closing.callback(process.kill)
    stage.client_pids.append(process.pid)

    async def exchange(count: int) -> None:
        print(count, file=process.stdin, flush=True)
        if (answer := (await asyncio.to_thread(process.stdout.readline)).strip()) != "done":
            raise RuntimeError(answer or "the Java client stopped")

    async def run(count: int) -> None:
        with stage.timing(count):
            await exchange(count)

    await exchange(0)
    return run
