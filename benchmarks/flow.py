"""Publishers with confirms and consumers with acks: the same work, whatever the protocol and the broker."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from benchmarks.ledger import Bodies, Ledger, label
from benchmarks.stage import Load, Stage, Step

_READERS = 100  # Beyond this many, queues share their consumers' connections.

Plan = list[tuple[int, int, bytes]]  # For each message of one publisher: its queue, number and label.


@dataclass(frozen=True)
class Flow:
    size: int = 1024
    queues: int = 1
    publishers: int = 1  # Each sends to every queue in turn, unless there are as many as queues.
    consumers: int = 1  # Of each queue.
    window: int = 1000
    prefetch: int = 1000
    rate: int | None = None
    routing: Literal["default", "topic", "fanout", "x-consistent-hash"] = "default"
    keys: int = 1 << 40  # How many routing keys an exchange sees.
    idle_bindings: int = 0
    arguments: dict[str, Any] = field(default_factory=dict)
    properties: Callable[[int], dict[str, Any]] | None = None
    ordered: bool = True
    settle: Literal["ack", "reversed", "dead-letter"] = "ack"
    requeues: int = 0  # Of each message, before its ack.
    phase: Literal["flow", "fill", "drain"] = "flow"


class Traffic:
    """A flow on one broker. A subclass speaks the protocol."""

    def __init__(self, flow: Flow, stage: Stage) -> None:
        self.flow, self.stage = flow, stage
        self.bodies = Bodies(flow.size)
        self.queues = [f"{stage.name}-{number}" for number in range(flow.queues)]
        self.exchange = "" if flow.routing == "default" else stage.name
        ordered = flow.ordered and flow.consumers == 1 and not flow.requeues and flow.settle != "dead-letter"
        readers = flow.queues if flow.routing == "fanout" else min(flow.queues, _READERS)
        # Queue n is checked by ledger n % len(ledgers).
        self.ledgers = [Ledger(ordered) for _ in range(readers)]

    @classmethod
    def load(cls, flow: Flow, **options: Any) -> Load:
        async def prepare(stage: Stage) -> Step:
            traffic = cls(flow, stage, **options)
            await traffic.open()
            if flow.phase == "flow":
                await traffic.subscribe()
            return traffic.run

        return prepare

    async def open(self) -> None:
        raise NotImplementedError

    async def subscribe(self) -> None:
        raise NotImplementedError

    async def unsubscribe(self) -> None:
        raise NotImplementedError

    def script(self, publisher: int, plan: Plan) -> Any:
        """What can be made before the clock starts."""
        return plan

    async def publish(self, publisher: int, script: Any) -> None:
        raise NotImplementedError

    def key(self, queue: int, number: int) -> str:
        return f"to.{queue}.{number % self.flow.keys}" if self.exchange else self.queues[queue]

    def _plan(self, publisher: int, count: int) -> Plan:
        flow, filler, ledgers = self.flow, self.bodies.filler, self.ledgers
        numbers = self.bodies.numbers(count)
        if flow.routing == "fanout":
            plan = [(0, number, label(publisher, number)) for number in numbers]
            for ledger in ledgers:
                ledger.due |= {name: filler(number) for _, number, name in plan}
            return plan
        plan = []
        for number in numbers:
            queue = publisher if flow.publishers == flow.queues else number % flow.queues
            name = label(publisher * flow.queues + queue, number)
            ledgers[queue % len(ledgers)].due[name] = filler(number)
            plan.append((queue, number, name))
        return plan

    async def run(self, count: int) -> None:
        """`count` is of deliveries."""
        flow = self.flow
        each_round = flow.publishers * (flow.queues if flow.routing == "fanout" else 1) * (1 + flow.requeues)
        each = max(1, count // each_round)
        scripts = [self.script(n, self._plan(n, each)) for n in range(flow.publishers)]

        async def fill() -> None:
            await asyncio.gather(*(self.publish(n, script) for n, script in enumerate(scripts)))

        async def drain() -> None:
            if flow.phase != "flow":
                await self.subscribe()
            for ledger in self.ledgers:
                await ledger.complete()

        if flow.phase == "drain":
            await fill()
        with self.stage.timing(each * each_round):
            if flow.phase != "drain":
                await fill()
            if flow.phase != "fill":
                await drain()
        if flow.phase == "fill":
            await drain()
        if flow.phase != "flow":
            await self.unsubscribe()
