"""A channel's publishing side: confirms, returns, and the publishes of an open transaction."""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import groupby
from operator import attrgetter

from leveret.amqp.client import Client
from leveret.amqp.replies import Replies
from leveret.amqp.transaction import Transaction
from leveret.broker.backlog import Pending
from leveret.broker.publishing import Failures
from leveret.broker.session import Session
from leveret.model.errors import BrokerError, Code
from leveret.model.message import Message
from leveret.wire.amqp import writer
from leveret.wire.amqp.frames import AmqpError, Reply
from leveret.wire.amqp.reader import Publishes

OnFailure = Callable[[Exception, str], None]

_EXCHANGE = attrgetter("exchange")


class Publisher:
    def __init__(self, client: Client, session: Session, replies: Replies, fail: OnFailure) -> None:
        self.confirming = False
        self.transaction: Transaction | None = None
        self.in_flight = 0  # Runs of messages whose outcome is not yet known.
        self._client = client
        self._connection = client.connection
        self._session = session
        self._replies = replies
        self._fail = fail
        self._next_tag = 1
        self._idle: asyncio.Event | None = None

    def publish(self, run: Publishes) -> Pending:
        # A bad exchange must close the channel before a later ack counts, or a worker's result is lost.
        knows = self._connection.topology.knows_exchange
        if self._connection.blocked or not all(map(knows, set(map(_EXCHANGE, run.messages)))):
            return self._publish_with_care(run)
        self._submit(run.messages, run.mandatory)
        return None

    async def _publish_with_care(self, run: Publishes) -> None:
        await self._client.wait_unblocked()
        if self._connection.blocked:
            raise AmqpError(Reply.CONNECTION_FORCED, self._connection.blocked)
        topology = self._connection.topology
        for exchange, messages in groupby(run.messages, _EXCHANGE):
            if not topology.knows_exchange(exchange):
                await topology.declare_exchange(exchange, passive=True)  # This node may be a step behind.
                if not topology.knows_exchange(exchange):
                    raise AmqpError(Reply.ACCESS_REFUSED, f"cannot publish to internal exchange {exchange!r}")
            if self._replies.open:
                self._submit(list(messages), run.mandatory)

    def _submit(self, messages: list[Message], mandatory: bool) -> None:
        if self.transaction:
            self.transaction.publish(messages, mandatory)
            return
        first = self._next_tag if self.confirming else 0
        done = partial(self._finished, first, len(messages), messages if mandatory else None)
        error = self._session.publish(messages, done)[1]
        self.in_flight += 1
        if first:
            self._next_tag += len(messages)
        if error:
            raise error

    def _finished(
        self, first: int, count: int, returnable: list[Message] | None, outcome: Failures | BrokerError
    ) -> None:
        self.in_flight -= 1
        if self._idle and not self.in_flight:
            self._idle.set()
        if not self._replies.open:
            return
        if isinstance(outcome, BrokerError):  # It may have happened or not, so neither answer would be true.
            self._fail(outcome, "basic.publish")
            return
        answered = 0
        for place, error in sorted(outcome.items()) if outcome else ():
            if error.code == Code.UNROUTABLE:
                if returnable:
                    self.give_back(returnable[place])
                continue
            self._confirm(first, answered, place, accepted=True)
            if error.code != Code.QUEUE_FULL:
                self._fail(error, "basic.publish")
                return
            answered = place + 1
            self._confirm(first, place, answered, accepted=False)
        self._confirm(first, answered, count, accepted=True)

    def _confirm(self, first: int, start: int, stop: int, accepted: bool) -> None:
        if first and start < stop:
            tag, multiple = first + stop - 1, stop - start > 1
            self._replies.write(
                writer.confirm(self._replies.number, tag, multiple=multiple, accepted=accepted)
            )

    def give_back(self, message: Message) -> None:
        message = self._session.as_published(message)
        self._replies.send_message("basic.return", message, code=Reply.NO_ROUTE, text="NO_ROUTE")

    async def finish(self) -> None:
        """Wait for the outcome of every publish so far."""
        self._idle = asyncio.Event()
        if self.in_flight:
            await self._idle.wait()
        self._idle = None
