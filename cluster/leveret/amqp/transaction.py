"""The publishes and settlements that a channel holds back until `tx.commit`."""

from leveret.broker.session import Session
from leveret.broker.tags import Tags
from leveret.model import limits
from leveret.model.commands import Outcome
from leveret.model.message import Message
from leveret.wire.amqp.frames import AmqpError, Reply

CONNECTION_BYTES = 256 * limits.MiB
_MESSAGE_BYTES = 200  # What a message costs in memory, beyond its contents.


class Uncommitted:
    """The memory that all of one connection's transactions hold."""

    size = 0


class Transaction:
    def __init__(self, session: Session, uncommitted: Uncommitted) -> None:
        self._session = session
        self._uncommitted = uncommitted
        self._share = 0
        self._begin()

    def _set_share(self, share: int) -> None:
        self._uncommitted.size += share - self._share
        self._share = share

    def _begin(self) -> None:
        self._set_share(0)
        self._messages: list[Message] = []
        self._mandatory: list[bool] = []
        self._settlements: list[tuple[Tags, Outcome]] = []
        self._size = 0

    def publish(self, messages: list[Message], mandatory: bool) -> None:
        self._session.check_publish(messages)
        self._messages += messages
        self._mandatory += [mandatory] * len(messages)
        self._size += sum(len(message.body) + len(message.properties) for message in messages)
        if len(self._messages) > limits.REQUEST_MESSAGES or self._size > limits.REQUEST_BYTES:
            most = f"{limits.REQUEST_MESSAGES} messages and {limits.REQUEST_BYTES} bytes"
            raise AmqpError(Reply.PRECONDITION_FAILED, f"a transaction holds {most} at most: commit sooner")
        self._set_share(self._size + _MESSAGE_BYTES * len(self._messages))
        if self._uncommitted.size > CONNECTION_BYTES:
            text = f"a connection's open transactions hold {CONNECTION_BYTES} bytes at most: commit sooner"
            raise AmqpError(Reply.PRECONDITION_FAILED, text)

    def settle(self, tags: Tags, outcome: Outcome) -> None:
        if tags:
            self._session.claim(tags)
            self._settlements.append((tags, outcome))

    async def commit(self) -> list[Message]:
        """Returns the mandatory messages that reached no queue."""
        messages, mandatory, settlements = self._messages, self._mandatory, self._settlements
        self._begin()
        unroutable = await self._session.transact(messages, settlements)
        return [messages[place] for place in sorted(unroutable) if mandatory[place]]

    def roll_back(self) -> None:
        for tags, _ in self._settlements:
            self._session.unsettled.add(tags)
        self._begin()
