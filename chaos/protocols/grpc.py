"""gRPC through the Python client, which fails over to the other nodes and sends again by itself."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

from chaos.protocols import PROTOCOLS, Access, Dialler, Incoming, Outgoing
from leveret.client import AsyncClient, BrokerError, Code, Consumer, Message


class Grpc:
    _consumer: Consumer

    def __init__(self, client: AsyncClient) -> None:
        self._client = client

    def publish(self, messages: Sequence[Outgoing]) -> list[asyncio.Task[None]]:
        async def send() -> None:
            await (await self._client.send(*map(_message, messages)))

        return [asyncio.create_task(send())] * len(messages)  # Tasks start in the order that they are made.

    async def subscribe(self, queue: str, prefetch: int) -> None:
        self._consumer = await self._client.consume(queue, prefetch=prefetch).start()

    async def listen(self, exchange: str, key: str) -> None:
        self._consumer = await self._client.subscribe(exchange, key).start()

    async def receive(self) -> list[Incoming]:
        return [
            Incoming(each.body, each.headers, each.redelivered, each)
            for each in await self._consumer.receive()
        ]

    async def settle(self, acks: Sequence[Incoming], requeues: Sequence[Incoming]) -> bool:
        self._consumer.requeue(*(each.handle for each in requeues))
        self._consumer.ack(*(each.handle for each in acks))
        await self._consumer.flush()
        return True

    async def transact(self, messages: Sequence[Outgoing], acks: Sequence[Incoming], commit: bool) -> None:
        """gRPC has no rollback, but a transaction whose last message reaches no queue must fail whole."""
        doomed = [] if commit else [Message("no such queue", b"")]
        try:
            await self._client.transact([*map(_message, messages), *doomed], [each.handle for each in acks])
        except BrokerError as error:
            if commit or error.code is not Code.UNROUTABLE:
                raise


def _message(message: Outgoing) -> Message:
    return Message(message.key, message.body, message.exchange, message.headers)


def url(access: Access, nodes: Sequence[int]) -> str:
    addresses = ",".join(f"127.0.0.1:{access.ports[node]['grpc']}" for node in nodes)
    return f"grpc://{access.user}:{access.password}@{addresses}"


@contextlib.asynccontextmanager
async def connect(access: Access, node: int) -> AsyncIterator[Grpc]:
    client = AsyncClient(url(access, sorted(access.ports, key=lambda other: (other < node, other))))
    try:
        yield Grpc(client)
    finally:
        await client.close(flush=False)


PROTOCOLS.add("grpc", Dialler(connect))
