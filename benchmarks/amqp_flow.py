"""A flow over raw AMQP. Publisher n is on node n, and the consumers of queue n start at the next node."""

import asyncio
from collections import Counter
from functools import partial

from benchmarks.amqp_wire import PERSISTENT, Probe, Wire, content, envelope, settlements
from benchmarks.flow import Plan, Traffic
from benchmarks.ledger import LABEL, Ledger
from benchmarks.link import Script
from benchmarks.topology import dead_letter_queue, declare_flow
from leveret.model.fields import typed_table
from leveret.model.properties import Properties, encode_properties

_FRAME_START = 7


class AmqpTraffic(Traffic):
    async def open(self) -> None:
        flow, stage = self.flow, self.stage
        await declare_flow(self)
        framed = [content(bytes(LABEL) + filler) for filler in self.bodies.fillers]
        self._before_label = framed[0][:_FRAME_START]
        self._ends = [each[_FRAME_START + LABEL :] for each in framed]
        self._requeued: Counter[bytes] = Counter()
        self._publishers = [await Wire.open(stage, n, confirms=True) for n in range(flow.publishers)]
        self._readers: list[tuple[Wire, list[str]]] = []
        for n, ledger in enumerate(self.ledgers):
            for k in range(flow.consumers):
                await self._add_reader(n + k + 1, self.queues[n :: len(self.ledgers)], ledger)
        if flow.settle == "dead-letter":
            wire = self._readers[0][0]
            wire.on_bodies = lambda tags, _: wire.write(settlements("basic.reject", tags))
            await self._add_reader(2, [dead_letter_queue(stage)], self.ledgers[0])

    async def _add_reader(self, node: int, queues: list[str], ledger: Ledger) -> None:
        if self.flow.arguments.get("x-queue-type") == "stream":
            probe = await Probe.open(self.stage, node)
            for queue in queues:
                await probe.wait_for_stream(queue)
            await probe.close()
        wire = await Wire.open(self.stage, node)
        wire.on_bodies = partial(self._take, wire, ledger)
        await wire.call("basic.qos", count=self.flow.prefetch)
        self._readers.append((wire, queues))
        self.stage.tidying.callback(wire.abort)

    async def subscribe(self) -> None:
        async def consume(wire: Wire, queues: list[str]) -> None:
            for queue in queues:
                await wire.call("basic.consume", queue=queue, consumer=queue)

        await asyncio.gather(*(consume(*reader) for reader in self._readers))

    async def unsubscribe(self) -> None:
        for wire, queues in self._readers:
            for queue in queues:
                await wire.call("basic.cancel", consumer=queue)

    def _take(self, wire: Wire, ledger: Ledger, tags: range, bodies: list[bytes]) -> None:
        acked, requeued = tags, []
        if self.flow.requeues:
            deliveries, acked, bodies = zip(tags, bodies, strict=True), [], []
            for tag, body in deliveries:
                self._requeued[name := body[:LABEL]] += 1
                if self._requeued[name] <= self.flow.requeues:
                    requeued.append(tag)
                else:
                    acked.append(tag)
                    bodies.append(body)
        elif self.flow.settle == "reversed":
            acked = [*tags[1::2], *tags[::2]][::-1]
        ledger.add(bodies)
        wire.write(settlements("basic.ack", acked) + settlements("basic.reject", requeued, requeue=True))

    def _properties(self, number: int) -> bytes:
        if self.flow.properties is None:
            return PERSISTENT
        values = self.flow.properties(number)
        headers = typed_table(values.pop("headers")) if "headers" in values else None
        return encode_properties(Properties(delivery_mode=2, headers=headers, **values))

    def script(self, publisher: int, plan: Plan) -> Script:
        script: Script = []
        starts: dict[int, bytes] = {}
        varied = self.exchange or self.flow.properties
        for queue, number, name in plan:
            if varied or queue not in starts:
                start = envelope(
                    self.exchange, self.key(queue, number), self._properties(number), self.flow.size
                )
                starts[queue] = start + self._before_label
            script += (starts[queue] + name, self._ends[number % len(self._ends)])
        return script

    async def publish(self, publisher: int, script: Script) -> None:
        await self._publishers[publisher].publish(script, self.flow.window, self.flow.rate)
