"""A connection's subscriptions, and the messages that each has been sent and has not settled."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter

from msgspec import Struct

from leveret.broker.connection import Connection
from leveret.broker.deliveries import Deliveries
from leveret.broker.tags import Tags, Unsettled
from leveret.model.commands import Outcome
from leveret.model.errors import BrokerError, Code
from leveret.model.names import check_name, fresh_name
from leveret.stomp import queue_names
from leveret.stomp.queues import Queues
from leveret.stomp.replies import Replies
from leveret.wire.stomp import destinations, frames
from leveret.wire.stomp.destinations import TEMP_QUEUE, Destination
from leveret.wire.stomp.frames import Headers, invalid
from leveret.wire.stomp.messages import MessageWriter

_ACK_MODES = ("auto", "client", "client-individual")


class Subscription(Struct):
    destination: Destination
    queue: str
    mode: str
    prefix: bytes  # Of its messages' ids.
    writer: MessageWriter
    unsettled: Unsettled


class Subscriptions:
    def __init__(self, connection: Connection, replies: Replies, version: str) -> None:
        self.session = connection.open_session(self, checks_tags=False)
        self.queues = Queues(connection.topology)
        self._topology = connection.topology
        self._replies = replies
        self._version = version
        self._by_consumer: dict[str, Subscription] = {}
        self._by_prefix: dict[bytes, Subscription] = {}
        self._made = 0
        self._abandoned = False

    def deliver(self, deliveries: Deliveries) -> None:
        subscription, first = self._by_consumer[deliveries.consumer], deliveries.first_tag
        if subscription.mode != "auto":
            subscription.unsettled.add(range(first, first + len(deliveries.messages)))
        self._replies.link.write(
            subscription.writer.frames(first, deliveries.redelivered, deliveries.messages)
        )
        if not self._replies.link.writable.is_set():
            self.session.pause()

    def cancelled(self, consumer: str, reason: str) -> None:
        text = f"the subscription {consumer[2:]!r} has ended: {reason}" if consumer else reason
        self._replies.refuse(BrokerError(Code.NOT_FOUND, text), None)

    def resume(self) -> None:
        self.session.resume()

    def abandon(self) -> None:
        self._abandoned = True
        self.session.mute()

    async def _ask(self, request: Callable[[], Awaitable[object]]) -> None:
        if not self._abandoned:
            await request()

    def _consumer(self, headers: Headers, command: str) -> str:
        """The consumer's tag, as RabbitMQ names it."""
        if self._version == "1.0" and "id" not in headers:
            return "Q_" + frames.required(headers, "destination", command)
        name = frames.required(headers, "id", command)
        if name.startswith(TEMP_QUEUE):
            raise invalid(f"a subscription's id may not start with {TEMP_QUEUE}")
        return "T_" + name

    async def subscribe(self, headers: Headers) -> None:
        destination = destinations.parse_destination(frames.required(headers, "destination", "SUBSCRIBE"))
        consumer, mode = self._consumer(headers, "SUBSCRIBE"), headers.get("ack", "auto")
        if consumer in self._by_consumer:
            raise BrokerError(Code.CONFLICT, f"the subscription {consumer[2:]!r} already exists")
        if mode not in _ACK_MODES:
            raise invalid(f"the header ack must be one of {', '.join(_ACK_MODES)}, not {mode!r:.80}")
        prefetch = frames.integer(headers, "prefetch-count") or 0
        arguments = destinations.consumer_arguments(headers)
        queue = await self._queue_for(destination, headers)
        self._add(consumer, headers.get("id"), destination, queue, mode)
        consume = partial(self.session.consume, prefetch=prefetch, arguments=arguments)
        # The consumer comes first, so that a failure leaves no bound queue that nobody reads.
        await self._ask(partial(consume, queue, consumer, auto_ack=mode == "auto"))
        lasting = not frames.boolean(headers, "auto-delete", True)
        if destination.exchange and (lasting or consumer in self.session.consumers):
            with self.session.suspend_deliveries():  # The RECEIPT precedes a durable queue's backlog.
                await self._topology.bind(destination.exchange, queue, destination.key)

    async def _queue_for(self, destination: Destination, headers: Headers) -> str:
        if destination.kind == "reply-queue":
            raise invalid("a /reply-queue is only for sending replies to")
        if destination.kind == "amq/queue":
            return destination.key
        wanted = destinations.declaration_of(destination, headers)
        if destination.kind == "queue":
            await self.queues.ensure(destination.key, wanted)
            return destination.key
        name = headers.get("x-queue-name")
        if wanted.durable:
            durable_id = frames.required(headers, "id", "a durable SUBSCRIBE")
            name = name or await self._choose_durable_name(destination, durable_id)
        if not name:
            wanted = wanted._replace(exclusive=True)  # So that it goes with the connection, come what may.
            name = fresh_name(queue_names.SUBSCRIPTION_PREFIX)
        return await self.queues.declare(name, wanted)

    async def _choose_durable_name(self, destination: Destination, subscription_id: str) -> str:
        check_name("binding key", destination.key)
        check_name("subscription id", subscription_id)
        own_name = queue_names.derive_durable_name(destination, subscription_id)
        imported_name = queue_names.derive_rabbitmq_durable_name(destination, subscription_id)
        return await self._topology.find_first_queue([own_name, imported_name]) or own_name

    def _add(self, consumer: str, name: str | None, destination: Destination, queue: str, mode: str) -> None:
        self._made += 1
        prefix = b"%x.%x" % (self.session.id, self._made)
        writer = MessageWriter(name, prefix, mode != "auto", self._version)
        subscription = Subscription(destination, queue, mode, prefix, writer, Unsettled())
        self._by_consumer[consumer] = self._by_prefix[prefix] = subscription

    async def reply_queue(self, temp_queue: str) -> str:
        """The queue behind a /temp-queue, to which the connection is subscribed by that name."""
        consumer = "T_" + temp_queue
        if consumer not in self._by_consumer:
            declared = await self._topology.declare_queue(durable=False, exclusive=True, auto_delete=True)
            queue = declared.name
            self._add(consumer, temp_queue, Destination("reply-queue", "", queue), queue, "auto")
            await self._ask(partial(self.session.consume, queue, consumer, auto_ack=True))
        return self._by_consumer[consumer].queue

    async def unsubscribe(self, headers: Headers) -> None:
        consumer = self._consumer(headers, "UNSUBSCRIBE")
        if (subscription := self._by_consumer.get(consumer)) is None:
            raise BrokerError(Code.NOT_FOUND, f"there is no subscription {consumer[2:]!r:.200}")
        durable = frames.boolean(headers, "durable", frames.boolean(headers, "persistent", False))
        await self._ask(partial(self.session.cancel, consumer))
        del self._by_consumer[consumer], self._by_prefix[subscription.prefix]
        self.give_back(subscription, subscription.unsettled.through(0))
        if durable and subscription.destination.kind == "topic":
            await self._topology.delete_queue(subscription.queue)

    def give_back(self, subscription: Subscription, tags: Tags) -> None:
        """Undo a claim. If the subscription has ended, its messages return to their queue."""
        if subscription.prefix in self._by_prefix:
            subscription.unsettled.add(tags)
        else:
            self.session.settle(tags, Outcome.RETURN)

    def claim(self, ids: Sequence[bytes]) -> Iterator[tuple[Subscription | None, Tags]]:
        """Take the messages that these ids settle. Those of an ended subscription come as None."""
        for prefix, group in groupby([one.rpartition(b".") for one in ids], itemgetter(0)):
            numbers = [parts[2] for parts in group]
            if not prefix.startswith(b"%x." % self.session.id):
                raise _unknown(prefix + b"." + numbers[0] if prefix else numbers[0])
            if (subscription := self._by_prefix.get(prefix)) is None:
                yield None, ()
                continue
            unsettled = subscription.unsettled
            tags, unknown = unsettled.take([int(n) if n.isdigit() and len(n) < 20 else 0 for n in numbers])
            if tags and subscription.mode == "client":
                unsettled.add([last := max(tags)])
                earlier = unsettled.take(unsettled.through(last))[0]
                yield subscription, [*earlier, *tags]
            else:
                yield subscription, tags
            if unknown is not None:
                raise _unknown(prefix + b"." + numbers[len(tags)])


def _unknown(message_id: bytes) -> BrokerError:
    return BrokerError(
        Code.CONFLICT,
        f"no message {message_id.decode()!r:.80} awaits an ACK on this connection: "
        "it is already settled, or its subscription has ack:auto",
    )
