"""Makes and deletes a row's durable quorum queues, over AMQP whatever the row's own protocol is."""

import asyncio
from typing import Any, Self

from benchmarks.amqp_wire import Wire
from benchmarks.flow import Traffic
from benchmarks.stage import Stage
from leveret.model.fields import encode_table, typed_table


class Topology:
    def __init__(self, wires: list[Wire]) -> None:
        self._wires = wires
        self._queues: list[str] = []

    @classmethod
    async def open(cls, stage: Stage, connections: int = 1) -> Self:
        """Queue n is declared on node n, going round. RabbitMQ puts its leader there."""
        topology = cls([await Wire.open(stage, node) for node in range(connections)])
        stage.tidying.push_async_callback(topology.call, "exchange.delete", [{"name": stage.name}])
        stage.tidying.push_async_callback(topology.delete_queues)
        return topology

    async def call(self, method: str, calls: list[dict[str, Any]]) -> None:
        async def share(index: int, wire: Wire) -> None:
            for fields in calls[index :: len(self._wires)]:
                await wire.call(method, **fields)

        await asyncio.gather(*(share(*each) for each in enumerate(self._wires)))

    async def declare(self, queues: list[str], arguments: dict[str, Any] | None = None) -> None:
        table = encode_table(typed_table({"x-queue-type": "quorum"} | (arguments or {})))
        self._queues += queues
        await self.call("queue.declare", [{"queue": q, "durable": True, "arguments": table} for q in queues])

    async def delete_queues(self) -> None:
        queues, self._queues = self._queues, []
        await self.call("queue.delete", [{"queue": queue} for queue in queues])


def dead_letter_queue(stage: Stage) -> str:
    return f"{stage.name}-dead"


async def declare_flow(traffic: Traffic) -> None:
    flow, stage, exchange = traffic.flow, traffic.stage, traffic.exchange
    connections, arguments = min(30, flow.queues + flow.idle_bindings), flow.arguments
    topology = await Topology.open(stage, connections)
    if flow.settle == "dead-letter":
        await topology.declare([dead_letter_queue(stage)])
        arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead_letter_queue(stage)}
    await topology.declare(traffic.queues, arguments)
    if exchange:
        # On every connection, because RabbitMQ's other nodes hear of it a moment later.
        declared = {"name": exchange, "kind": flow.routing, "durable": True}
        await topology.call("exchange.declare", [declared] * connections)
        weighted = flow.routing == "x-consistent-hash"
        keys = [(queue, "10" if weighted else f"to.{n}.#") for n, queue in enumerate(traffic.queues)]
        keys += [(traffic.queues[0], f"*.idle{n}.#") for n in range(flow.idle_bindings)]
        await topology.call("queue.bind", [{"queue": q, "exchange": exchange, "key": key} for q, key in keys])
