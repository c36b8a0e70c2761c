"""A flow over the raw NATS protocol.

A queue is a JetStream work queue, in files, with three replicas. It pushes to a durable consumer that acks
each message, and that has the prefetch as its limit of pending acks.
"""

import asyncio
import json
import re
from typing import Any, Self

from benchmarks.flow import Plan, Traffic
from benchmarks.ledger import Ledger
from benchmarks.link import Link, Script
from benchmarks.stage import Stage

_REPLIES, _CONFIRMS, _DELIVERIES = b"1", b"2", b"3"  # Subscription ids.
_CONFIRM = re.compile(rb'MSG [^ ]+\.([0-9]+) 2 +[0-9]+\r\n\{"stream":"[^"]+", ?"seq": ?[0-9]+\}\r\n')
_HOUR_NS = 3600 * 10**9


class NatsLink(Link):
    ledger: Ledger
    inbox: bytes

    @classmethod
    async def open(cls, stage: Stage, node: int) -> Self:
        link = await cls.dial(stage, stage.port("nats", node))
        link.inbox = b"%x" % id(link)
        link.write(b'CONNECT {"verbose":false}\r\nSUB r%b 1\r\nSUB c%b.* 2\r\n' % (link.inbox, link.inbox))
        await link.flush()
        return link

    async def flush(self) -> None:
        self.write(b"PING\r\n")
        await self.replies.get()

    async def call(self, subject: str, request: object = None) -> dict[str, Any]:
        """Asks until it is answered: a new cluster, or a new stream, is silent until it has a leader."""
        body = b"" if request is None else json.dumps(request).encode()
        while True:
            while not self.replies.empty():
                self.replies.get_nowait()
            self.write(b"PUB $JS.API.%b r%b %d\r\n%b\r\n" % (subject.encode(), self.inbox, len(body), body))
            try:
                answer = json.loads(await asyncio.wait_for(self.replies.get(), 3))
            except TimeoutError:
                continue
            if "error" not in answer:
                return answer
            if answer["error"]["code"] != 503 and "peers" not in answer["error"]["description"]:
                raise RuntimeError(f"the broker refused {subject}: {answer['error']}")
            await asyncio.sleep(0.2)

    def read(self, data: bytes) -> bytes:
        confirms, acks, bodies, at = [], [], [], 0
        while self.published and (confirm := _CONFIRM.match(data, at)):
            confirms.append(int(confirm[1]))
            at = confirm.end()
        while (line_end := data.find(b"\r\n", at)) >= 0:
            words = data[at:line_end].split()
            if words[0] != b"MSG":
                at = line_end + 2
                self._control(words)
                continue
            end = line_end + 2 + int(words[-1])
            if end + 2 > len(data):
                break
            body, at = data[line_end + 2 : end], end + 2
            if words[2] == _DELIVERIES:
                bodies.append(body)
                acks.append(b"PUB %b 0\r\n\r\n" % words[3])
            elif words[2] == _REPLIES:
                self.replies.put_nowait(body)
            elif b'"error"' in body:
                raise RuntimeError(f"the broker refused a message: {body!r}")
            else:
                confirms.append(int(words[1].rpartition(b".")[2]))
        if confirms:
            self.confirmed(confirms)
        if bodies:
            self.ledger.add(bodies)
            self.write(b"".join(acks))
        return data[at:]

    def _control(self, words: list[bytes]) -> None:
        if words[0] == b"PING":
            self.write(b"PONG\r\n")
        elif words[0] == b"PONG":
            self.replies.put_nowait(None)
        elif words[0] == b"-ERR":
            raise RuntimeError(f"the broker sent {b' '.join(words)!r}")


class NatsTraffic(Traffic):
    """As on the other brokers, a queue's publisher is on its leader and its consumer is on the next node."""

    async def open(self) -> None:
        flow, stage = self.flow, self.stage
        self._ends = [filler + b"\r\n" for filler in self.bodies.fillers]
        leaders = await asyncio.gather(*map(self._declare, self.queues))
        self._publishers = [
            await NatsLink.open(stage, leaders[n % flow.queues] + n // flow.queues)
            for n in range(flow.publishers)
        ]
        self._readers = [await NatsLink.open(stage, leader + 1) for leader in leaders]
        for reader, ledger in zip(self._readers, self.ledgers, strict=True):
            reader.ledger = ledger

    async def _declare(self, queue: str) -> int:
        """Returns the node that leads it."""
        link = await NatsLink.open(self.stage, 0)
        stream = {"name": queue, "subjects": [queue], "retention": "workqueue", "storage": "file"}
        await link.call(f"STREAM.CREATE.{queue}", stream | {"num_replicas": 3})
        self.stage.tidying.push_async_callback(link.call, f"STREAM.DELETE.{queue}")
        consumer = {
            "durable_name": "reader",
            "deliver_subject": f"to.{queue}",
            "ack_policy": "explicit",
            "ack_wait": _HOUR_NS,
            "max_ack_pending": self.flow.prefetch,
        }
        await link.call(f"CONSUMER.DURABLE.CREATE.{queue}.reader", {"stream_name": queue, "config": consumer})
        leader = (await link.call(f"STREAM.INFO.{queue}"))["cluster"]["leader"]
        return int(leader.removeprefix("nats"))

    async def subscribe(self) -> None:
        for reader, queue in zip(self._readers, self.queues, strict=True):
            reader.write(b"SUB to.%b %b\r\n" % (queue.encode(), _DELIVERIES))
            await reader.flush()

    async def unsubscribe(self) -> None:
        for reader, queue in zip(self._readers, self.queues, strict=True):
            reader.write(b"UNSUB %b\r\n" % _DELIVERIES)
            while (await reader.call(f"CONSUMER.INFO.{queue}.reader")).get("push_bound"):
                await asyncio.sleep(0.01)

    def script(self, publisher: int, plan: Plan) -> Script:
        link, subjects, size = self._publishers[publisher], [q.encode() for q in self.queues], self.flow.size
        script: Script = []
        for confirm, (queue, number, name) in enumerate(plan, link.published + 1):
            script += (
                b"PUB %b c%b.%d %d\r\n%b" % (subjects[queue], link.inbox, confirm, size, name),
                self._ends[number % len(self._ends)],
            )
        return script

    async def publish(self, publisher: int, script: Script) -> None:
        await self._publishers[publisher].publish(script, self.flow.window, self.flow.rate)
