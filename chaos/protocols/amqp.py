"""AMQP 0-9-1 through pika. A connection stays with its node, and nothing is ever sent twice."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

import pika
from pika.adapters.asyncio_connection import AsyncioConnection

from chaos.protocols import PROTOCOLS, Access, Dialler, Incoming, Outgoing


class Amqp:
    """Has one channel for confirms, and another for deliveries and transactions."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: set[asyncio.Future[Any]] = set()
        self._failure: Exception | None = None
        self._unconfirmed: dict[int, asyncio.Future[Any]] = {}
        self._published = 0
        self._arrived: list[Incoming] = []
        self._arrival: asyncio.Future[Any] | None = None
        self._transactional = False
        self._confirms_acks = random.random() < 0.5  # Only a transaction's commit confirms an ack.
        self._connection: Any = None

    async def open(self, access: Access, node: int) -> None:
        login = pika.PlainCredentials(access.user, access.password)
        address = pika.ConnectionParameters("127.0.0.1", access.ports[node]["amqp"], credentials=login)

        def connect(callback: Callable[..., None]) -> None:
            self._connection = AsyncioConnection(address, callback, self._fail, self._fail, self._loop)

        await self._call(connect)
        self._confirming, self._channel = await self._open_channel(), await self._open_channel()
        self._channel.add_on_cancel_callback(lambda frame: self._fail(None, frame))
        await self._call(self._confirming.confirm_delivery, self._answered)

    def close(self) -> None:
        if self._connection and not (self._connection.is_closing or self._connection.is_closed):
            self._connection.close()

    def publish(self, messages: Sequence[Outgoing]) -> list[asyncio.Future[Any]]:
        confirms = []
        for message in messages:
            _send(self._confirming, message)
            self._published += 1
            confirms.append(self._unconfirmed.setdefault(self._published, self._future()))
        return confirms

    async def subscribe(self, queue: str, prefetch: int) -> None:
        await self._call(self._channel.basic_qos, prefetch_count=prefetch)
        await self._call(self._channel.basic_consume, queue, self._delivered)

    async def listen(self, exchange: str, key: str) -> None:
        queue = (await self._call(self._channel.queue_declare, "", exclusive=True)).method.queue
        await self._call(self._channel.queue_bind, queue, exchange, key)
        await self.subscribe(queue, prefetch=100)

    async def receive(self) -> list[Incoming]:
        if not self._arrived:
            self._arrival = self._future()
            await self._arrival
        arrived, self._arrived = self._arrived, []
        return arrived

    async def settle(self, acks: Sequence[Incoming], requeues: Sequence[Incoming]) -> bool:
        if self._confirms_acks:
            await self._begin()
        for delivery in requeues:
            self._channel.basic_nack(delivery.handle, requeue=True)
        for delivery in acks:
            self._channel.basic_ack(delivery.handle)
        if self._transactional:
            await self._call(self._channel.tx_commit)
        return self._transactional

    async def transact(self, messages: Sequence[Outgoing], acks: Sequence[Incoming], commit: bool) -> None:
        await self._begin()
        for message in messages:
            _send(self._channel, message)
        for delivery in acks:
            self._channel.basic_ack(delivery.handle)
        await self._call(self._channel.tx_commit if commit else self._channel.tx_rollback)

    async def _begin(self) -> None:
        if not self._transactional:
            await self._call(self._channel.tx_select)
            self._transactional = True

    async def _open_channel(self) -> Any:
        channel = await self._call(lambda callback: self._connection.channel(on_open_callback=callback))
        channel.add_on_close_callback(self._fail)
        return channel

    def _future(self) -> asyncio.Future[Any]:
        if self._failure:
            raise self._failure
        future = self._loop.create_future()
        self._waiting.add(future)
        future.add_done_callback(self._waiting.discard)
        return future

    async def _call(self, method: Callable[..., object], *arguments: Any, **options: Any) -> Any:
        reply = self._future()
        method(*arguments, **options, callback=lambda result: _finish(reply, result))
        return await reply

    def _answered(self, frame: Any) -> None:
        answer = frame.method
        last = answer.delivery_tag
        outcome = None if isinstance(answer, pika.spec.Basic.Ack) else ConnectionError("basic.nack")
        for tag in [tag for tag in self._unconfirmed if tag <= last] if answer.multiple else [last]:
            _finish(self._unconfirmed.pop(tag), outcome)

    def _delivered(self, _channel: Any, method: Any, properties: Any, body: bytes) -> None:
        self._arrived.append(
            Incoming(body, properties.headers or {}, method.redelivered, method.delivery_tag)
        )
        if self._arrival:
            _finish(self._arrival, None)

    def _fail(self, _source: Any, reason: object) -> None:
        self._failure = self._failure or ConnectionError(repr(reason))
        for future in self._waiting:
            _finish(future, self._failure)


def _send(channel: Any, message: Outgoing) -> None:
    properties = pika.BasicProperties(delivery_mode=2, headers=dict(message.headers))
    channel.basic_publish(message.exchange, message.key, message.body, properties)


def _finish(future: asyncio.Future[Any], outcome: Any) -> None:
    if not future.done():
        (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)


@contextlib.asynccontextmanager
async def connect(access: Access, node: int) -> AsyncIterator[Amqp]:
    with contextlib.closing(Amqp()) as connection:
        await connection.open(access, node)
        yield connection


PROTOCOLS.add("amqp", Dialler(connect))
