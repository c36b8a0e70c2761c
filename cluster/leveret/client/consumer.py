"""A subscription to a queue, which moves to another node when its own fails."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from leveret.calls.dialling import DialledCall
from leveret.calls.status import StatusError
from leveret.client.messages import Delivery, read_deliveries
from leveret.client.nodes import ATTEMPT, Attempts, Nodes, stop, wrap_unexpected_error
from leveret.client.wakeup import Wakeup
from leveret.model.errors import BrokerError, Code
from leveret.v1 import opaque
from leveret.v1.messaging_pb2 import ConsumeRequest, Settlement, Subscription

log = logging.getLogger(__name__)

BUFFER_BYTES = 32 << 20  # With auto_ack, where no prefetch bounds what is waiting.
BUFFER_MESSAGES = 10_000


def _take_all(buffer: deque[Delivery]) -> list[Delivery]:
    taken = []
    with suppress(IndexError):  # One at a time, because another thread may be taking them too.
        while True:
            taken.append(buffer.popleft())
    return taken


class Settlements:
    """The settlements of one session that are not committed yet. Any thread may add to them."""

    def __init__(self) -> None:
        self.session = 0
        self.made = 0  # Settlement messages, through the life of the consumer.
        self.ended = 0  # Of those, how many are committed or lost.
        self.lost = False
        self.added = Wakeup()
        self.unsent: list[tuple[Settlement.Outcome.ValueType, list[int]]] = []
        self._before_session = 0
        self._lock = threading.Lock()

    def add(self, outcome: Settlement.Outcome.ValueType, deliveries: Sequence[Delivery]) -> None:
        with self._lock:
            session = self.session
            tags = [delivery.tag for delivery in deliveries if delivery.session == session]
            if len(tags) < len(deliveries):
                self.lost = True
            if self.unsent and self.unsent[-1][0] == outcome:
                self.unsent[-1][1].extend(tags)
            elif tags:
                self.unsent.append((outcome, tags))
                self.made += 1
                self.added.notify()

    def take(self, request: ConsumeRequest) -> None:
        with self._lock:
            unsent, self.unsent = self.unsent, []
        for outcome, tags in unsent:
            settlement = request.settlements.add(outcome=outcome)
            if tags == list(range(tags[0], tags[0] + len(tags))):
                settlement.ranges.add(first=tags[0], last=tags[-1])
            else:
                settlement.tags.extend(tags)

    def committed(self, count: int, stale: int) -> None:
        if stale:
            self.lost = True
        self.ended = self._before_session + count

    def change_session(self, session: int) -> None:
        with self._lock:
            self.lost |= self.ended < self.made
            self.session, self.unsent = session, []
            self.ended = self._before_session = self.made


class Consumer:
    """Use it with `async with`, and iterate over it. Deliveries left unsettled return to the queue."""

    def __init__(self, nodes: Nodes, subscription: Subscription) -> None:
        self.queue = subscription.queue or subscription.declare.name
        self.buffer: deque[Delivery] = deque()
        self._nodes = nodes
        self._subscription = subscription
        self._auto_ack = subscription.auto_ack
        self._received = 0
        self._buffered_bytes = 0
        self._cancelling = self._cancelled = self._closing = False
        self._error: BrokerError | None = None
        self._task: asyncio.Task[None] | None = None
        self._settlements = Settlements()
        self._changed = Wakeup()

    @property
    def is_finished(self) -> bool:
        """Whether iteration has ended, which tells an empty `receive` at the end from a timeout."""
        return self._cancelled and not self.buffer and not self._error

    async def start(self) -> Self:
        """Returns once the consumer is in place, with its queue and bindings."""
        self._nodes.check_loop()
        if self._task is None:
            self._task = asyncio.create_task(self._run())
            self._task.add_done_callback(self._finish_consuming)
        try:
            await self._changed.until(lambda: self._settlements.session or self._error or self._cancelled)
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        if self._error:
            raise self._error
        return self

    __aenter__ = start

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Delivery:
        if not self.buffer and not await self.wait():
            raise StopAsyncIteration
        if self._auto_ack:
            self._changed.notify()
        return self.buffer.popleft()

    async def receive(self, timeout: float | None = None) -> list[Delivery]:
        """All that has arrived, after waiting for one. Empty after `timeout` seconds, or at the end."""
        if not self.buffer:
            await self.wait(timeout)
        deliveries = _take_all(self.buffer)
        self._changed.notify()
        return deliveries

    async def wait(self, timeout: float | None = None) -> bool:
        """Waits until `buffer` holds a delivery or none will come, and says which."""
        if self._task is None:
            await self.start()
        self._changed.notify()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._changed.until(lambda: self.buffer or self._cancelled or self._error)
        if self._error and not self.buffer:
            raise self._error
        return bool(self.buffer)

    def ack(self, *deliveries: Delivery) -> None:
        """Done with these. It is sent at once; `flush` waits until it is committed."""
        self._settle(Settlement.OUTCOME_ACK, deliveries)

    def requeue(self, *deliveries: Delivery) -> None:
        """Return these to their places in the queue."""
        self._settle(Settlement.OUTCOME_REQUEUE, deliveries)

    def reject(self, *deliveries: Delivery) -> None:
        """Dead-letter these, or discard them if the queue has no dead-letter exchange."""
        self._settle(Settlement.OUTCOME_REJECT, deliveries)

    def release(self, *deliveries: Delivery) -> None:
        """Requeue these unprocessed deliveries, without counting towards the delivery limit."""
        self._settle(Settlement.OUTCOME_RELEASE, deliveries)

    def _settle(self, outcome: Settlement.Outcome.ValueType, deliveries: Sequence[Delivery]) -> None:
        if self._auto_ack:
            raise BrokerError(Code.INVALID, "with auto_ack, deliveries are settled already")
        self._settlements.add(outcome, deliveries)

    async def flush(self) -> None:
        """Waits until the settlements so far are committed.

        Raises with Code.STALE if one since the last flush may have been lost with its node, or came too late.
        """
        settlements, made = self._settlements, self._settlements.made
        try:
            async with asyncio.timeout(self._nodes.timeout):
                await self._changed.until(lambda: settlements.ended >= made)
        except TimeoutError:
            text = f"the settlements were not committed within timeout ({self._nodes.timeout:g} s)"
            raise BrokerError(Code.UNAVAILABLE, text) from None
        if settlements.lost:
            settlements.lost = False
            raise BrokerError(Code.STALE, "some settled messages may come again: they were no longer held")

    async def cancel(self) -> None:
        """Asks for no more. Iteration ends after the deliveries that are on their way."""
        self._cancelling = True
        self._settlements.added.notify()

    async def close(self) -> None:
        """Commits the settlements made so far, and returns the other deliveries to the queue."""
        self._closing = True
        self._settlements.added.notify()
        self._changed.notify()
        if self._task:
            try:
                if self._settlements.session:
                    await asyncio.wait([self._task], timeout=self._nodes.timeout)
            finally:
                self._task.cancel()
            await stop(self._task)

    async def _run(self) -> None:
        attempts = Attempts(self._nodes)
        try:
            while error := await self._stream(attempts):
                if self._settlements.session:
                    attempts.restart_clock()
                    if self._subscription.declare.exclusive:
                        raise BrokerError(error.code, f"the exclusive queue is gone with its stream: {error}")
                    log.info("consumer of %r lost its node: %s", self.queue, error)
                self._end_session()
                if self._closing or self._cancelling or 0 < self._subscription.limit <= self._received:
                    return
                await attempts.failed(error)
        except BrokerError as error:
            self._error = error
        except Exception as cause:
            self._error = wrap_unexpected_error(f"consuming {self.queue!r}", cause)
        finally:
            self._finish_consuming()

    def _finish_consuming(self, _: object = None) -> None:
        """Also the task's callback, because a task that is cancelled before it starts runs no `finally`."""
        self._cancelled = True
        self._end_session()

    def _end_session(self) -> None:
        self._settlements.change_session(0)
        if not self._auto_ack:  # They can no longer be settled, and will be delivered again.
            self._received -= len(_take_all(self.buffer))
        self._changed.notify()

    async def _stream(self, attempts: Attempts) -> BrokerError | None:
        """Returns why it ended, unless that was as it should."""
        self._cancelled = False
        try:
            async with asyncio.timeout(min(ATTEMPT, self._nodes.timeout)) as subscribing:
                call = await self._nodes.open(attempts.node, "Messaging/Consume")
                writing = asyncio.create_task(self._write(call))
                try:
                    await self._read(call, subscribing, attempts)
                    if writing.done() and not writing.cancelled():
                        writing.result()
                finally:
                    call.hang_up()
                    writing.cancel()
        except StatusError as error:
            return attempts.explain(error)
        except TimeoutError:
            return BrokerError(Code.UNAVAILABLE, "no answer to the subscription")
        return None

    async def _read(self, call: DialledCall, subscribing: asyncio.Timeout, attempts: Attempts) -> None:
        while responses := await call.read():
            for response in map(opaque.ConsumeResponse.FromString, responses):
                if response.HasField("subscribed"):
                    subscribing.reschedule(None)
                    attempts.succeeded()
                    self.queue = response.subscribed.queue
                    self._settlements.change_session(response.subscribed.session)
                self._take(response)
            if self._auto_ack:
                await self._changed.until(self._has_room)

    def _take(self, response: Any) -> None:
        deliveries = read_deliveries(response.deliveries, self._settlements.session)
        if self._auto_ack:
            before = self._buffered_bytes if self.buffer else 0
            self._buffered_bytes = before + sum(len(delivery.body) for delivery in deliveries)
        self.buffer.extend(deliveries)
        self._received += len(deliveries)
        if response.settled:
            self._settlements.committed(response.settled, response.stale)
        self._cancelled |= response.cancelled
        self._changed.notify()

    def _has_room(self) -> bool:
        small = len(self.buffer) < BUFFER_MESSAGES and self._buffered_bytes < BUFFER_BYTES
        return small or not self.buffer or self._closing

    async def _write(self, call: DialledCall) -> None:
        try:
            await self._write_requests(call)
        except Exception:
            call.hang_up()  # Ends the reader, which then raises this exception.
            raise

    async def _write_requests(self, call: DialledCall) -> None:
        settlements = self._settlements
        request = ConsumeRequest(subscribe=self._subscription)
        if request.subscribe.limit:
            request.subscribe.limit -= self._received
        cancelled = False

        def has_news() -> object:
            return settlements.unsent or self._closing or (self._cancelling and not cancelled)

        await call.write(request.SerializeToString())
        while not (self._closing and cancelled and not settlements.unsent):
            await settlements.added.until(has_news)
            cancelled = self._cancelling or self._closing
            request = ConsumeRequest(cancel=cancelled)
            settlements.take(request)
            await call.write(request.SerializeToString())
        if not self._auto_ack:  # The application never received what is buffered, so none of it has failed.
            await self._changed.until(lambda: self._cancelled)
            settlements.add(Settlement.OUTCOME_RELEASE, _take_all(self.buffer))
            request = ConsumeRequest()
            settlements.take(request)
            await call.write(request.SerializeToString())
        call.end()
