"""STOMP has no declare: a queue is made when a frame first names it."""

from leveret.broker.topology import Topology
from leveret.model.errors import BrokerError, Code
from leveret.wire.stomp.destinations import Declaration

_REMEMBERED = 4096


class Queues:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._declared: dict[str, Declaration] = {}

    def has(self, name: str, wanted: Declaration) -> bool:
        """Whether the queue is there as wanted, as far as this node knows."""
        return self._topology.knows_queue(name) and (
            not wanted.explicit or self._declared.get(name) == wanted
        )

    async def ensure(self, name: str, wanted: Declaration) -> None:
        if self.has(name, wanted):
            return
        try:
            await self.declare(name, wanted)
        except BrokerError as error:
            # This node may only now have learnt of the queue, which then serves as it is.
            if error.code not in (Code.CONFLICT, Code.FORBIDDEN) or wanted.explicit:
                raise
            if not await self._topology.queues([name]):
                raise
        if len(self._declared) >= _REMEMBERED:
            self._declared.clear()
        self._declared[name] = wanted

    async def declare(self, name: str, wanted: Declaration) -> str:
        declared = await self._topology.declare_queue(
            name,
            durable=wanted.durable,
            exclusive=wanted.exclusive,
            auto_delete=wanted.auto_delete,
            arguments=dict(wanted.arguments),
        )
        return declared.name
