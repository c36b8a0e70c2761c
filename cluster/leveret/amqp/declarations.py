"""The exchange and queue methods of one channel."""

from leveret.amqp.errors import read_table
from leveret.amqp.replies import Replies
from leveret.broker.topology import Topology
from leveret.wire.amqp.frames import AmqpError, Reply


class Declarations:
    def __init__(self, topology: Topology, replies: Replies) -> None:
        self._topology = topology
        self._send = replies.send
        self._last_queue = ""

    def queue_named(self, name: str) -> str:
        """An empty name means the queue that this channel declared last."""
        if not name and not self._last_queue:
            raise AmqpError(Reply.NOT_FOUND, "no queue is named, and none was declared on this channel")
        return name or self._last_queue

    async def exchange_declare(
        self, name: str, kind: str, no_wait: bool, arguments: bytes, **flags: bool
    ) -> None:
        await self._topology.declare_exchange(name, kind, arguments=read_table(arguments), **flags)
        self._send("exchange.declare-ok", no_wait)

    async def exchange_delete(self, name: str, if_unused: bool, no_wait: bool) -> None:
        await self._topology.delete_exchange(name, if_unused=if_unused)
        self._send("exchange.delete-ok", no_wait)

    async def exchange_bind(
        self, destination: str, source: str, key: str, no_wait: bool, arguments: bytes
    ) -> None:
        await self._topology.bind(source, destination, key, read_table(arguments), to_exchange=True)
        self._send("exchange.bind-ok", no_wait)

    async def exchange_unbind(
        self, destination: str, source: str, key: str, no_wait: bool, arguments: bytes
    ) -> None:
        await self._topology.unbind(source, destination, key, read_table(arguments), to_exchange=True)
        self._send("exchange.unbind-ok", no_wait)

    async def queue_declare(self, queue: str, no_wait: bool, arguments: bytes, **flags: bool) -> None:
        found = await self._topology.declare_queue(queue, arguments=read_table(arguments), **flags)
        self._last_queue = found.name
        self._send(
            "queue.declare-ok", no_wait, queue=found.name, messages=found.messages, consumers=found.consumers
        )

    async def queue_bind(self, queue: str, exchange: str, key: str, no_wait: bool, arguments: bytes) -> None:
        await self._topology.bind(exchange, *self._destination_and_key(queue, key), read_table(arguments))
        self._send("queue.bind-ok", no_wait)

    async def queue_unbind(self, queue: str, exchange: str, key: str, arguments: bytes) -> None:
        await self._topology.unbind(exchange, *self._destination_and_key(queue, key), read_table(arguments))
        self._send("queue.unbind-ok")

    def _destination_and_key(self, queue: str, key: str) -> tuple[str, str]:
        return self.queue_named(queue), key if queue or key else self._last_queue

    async def queue_purge(self, queue: str, no_wait: bool) -> None:
        count = await self._topology.purge_queue(self.queue_named(queue), keeps_scheduled=True)
        self._send("queue.purge-ok", no_wait, messages=count)

    async def queue_delete(self, queue: str, no_wait: bool, **conditions: bool) -> None:
        count = await self._topology.delete_queue(self.queue_named(queue), **conditions)
        self._send("queue.delete-ok", no_wait, messages=count or 0)
