"""The load of `leveret bench`, made with the public client.

A body is its number in its queue, the time when it was sent, and a filler. A consumer checks all of it.
"""

import asyncio
import itertools
import random
import struct
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from leveret.client import AsyncClient, BrokerError, Code, Confirm, Consumer, Delivery, Message
from leveret.client.url import Url
from leveret.model.limits import HELD_MESSAGES

_STAMP = struct.Struct(">Qd")
STALL = 30.0  # Seconds without a delivery after which the missing messages count as lost.
BACKLOG_WINDOWS = 4  # The publisher waits when it is this far ahead, or latency would measure the backlog.


@dataclass(frozen=True)
class Workload:
    name: str
    duration: float
    count: int | None
    size: int
    batch: int
    window: int
    queues: int
    keys: int
    fanout: bool
    pace: int | None
    publish: bool
    consume: bool

    @property
    def queue_names(self) -> list[str]:
        return [f"{self.name}-{index}" for index in range(self.queues)]

    @property
    def exchange(self) -> str:
        return self.name if self.fanout or self.keys else ""

    @property
    def routing_keys(self) -> list[str]:
        """Taken in turn. Unless it is a fanout, message n goes to queue n % queues."""
        if self.fanout:
            return [""]
        if not self.keys:
            return self.queue_names
        rounds = -(-self.keys // self.queues)
        return [f"q{queue}.key{n}.event" for n in range(rounds) for queue in range(self.queues)]


class Audit:
    """Checks one queue's bodies, and that they come in order unless the consumer has changed node."""

    def __init__(self, queue: str, filler: bytes, first: int | None, stride: int) -> None:
        self._queue = queue
        self._filler = filler
        self._expected = first
        self._stride = stride
        self._sessions: set[int] = set()
        self._overtaken: set[int] = set()  # Held by a lost node until its lease ends.

    def check(self, deliveries: list[Delivery]) -> int:
        """Returns how many are new."""
        filler, size, unpack = self._filler, len(self._filler) + _STAMP.size, _STAMP.unpack_from
        expected, stride, new = self._expected, self._stride, len(deliveries)
        self._sessions.add(deliveries[0].session)
        for delivery in deliveries:
            body = delivery.body
            if len(body) != size or not body.endswith(filler):
                raise BrokerError(Code.INVALID, f"{self._queue} delivered a wrong body, of {len(body)} bytes")
            number = unpack(body)[0]
            if number == expected or expected is None:
                expected = number + stride
            elif number in self._overtaken:
                self._overtaken.remove(number)
            elif number < expected and delivery.redelivered:
                new -= 1
            elif 0 < number - expected <= HELD_MESSAGES * stride and len(self._sessions) > 1:
                self._overtaken.update(range(expected, number, stride))
                expected = number + stride
            else:
                raise BrokerError(Code.INVALID, f"{self._queue} delivered {number} in place of {expected}")
        self._expected = expected
        return new


class Load:
    def __init__(self, workload: Workload) -> None:
        self.published = self.consumed = self.redelivered = 0
        self.confirm_times: list[float] = []
        self.delivery_times: list[float] = []
        self.progress = asyncio.Event()
        self._workload = workload
        self._filler = random.Random(0).randbytes(workload.size - _STAMP.size)
        self._copies = workload.queues if workload.fanout else 1

    async def publish(self, client: AsyncClient) -> None:
        work, filler, pack = self._workload, self._filler, _STAMP.pack
        keys, exchange = itertools.cycle(work.routing_keys), work.exchange
        step = min(work.batch, max(1, work.pace // 1000)) if work.pace else work.batch
        sent: asyncio.Queue[tuple[Confirm, float] | None] = asyncio.Queue()
        timing = asyncio.create_task(self._time_confirms(sent))
        ahead = max(BACKLOG_WINDOWS * work.window // self._copies, 2 * work.batch)
        start = time.monotonic()
        while not timing.done():
            elapsed, first = time.monotonic() - start, self.published
            if (first >= work.count) if work.count else (elapsed >= work.duration):
                break
            if work.pace and first / work.pace > elapsed:
                await asyncio.sleep(max(0.001, first / work.pace - elapsed))
                continue
            if work.consume and first - self.consumed // self._copies >= ahead:
                await self._wait_for_deliveries(first * self._copies)
                continue
            await client.outbox()  # Waits for room, which is no part of a message's latency.
            self.published = min(first + step, work.count or first + step)
            now = time.monotonic()
            messages = [
                Message(next(keys), pack(n, now) + filler, exchange) for n in range(first, self.published)
            ]
            sent.put_nowait((await client.send(*messages), now))
        sent.put_nowait(None)
        await timing

    async def _time_confirms(self, sent: "asyncio.Queue[tuple[Confirm, float] | None]") -> None:
        while item := await sent.get():
            await item[0]
            self.confirm_times.append(time.monotonic() - item[1])

    async def consume(self, consumer: Consumer, index: int) -> None:
        work = self._workload
        stride = 1 if work.fanout else work.queues
        audit = Audit(consumer.queue, self._filler, index % stride if work.publish else None, stride)
        while deliveries := await consumer.receive():
            new = audit.check(deliveries)
            consumer.ack(*deliveries)
            self.consumed += new
            self.redelivered += len(deliveries) - new
            if work.publish:
                self.delivery_times.append(time.monotonic() - _STAMP.unpack_from(deliveries[0].body)[1])
            self.progress.set()

    async def _wait_for_deliveries(self, wanted: int) -> None:
        self.progress.clear()
        try:
            async with asyncio.timeout(STALL):
                await self.progress.wait()
        except TimeoutError:
            text = f"{wanted - self.consumed} of {wanted} messages did not arrive within {STALL:g} s"
            raise BrokerError(Code.UNAVAILABLE, text) from None

    async def run(self, publisher: AsyncClient, consumers: list[Consumer], backlog: int) -> None:
        if self._workload.publish:
            await self.publish(publisher)
        while consumers and self.consumed < (wanted := backlog + self.published * self._copies):
            await self._wait_for_deliveries(wanted)
        for consumer in consumers:
            with suppress(BrokerError):  # Acks that were lost with a node show as `redelivered`.
                await consumer.flush()


async def measure(url: Url, workload: Workload) -> dict[str, Any]:
    async with AsyncClient(url, batch=workload.batch, window=workload.window) as publisher:
        status = await publisher.status()
        others = url.nodes[1:] or [
            n.addresses["grpc"] for n in status.nodes if n.up and n.name != status.node
        ]
        async with AsyncClient(replace(url, nodes=(*others, url.nodes[0]))) as receiver:
            nodes = {"publisher": status.node, "consumer": (await receiver.status()).node}
            backlog = await _prepare(publisher, workload)
            finished = False
            try:
                report = await _time(publisher, receiver, workload, backlog) | nodes
                finished = True
            finally:
                if workload.consume and (workload.publish or finished):
                    await asyncio.gather(*map(publisher.delete_queue, workload.queue_names))
                    if workload.exchange:
                        await publisher.delete_exchange(workload.exchange)
    return report


async def _prepare(client: AsyncClient, workload: Workload) -> int:
    """Returns how many messages are waiting to be drained."""
    names = workload.queue_names
    queues = await asyncio.gather(*map(client.declare_queue if workload.publish else client.get_queue, names))
    backlog = sum(queue.ready + queue.held for queue in queues)
    if backlog and workload.publish:
        raise BrokerError(
            Code.CONFLICT, f"the queues {workload.name}-* hold messages: use --drain or another --name"
        )
    if workload.publish and workload.exchange:
        await client.declare_exchange(workload.exchange, "fanout" if workload.fanout else "topic")
        await asyncio.gather(
            *(client.bind(workload.exchange, name, f"q{n}.#") for n, name in enumerate(names))
        )
    return backlog


async def _time(
    publisher: AsyncClient, receiver: AsyncClient, work: Workload, backlog: int
) -> dict[str, Any]:
    load = Load(work)
    prefetch = max(work.window // work.queues, work.batch)
    consumers = [receiver.consume(name, prefetch=prefetch) for name in work.queue_names if work.consume]
    start = time.monotonic()
    await asyncio.gather(*(consumer.start() for consumer in consumers))
    if work.publish:  # A drain has begun already.
        start = time.monotonic()
    running = asyncio.create_task(load.run(publisher, consumers, backlog))
    tasks = [running, *(asyncio.create_task(load.consume(each, n)) for n, each in enumerate(consumers))]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
        seconds = time.monotonic() - start
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*(consumer.close() for consumer in consumers))
    return {
        "rate": round((load.published if work.publish else load.consumed) / seconds),
        "deliveries_per_second": round(load.consumed / seconds),
        "published": load.published,
        "consumed": load.consumed,
        "redelivered": load.redelivered,
        "seconds": round(seconds, 3),
        **{name: getattr(work, name) for name in ("size", "batch", "window", "queues", "keys", "fanout")},
        "confirm_ms": _percentiles(load.confirm_times),
        "delivery_ms": _percentiles(load.delivery_times),
    }


def _percentiles(seconds: list[float]) -> dict[str, float]:
    seconds.sort()
    shares = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0} if seconds else {}
    return {
        name: round(1000 * seconds[round(share * (len(seconds) - 1))], 2) for name, share in shares.items()
    }
