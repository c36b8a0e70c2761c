"""A connection's SENDs: the queues that they need, and their receipts."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from leveret.broker.backlog import Pending
from leveret.broker.connection import Connection
from leveret.broker.publishing import Failures
from leveret.model.errors import BrokerError, Code
from leveret.stomp.replies import Replies
from leveret.stomp.subscriptions import Subscriptions
from leveret.wire.stomp.frames import Receipt
from leveret.wire.stomp.messages import Envelope, messages_of
from leveret.wire.stomp.reader import Sends


class Publisher:
    def __init__(self, connection: Connection, subscriptions: Subscriptions, replies: Replies) -> None:
        self.failed = False  # A SEND was not stored, so nothing after it is acknowledged or acted on.
        self._connection = connection
        self._subscriptions = subscriptions
        self._queues = subscriptions.queues
        self._replies = replies
        self._in_flight: deque[list[Callable[[], None]]] = deque()  # What waits for each run of SENDs.
        self._abandoned = False
        self._changed = asyncio.Event()
        connection.on_blocked = lambda _: self._changed.set()

    def when_ready(self, sends: Sends, submit: Callable[[Sends], None]) -> Pending:
        if self._connection.blocked or not all(map(self._is_ready, set(sends.envelopes))):
            return self._get_ready(sends, submit)
        submit(sends)
        return None

    def _is_ready(self, envelope: Envelope) -> bool:
        return envelope.temp_queue is None and (
            envelope.declaration is None or self._queues.has(envelope.destination.key, envelope.declaration)
        )

    async def _get_ready(self, sends: Sends, submit: Callable[[Sends], None]) -> None:
        for place, envelope in enumerate(sends.envelopes):
            try:
                await self.prepare(envelope)
            except BrokerError as error:
                self._replies.refuse(error, sends.receipts[place])
                del sends.envelopes[place:], sends.bodies[place:], sends.receipts[place:]
                break
        if sends.bodies:
            submit(sends)

    async def prepare(self, envelope: Envelope) -> None:
        """Wait until no alarm stops publishing, and make the queues that the message names."""
        if self._connection.blocked:
            await self._wait(lambda: self._abandoned or not self._connection.blocked)
        if reason := self._connection.blocked:
            raise BrokerError(Code.BLOCKED, reason)
        if envelope.declaration:
            await self._queues.ensure(envelope.destination.key, envelope.declaration)
        if envelope.temp_queue:
            envelope.reply_to(await self._subscriptions.reply_queue(envelope.temp_queue))

    def publish(self, sends: Sends) -> None:
        if self.failed:
            return
        envelopes, receipts = sends.envelopes, sends.receipts
        count, error = self._subscriptions.session.publish(
            messages_of(envelopes, sends.bodies), partial(self._published, envelopes, receipts)
        )
        self._in_flight.append([])
        if error:
            self._replies.refuse(error, receipts[count])
            del receipts[count:]

    def _published(
        self, envelopes: list[Envelope], receipts: list[Receipt], outcome: Failures | BrokerError
    ) -> None:
        waiting = self._in_flight.popleft()
        self._changed.set()
        if not self.failed:
            self.answer(envelopes, receipts, {0: outcome} if isinstance(outcome, BrokerError) else outcome)
        for action in waiting:
            self._act(action)

    def answer(self, envelopes: Sequence[Envelope], receipts: list[Receipt], failures: Failures) -> None:
        """Receipts up to the first message that was not stored, and an ERROR for that one."""
        for place, error in sorted(failures.items()):
            if error.code != Code.UNROUTABLE or envelopes[place].destination.needs_queue:
                self.failed = True
                self._replies.receipts(receipts[:place])
                self._replies.refuse(error, receipts[place] if receipts else None)
                return
        self._replies.receipts(receipts)

    def after_sends(self, action: Callable[[], None]) -> None:
        """Act once every SEND so far is stored, or never."""
        if self._in_flight:
            self._in_flight[-1].append(action)
        else:
            self._act(action)

    def _act(self, action: Callable[[], None]) -> None:
        if not self.failed and not self._connection.error:
            action()

    async def finish(self) -> None:
        """Wait for the outcome of every SEND so far."""
        await self._wait(lambda: not self._in_flight or self._connection.error is not None)

    async def _wait(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    def abandon(self) -> None:
        self._abandoned = True
        self._changed.set()
