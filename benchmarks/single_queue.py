"""One queue for a row that times only one side of it. Raw AMQP does the other side, off the clock."""

from typing import Self

from benchmarks.amqp_wire import Wire, publications, settlements
from benchmarks.ledger import Bodies, Ledger
from benchmarks.stage import Stage
from benchmarks.topology import Topology


class SingleQueue:
    def __init__(self, name: str, wire: Wire, ordered: bool) -> None:
        self.name = name
        self.ledger = Ledger(ordered)
        self._bodies = Bodies(1024)
        self._wire = wire

    @classmethod
    async def declare(cls, stage: Stage, ordered: bool = True) -> Self:
        await (await Topology.open(stage)).declare([stage.name])
        return cls(stage.name, await Wire.open(stage, 0, confirms=True), ordered)

    def bodies(self, count: int) -> list[bytes]:
        """The ledger expects them from now on."""
        return self._bodies.expected_by(self.ledger, count)

    async def fill(self, count: int) -> None:
        await self._wire.publish(publications(self.name, self.bodies(count)), 1000)

    async def drain(self) -> None:
        self._wire.on_bodies = self._take
        await self._wire.call("basic.consume", queue=self.name, consumer="drain")
        await self.ledger.complete()
        await self._wire.call("basic.cancel", consumer="drain")

    def _take(self, tags: range, bodies: list[bytes]) -> None:
        self.ledger.add(bodies)
        self._wire.write(settlements("basic.ack", tags))
