"""A consume stream: one consumer in a session of its own."""

import asyncio
from collections import deque
from typing import Any

from leveret.broker.connection import Connection
from leveret.broker.deliveries import Deliveries
from leveret.model.errors import BrokerError, Code
from leveret.model.spelling import CONSUMER_KEYS, check_spelling
from leveret.rpc import topology
from leveret.rpc.deliveries import RESPONSE_BYTES, read_settlement, write_deliveries
from leveret.rpc.errors import parse_small
from leveret.rpc.incoming import Incoming
from leveret.rpc.streams import Stream
from leveret.v1 import opaque
from leveret.v1.messaging_pb2 import ConsumeRequest, Subscription
from leveret.v1.values import read_table

DEFAULT_PREFETCH = 100
_TAG = "grpc"


class ConsumeStream(Stream):
    def __init__(self, connection: Connection, call: Incoming) -> None:
        super().__init__(connection, call)
        self._requests: deque[bytes] = deque()
        self._session = connection.open_session(self, checks_tags=False)
        self._subscription = Subscription()
        self._full: deque[Any] = deque()  # Responses that wait for the client.
        self._response: Any = None  # The one that is being filled.
        self._size = 0
        self._submitted = self._settled = 0
        self._cancelled = False
        self._wake_reader = asyncio.Event()

    async def _read_requests(self) -> None:
        request = await self._read()
        if request is None or request.subscribe.WhichOneof("source") is None:
            raise BrokerError(
                Code.INVALID, "the first request must subscribe, to a `queue` or with `declare`"
            )
        await self._subscribe(request.subscribe)
        while request is not None:
            await self._handle(request)
            request = await self._read()
            if request is not None and request.HasField("subscribe"):
                raise BrokerError(Code.INVALID, "a stream can subscribe only once")
        while self._settled < self._submitted or (self._subscription.auto_ack and not self._cancelled):
            self._wake_reader.clear()
            await self._wake_reader.wait()
        await self._connection.close()

    async def _read(self) -> ConsumeRequest | None:
        if not self._requests:
            self._requests += await self._call.read()
        return parse_small(ConsumeRequest.FromString, self._requests.popleft()) if self._requests else None

    async def _subscribe(self, subscription: Subscription) -> None:
        self._subscription, connection, queue = subscription, self._connection, subscription.queue
        check_spelling(subscription.arguments, CONSUMER_KEYS)
        if subscription.HasField("declare"):
            queue = await topology.declare(connection, subscription.declare)
        if subscription.bindings:  # A refused subscriber must not leave a queue that fills unread.
            connection.contents.check_read(queue)
        for binding in subscription.bindings:
            binding.queue = queue
            await topology.bind(connection, binding)
        await self._session.consume(
            queue,
            _TAG,
            prefetch=0 if subscription.auto_ack else subscription.prefetch or DEFAULT_PREFETCH,
            auto_ack=subscription.auto_ack,
            exclusive=subscription.exclusive,
            arguments=read_table(subscription.arguments),
            limit=min(subscription.limit, 1 << 62) or None,
        )
        subscribed = self._open().subscribed
        subscribed.queue, subscribed.session = queue, self._session.id

    async def _handle(self, request: ConsumeRequest) -> None:
        if request.cancel and not self._cancelled:
            await self._session.cancel(_TAG)
            self._end_deliveries()
        for settlement in request.settlements:
            await self._connection.relief()
            self._session.settle_ranges(*read_settlement(settlement), self._committed)
            self._submitted += 1

    def _committed(self, stale: int | BrokerError) -> None:
        if isinstance(stale, BrokerError):
            self._fail(stale)
            return
        response = self._open()
        self._settled = response.settled = self._settled + 1
        if stale:
            response.stale = min(response.stale + stale, 1 << 63)
        self._wake_reader.set()

    def deliver(self, deliveries: Deliveries) -> None:
        written, count = 0, len(deliveries.messages)
        while True:
            written, self._size = write_deliveries(
                deliveries, written, self._open(), self._size, RESPONSE_BYTES
            )
            if written == count:
                break
            self._full.append(self._take_open())
            self._session.pause()
        if 0 < self._subscription.limit < deliveries.first_tag + count:
            self._end_deliveries()

    def cancelled(self, consumer: str, reason: str) -> None:
        if consumer:  # A timeout after the client's own `cancel` is reported in `stale`.
            self._fail(BrokerError(Code.NOT_FOUND, f"the consumer was cancelled: {reason}"))

    def _end_deliveries(self) -> None:
        self._cancelled = self._open().cancelled = True
        self._wake_reader.set()

    def _open(self) -> Any:
        if self._response is None:
            self._response = opaque.ConsumeResponse()
            self._wake_writer.set()
        return self._response

    def _take_open(self) -> Any:
        response, self._response, self._size = self._response, None, 0
        return response

    def _next_response(self) -> Any:
        if not self._full:
            return self._take_open()
        if len(self._full) == 1 and not self._connection.error:
            self._session.resume()
        return self._full.popleft()
