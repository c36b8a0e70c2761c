"""What a client that has logged in may ask for."""

from collections.abc import Awaitable, Callable
from functools import partial

from leveret.broker.backlog import Pending
from leveret.broker.connection import Connection
from leveret.broker.tags import Tags
from leveret.model.commands import Outcome
from leveret.model.errors import BrokerError, Code
from leveret.stomp.publisher import Publisher
from leveret.stomp.replies import Replies
from leveret.stomp.subscriptions import Subscriptions
from leveret.stomp.transactions import Transactions
from leveret.wire.stomp import frames
from leveret.wire.stomp.frames import Headers
from leveret.wire.stomp.reader import Acks, Frame, Sends, ack_id

_LOST = "the message is no longer held by this connection, and may be delivered again"


class Client:
    def __init__(self, connection: Connection, replies: Replies, version: str) -> None:
        self.connection = connection
        self.subscriptions = Subscriptions(connection, replies, version)
        self.session = self.subscriptions.session
        self._publisher = Publisher(connection, self.subscriptions, replies)
        self._transactions = Transactions(connection, self.subscriptions, self._publisher)
        self._replies = replies
        self._version = version
        self._slow: dict[str, Callable[[Headers], Awaitable[None]]] = {
            "SUBSCRIBE": self.subscriptions.subscribe,
            "UNSUBSCRIBE": self.subscriptions.unsubscribe,
            "COMMIT": self._transactions.commit,
        }

    def handle(self, event: Frame | Sends | Acks) -> Pending:
        if isinstance(event, Sends):
            submit = self._publisher.publish if event.transaction is None else self._transactions.add_sends
            return self._publisher.when_ready(event, submit)
        if isinstance(event, Acks):
            self._settle(event.ids, Outcome.ACK, event.receipts)
        elif event.command in self._slow:
            return self._after_sends(event)
        elif event.command == "NACK" and "transaction" not in event.headers:
            receipts = [] if event.receipt is None else [event.receipt]
            self._settle([self._id(event)], _outcome(event), receipts)
        else:
            self._in_transaction(event)
            self._replies.receipts([event.receipt])
        return None

    def _id(self, frame: Frame) -> bytes:
        return ack_id(frame.headers, frame.command, self._version)

    def _in_transaction(self, frame: Frame) -> None:
        name = frames.required(frame.headers, "transaction", frame.command)
        if frame.command == "BEGIN":
            self._transactions.begin(name)
        elif frame.command == "ABORT":
            self._transactions.abort(name)
        else:
            transaction = self._transactions.find(name)
            for subscription, tags in self.subscriptions.claim([self._id(frame)]):
                if subscription is None:
                    raise BrokerError(Code.STALE, _LOST)
                transaction.settlements.append((subscription, tags, _outcome(frame)))

    async def _after_sends(self, frame: Frame) -> None:
        await self._publisher.finish()
        if not self._publisher.failed:
            await self._slow[frame.command](frame.headers)
        if not self._publisher.failed:  # A COMMIT may be what failed.
            self._replies.receipts([frame.receipt])

    def _settle(self, ids: list[bytes], outcome: Outcome, receipts: list[bytes]) -> None:
        claimed: list[int] = []
        try:
            for subscription, tags in self.subscriptions.claim(ids):
                if subscription is None and receipts:
                    raise BrokerError(Code.STALE, _LOST)
                claimed += tags
        except BrokerError as error:
            self._replies.refuse(error, receipts[0] if len(ids) == len(receipts) == 1 else None)
            receipts = []
        if claimed:
            # A worker that sends its result and then acks must not lose both to one refused SEND.
            self._publisher.after_sends(partial(self._submit, claimed, outcome, receipts))

    def _submit(self, tags: Tags, outcome: Outcome, receipts: list[bytes]) -> None:
        self.session.settle(tags, outcome, partial(self._settled, receipts) if receipts else None)

    def _settled(self, receipts: list[bytes], stale: int | BrokerError) -> None:
        if stale:
            error = stale if isinstance(stale, BrokerError) else BrokerError(Code.STALE, _LOST)
            self._replies.refuse(error, receipts[0])
        else:
            self._replies.receipts(receipts)

    def abandon(self) -> None:
        """The connection is ending: deliver no more, and wait for neither the client nor an alarm."""
        self.subscriptions.abandon()
        self._publisher.abandon()

    async def close(self) -> None:
        await self._publisher.finish()
        await self.connection.close()


def _outcome(frame: Frame) -> Outcome:
    if frame.command == "ACK":
        return Outcome.ACK
    return Outcome.REQUEUE if frames.boolean(frame.headers, "requeue", True) else Outcome.REJECT
