"""An open channel. Each method that a client may send has a handler of its name, here or in Declarations."""

from leveret.amqp.client import Client
from leveret.amqp.declarations import Declarations
from leveret.amqp.errors import read_table
from leveret.amqp.publisher import OnFailure, Publisher
from leveret.amqp.replies import Replies
from leveret.amqp.transaction import Transaction
from leveret.broker.backlog import Pending
from leveret.broker.deliveries import Deliveries
from leveret.broker.tags import Tags
from leveret.model.commands import Outcome
from leveret.wire.amqp import methods, writer
from leveret.wire.amqp.frames import AmqpError, Reply
from leveret.wire.amqp.methods import Method

_HANDLER_NAMES = {name: name.replace(".", "_").replace("-", "_") for name in methods.IDS}
_CONSUMER_SHUTDOWN_METHODS = ("basic.nack", "basic.reject", "basic.cancel")


class Channel:
    def __init__(self, number: int, client: Client, fail: OnFailure) -> None:
        self.replies = Replies(number, client)
        self.session = client.connection.open_session(self)
        self.publisher = Publisher(client, self.session, self.replies, fail)
        self._declarations = Declarations(client.connection.topology, self.replies)
        self._client = client
        self._fail = fail
        self._prefetch = self._shared_prefetch = 0

    def handle(self, method: Method) -> Pending:
        name = _HANDLER_NAMES[method.name]
        if method.name not in _CONSUMER_SHUTDOWN_METHODS:
            self.session.flush_requeues()
        if handler := getattr(self, name, None) or getattr(self._declarations, name, None):
            pending: Pending = handler(**method.fields)
            return pending
        raise AmqpError(Reply.COMMAND_INVALID, f"a client may not send {method.name} on a channel")

    def end(self) -> None:
        """Write nothing more, and drop what is uncommitted."""
        self.replies.open = False
        if self.publisher.transaction:
            self.publisher.transaction.roll_back()

    def deliver(self, deliveries: Deliveries) -> None:
        link = self._client.link
        pieces = writer.deliveries(
            self.replies.number,
            deliveries.consumer,
            deliveries.first_tag,
            deliveries.redelivered,
            deliveries.messages,
            self._client.frame_max,
        )
        link.write(b"".join(pieces))
        if not link.writable.is_set():
            self.session.pause()

    def cancelled(self, consumer: str, reason: str) -> None:
        if not reason.endswith("was deleted"):
            # Some clients that advertise consumer_cancel_notify ignore basic.cancel, but all handle a close.
            self.session.abort(Outcome.RELEASE)
            self._fail(AmqpError(Reply.PRECONDITION_FAILED, reason), "")
        elif "consumer_cancel_notify" in self._client.capabilities:
            self.replies.send("basic.cancel", consumer=consumer, no_wait=True)

    def channel_open(self) -> None:
        raise AmqpError(Reply.CHANNEL_ERROR, f"channel {self.replies.number} is already open")

    def channel_flow(self, active: bool) -> None:
        if not active:
            raise AmqpError(Reply.NOT_IMPLEMENTED, "active=false")
        self.replies.send("channel.flow-ok", active=True)

    def access_request(self) -> None:
        self.replies.send("access.request-ok", ticket=1)

    async def basic_qos(self, size: int, count: int, shared: bool) -> None:
        if size:
            raise AmqpError(Reply.NOT_IMPLEMENTED, f"prefetch_size is {size}, and must be 0")
        if not shared:  # As in RabbitMQ, this also lifts a shared limit.
            self._prefetch, count = count, 0
        if count != self._shared_prefetch:
            self._shared_prefetch = count
            await self.session.share_prefetch(count)
        self.replies.send("basic.qos-ok")

    async def basic_consume(
        self, queue: str, consumer: str, no_ack: bool, exclusive: bool, no_wait: bool, arguments: bytes
    ) -> None:
        queue, table = self._declarations.queue_named(queue), read_table(arguments)
        if consumer in self.session.consumers:
            raise AmqpError(Reply.NOT_ALLOWED, f"attempt to reuse consumer tag {consumer!r}")
        if self._client.link.open:
            consumer = await self.session.consume(
                queue,
                consumer,
                prefetch=self._prefetch,
                auto_ack=no_ack,
                exclusive=exclusive,
                arguments=table,
            )
            self.replies.send("basic.consume-ok", no_wait, consumer=consumer)

    async def basic_cancel(self, consumer: str, no_wait: bool) -> None:
        await self.session.cancel(consumer)
        self.replies.send("basic.cancel-ok", no_wait, consumer=consumer)

    def basic_cancel_ok(self, consumer: str) -> None:
        """Some clients answer the broker's `basic.cancel`."""

    async def basic_get(self, queue: str, no_ack: bool) -> None:
        await self._client.link.writable.wait()
        if not self._client.link.open or not self.replies.open:
            return
        got, remaining = await self.session.get(self._declarations.queue_named(queue), no_ack)
        if got is None:
            self.replies.send("basic.get-empty")
        else:
            self.replies.send_message(
                "basic.get-ok",
                got.messages[0],
                tag=got.first_tag,
                redelivered=got.redelivered,
                messages=remaining,
            )

    def settle(self, tags: Tags, outcome: Outcome) -> None:
        (self.publisher.transaction or self.session).settle(tags, outcome)

    def basic_ack(self, tag: int, multiple: bool) -> None:
        self.settle(self._tags(tag, multiple), Outcome.ACK)

    def basic_nack(self, tag: int, multiple: bool, requeue: bool) -> None:
        self.settle(self._tags(tag, multiple), Outcome.REQUEUE if requeue else Outcome.REJECT)

    def basic_reject(self, tag: int, requeue: bool) -> None:
        self.basic_nack(tag, False, requeue)

    def _tags(self, tag: int, multiple: bool) -> Tags:
        return self.session.unsettled.through(tag) if multiple else [tag]

    def basic_recover_async(self, requeue: bool) -> None:
        if not requeue:
            raise AmqpError(Reply.NOT_IMPLEMENTED, "requeue=false")
        self.session.settle(self.session.unsettled.through(0), Outcome.RETURN)

    def basic_recover(self, requeue: bool) -> None:
        self.basic_recover_async(requeue)
        self.replies.send("basic.recover-ok")

    def confirm_select(self, no_wait: bool) -> None:
        if self.publisher.transaction:
            raise AmqpError(Reply.PRECONDITION_FAILED, "cannot switch from tx to confirm mode")
        self.publisher.confirming = True
        self.replies.send("confirm.select-ok", no_wait)

    def tx_select(self) -> None:
        if self.publisher.confirming:
            raise AmqpError(Reply.PRECONDITION_FAILED, "cannot switch from confirm to tx mode")
        self.publisher.transaction = self.publisher.transaction or Transaction(
            self.session, self._client.uncommitted
        )
        self.replies.send("tx.select-ok")

    async def tx_commit(self) -> None:
        for message in await self._transaction().commit():
            self.publisher.give_back(message)
        self.replies.send("tx.commit-ok")

    def tx_rollback(self) -> None:
        self._transaction().roll_back()
        self.replies.send("tx.rollback-ok")

    def _transaction(self) -> Transaction:
        if self.publisher.transaction is None:
            raise AmqpError(Reply.PRECONDITION_FAILED, "channel is not transactional")
        return self.publisher.transaction
