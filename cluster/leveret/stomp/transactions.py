"""The SENDs, ACKs and NACKs that a connection holds back until COMMIT."""

from msgspec import Struct

from leveret.broker.connection import Connection, Settlement
from leveret.broker.tags import Tags, ranges_of
from leveret.model import limits
from leveret.model.commands import Outcome
from leveret.model.errors import BrokerError, Code
from leveret.stomp.publisher import Publisher
from leveret.stomp.subscriptions import Subscription, Subscriptions
from leveret.wire.stomp.frames import Headers, required
from leveret.wire.stomp.messages import messages_of
from leveret.wire.stomp.reader import Sends

MOST_OPEN = 1024


class Transaction(Struct):
    sends: Sends
    settlements: list[tuple[Subscription, Tags, Outcome]] = []


class Transactions:
    def __init__(self, connection: Connection, subscriptions: Subscriptions, publisher: Publisher) -> None:
        self._connection = connection
        self._subscriptions = subscriptions
        self._publisher = publisher
        self._open: dict[str, Transaction] = {}
        self._messages = self._size = 0  # Of all together.

    def begin(self, name: str) -> None:
        if name in self._open:
            raise BrokerError(Code.CONFLICT, f"the transaction {name!r:.80} has already begun")
        if len(self._open) >= MOST_OPEN or len(name) > limits.NAME_BYTES:
            most = f"{MOST_OPEN} open transactions, with names of {limits.NAME_BYTES} characters"
            raise BrokerError(Code.LIMIT, f"a connection may have {most} at most")
        self._open[name] = Transaction(Sends(name))

    def find(self, name: str | None) -> Transaction:
        if name not in self._open:
            raise BrokerError(Code.NOT_FOUND, f"there is no open transaction {name!r:.80}: BEGIN it first")
        return self._open[name]

    def add_sends(self, sends: Sends) -> None:
        held = self.find(sends.transaction).sends
        self._subscriptions.session.check_publish(messages_of(sends.envelopes, sends.bodies))
        self._messages += len(sends.bodies)
        self._size += sends.size
        if self._messages > limits.REQUEST_MESSAGES or self._size > limits.REQUEST_BYTES:
            most = f"{limits.REQUEST_MESSAGES} messages and {limits.REQUEST_BYTES} bytes"
            raise BrokerError(Code.LIMIT, f"open transactions hold {most} at most: commit sooner")
        held.envelopes += sends.envelopes
        held.bodies += sends.bodies
        held.receipts += sends.receipts
        held.size += sends.size

    def _end(self, name: str) -> Transaction:
        transaction = self.find(name)
        del self._open[name]
        self._messages -= len(transaction.sends.bodies)
        self._size -= transaction.sends.size
        return transaction

    def abort(self, name: str) -> None:
        for subscription, tags, _ in self._end(name).settlements:
            self._subscriptions.give_back(subscription, tags)

    async def commit(self, headers: Headers) -> None:
        transaction = self._end(required(headers, "transaction", "COMMIT"))
        sends, by_outcome = transaction.sends, dict[Outcome, list[int]]()
        for _, tags, outcome in transaction.settlements:
            by_outcome.setdefault(outcome, []).extend(tags)
        for envelope in dict.fromkeys(sends.envelopes):
            await self._publisher.prepare(envelope)
        session = self._subscriptions.session.id
        unroutable = await self._connection.transact(
            messages_of(sends.envelopes, sends.bodies),
            [Settlement(session, ranges_of(tags), outcome) for outcome, tags in by_outcome.items() if tags],
            allow_unroutable=True,
            must_route=[index for index, one in enumerate(sends.envelopes) if one.destination.needs_queue],
        )
        self._publisher.answer(sends.envelopes, sends.receipts, unroutable)
