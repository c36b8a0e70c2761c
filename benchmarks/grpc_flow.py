"""A flow over gRPC, with Leveret's Python client."""

import asyncio
import time

from benchmarks.flow import Flow, Plan, Traffic
from benchmarks.ledger import Ledger
from benchmarks.stage import Stage
from benchmarks.topology import declare_flow
from leveret.client import AsyncClient, Confirm, Consumer, Message
from leveret.server.local import HOST


def url(stage: Stage, node: int) -> str:
    return f"grpc://guest:guest@{HOST}:{stage.port('grpc', node)}"


class GrpcTraffic(Traffic):
    """Sends `batch` messages in each call and each request, and takes deliveries as lists."""

    def __init__(self, flow: Flow, stage: Stage, batch: int = 1000) -> None:
        super().__init__(flow, stage)
        self._batch = batch

    async def open(self) -> None:
        await declare_flow(self)
        enter = self.stage.closing.enter_async_context
        self._client = await enter(
            AsyncClient(url(self.stage, 0), batch=self._batch, window=self.flow.window)
        )
        self._receiver = await enter(AsyncClient(url(self.stage, 1)))

    async def subscribe(self) -> None:
        for queue, ledger in zip(self.queues, self.ledgers, strict=True):
            consumer = self._receiver.consume(queue, prefetch=self.flow.prefetch)
            await consumer.start()
            self.stage.tidying.push_async_callback(consumer.close)
            self.stage.spawn(self._consume(consumer, ledger))

    async def _consume(self, consumer: Consumer, ledger: Ledger) -> None:
        while deliveries := await consumer.receive():
            ledger.add([delivery.body for delivery in deliveries])
            consumer.ack(*deliveries)

    def script(self, publisher: int, plan: Plan) -> list[tuple[str, bytes, bytes]]:
        return [(self.key(queue, number), name, self.bodies.filler(number)) for queue, number, name in plan]

    async def publish(self, publisher: int, script: list[tuple[str, bytes, bytes]]) -> None:
        sent: asyncio.Queue[tuple[Confirm, float]] = asyncio.Queue()
        starts, exchange = range(0, len(script), self._batch), self.exchange

        async def send() -> None:
            for at in starts:
                await self._client.outbox()  # Waits for room, which is no part of a message's latency.
                now, part = time.perf_counter(), script[at : at + self._batch]
                messages = [Message(key, name + filler, exchange) for key, name, filler in part]
                sent.put_nowait((await self._client.send(*messages), now))

        async def time_confirms() -> None:
            for _ in starts:
                confirm, began = await sent.get()
                await confirm
                self.stage.waits.append(time.perf_counter() - began)

        await asyncio.gather(send(), time_confirms())


class PlainGrpcTraffic(GrpcTraffic):
    """As most programs are written: a call for each message, and the batching left to the client."""

    async def _consume(self, consumer: Consumer, ledger: Ledger) -> None:
        async for delivery in consumer:
            ledger.add([delivery.body])
            consumer.ack(delivery)

    async def publish(self, publisher: int, script: list[tuple[str, bytes, bytes]]) -> None:
        for key, name, filler in script:
            await self._client.send(Message(key, name + filler))
        await self._client.flush()
