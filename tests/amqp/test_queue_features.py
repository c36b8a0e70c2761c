"""Each story is played to Leveret and to RabbitMQ, and its client must see the same."""

import uuid
from collections import Counter
from random import Random

import pytest

from leveret.model.fields import plain_table
from leveret.model.properties import decode_properties
from tests.amqp.raw import Raw, properties, table
from tests.cluster import wait_until
from tests.machine.rig import arguments

pytestmark = pytest.mark.interop

TYPES = ["classic", "quorum"]


class Peer:
    """A connection that publishes on channel 1, with confirms. Its names have a prefix of their own."""

    def __init__(self, url, prefix):
        self.link = Raw(url).open((1, 2, 3, 4))
        self.link.call(1, "confirm.select")
        self.prefix, self.queues = prefix, set()

    def declare(self, name, dead=None, **values):
        if dead:
            values |= {"dead_letter_exchange": "", "dead_letter_routing_key": self.prefix + dead}
        self.queues.add(name)
        self.link.declare(arguments(**values), queue=self.prefix + name)

    def exchange(self, kind, bindings, **values):
        name = self.prefix + kind
        self.link.call(1, "exchange.declare", name=name, kind=kind, auto_delete=True, arguments=table(values))
        for queue, key in bindings.items():
            self.declare(queue)
            self.link.call(1, "queue.bind", queue=self.prefix + queue, exchange=name, key=key)
        return name

    def publish(self, key, *bodies, exchange="", **values):
        answers = []
        for body in bodies:
            address = {"exchange": exchange, "key": key if exchange else self.prefix + key}
            self.link.publish(1, body, properties=properties(**values), **address)
            answers.append(self.link.expect("basic.ack", "basic.nack").name)
        return answers

    def poll(self, queue, no_ack=False):
        self.link.send(1, "basic.get", queue=self.prefix + queue, no_ack=no_ack)
        got = self.link.expect("basic.get-ok", "basic.get-empty")
        return got if got.name == "basic.get-ok" else None

    def get(self, queue):
        return wait_until(lambda: self.poll(queue), f"a message in {queue}", timeout=20)

    def take(self, queue, count):
        return [seen(self.get(queue)) for _ in range(count)]

    def drain(self, queue):
        return [seen(got) for got in iter(lambda: self.poll(queue, no_ack=True), None)]

    def reject(self, got, requeue=False):
        self.link.send(got.channel, "basic.reject", tag=got["tag"], requeue=requeue)

    def consume(self, channel, queue, prefetch=0, **values):
        self.link.call(channel, "basic.qos", count=prefetch)
        self.link.call(
            channel, "basic.consume", queue=self.prefix + queue, arguments=table(arguments(**values))
        )

    def deliveries(self, count):
        return sorted(
            ((got.channel, seen(got)) for got in self.link.deliveries(count)), key=lambda pair: pair[0]
        )

    def answer(self, name, /, **fields):
        """Success, or the code that closed the channel."""
        self.link.send(4, name, **fields)
        got = self.link.expect(f"{name}-ok", "channel.close")
        if got.name == "channel.close":
            self.link.send(4, "channel.close-ok")
            self.link.call(4, "channel.open")
        return got.fields.get("code", "ok")

    def close(self):
        for queue in self.queues:
            self.answer("queue.delete", queue=self.prefix + queue)
        self.link.socket.close()


def seen(got):
    given = decode_properties(got.properties)
    headers = plain_table(given.headers or {})
    for death in headers.get("x-death", ()):
        death["time"] = type(death["time"])
    return (
        got.body,
        got["exchange"],
        got["key"],
        got["redelivered"],
        given.expiration,
        given.priority,
        headers,
    )


@pytest.fixture
def compare(url, rabbitmq_url):
    def play(story):
        prefix, endings = uuid.uuid4().hex[:8] + "-", []
        for broker in (url, rabbitmq_url):
            peer = Peer(broker, prefix)
            try:
                endings.append(list(story(peer)))
            finally:
                peer.close()
        assert endings[0] == endings[1]

    return play


@pytest.mark.parametrize("kind", TYPES)
def test_ttl_of_a_queue_and_of_a_message(compare, kind):
    @compare
    def story(peer):
        peer.declare("dead")
        peer.declare("short", "dead", queue_type=kind, message_ttl=20)
        peer.declare("long", "dead", queue_type=kind, message_ttl=600_000)
        peer.publish("short", b"queue's", expiration="600000")
        yield peer.take("dead", 1)
        peer.publish("long", b"own", expiration="0", headers={"mine": 1})
        peer.publish("long", b"stays")
        yield peer.take("dead", 1), peer.drain("long")


def test_unused_queue_expires(compare):
    @compare
    def story(peer):
        peer.declare("used", expires=1000)
        peer.consume(2, "used")
        peer.declare("idle", expires=1000)
        # Unlike a declare, a bind is no use of the queue.
        binding = {"exchange": "amq.direct", "key": peer.prefix}
        wait_until(lambda: peer.answer("queue.bind", queue=peer.prefix + "idle", **binding) == 404)
        yield peer.answer("queue.bind", queue=peer.prefix + "used", **binding)


@pytest.mark.parametrize("seed", range(12))
def test_limits_overflow_and_priorities_in_a_random_mix(compare, seed):
    @compare
    def story(peer):
        random = Random(seed)
        limits = random.choice([{"max_length": 4}, {"max_length_bytes": 20}, {"max_length": 0}])
        overflow = ["drop-head", "reject-publish", "reject-publish-dlx"][seed % 3]
        peer.declare("dead")
        peer.declare("q", "dead", overflow=overflow, **limits, **({"max_priority": 3} if seed % 2 else {}))
        dead = 0
        for number in range(25):
            if random.random() < 0.7:
                body = b"%d" % number * random.randint(1, 3)
                yield (answers := peer.publish("q", body, priority=random.choice([None, 0, 1, 3, 9])))
                dead += overflow != "reject-publish" or answers == ["basic.ack"]
            elif got := peer.poll("q"):
                yield seen(got)
                peer.reject(got)
        yield (left := peer.drain("q"))
        yield peer.take("dead", dead - len(left))


def test_deaths_around_a_retry_loop(compare):
    @compare
    def story(peer):
        peer.declare("work", "wait")
        peer.declare("wait", "work", message_ttl=10)
        peer.publish("work", b"job", expiration="600000")
        for _ in range(3):
            peer.reject(got := peer.get("work"))
            yield seen(got)


def test_dead_letter_is_routed_by_its_own_keys_unless_the_queue_names_one(compare):
    @compare
    def story(peer):
        exchange = peer.exchange("direct", {"by-key": peer.prefix + "q", "by-copy": "copy", "named": "named"})
        peer.declare("q", dead_letter_exchange=exchange)
        peer.declare("naming", dead_letter_exchange=exchange, dead_letter_routing_key="named")
        for queue in ("q", "naming"):
            peer.publish(queue, b"one", headers={"CC": ["copy"]})
            peer.reject(peer.get(queue))
        yield [peer.take(queue, 1) for queue in ("by-key", "by-copy", "named")]


def test_cycle_without_a_rejection_is_cut_and_other_targets_are_served(compare):
    @compare
    def story(peer):
        exchange = peer.exchange("fanout", {"watch": ""})
        peer.declare("q", message_ttl=0, dead_letter_exchange=exchange)
        peer.link.call(1, "queue.bind", queue=peer.prefix + "q", exchange=exchange)
        for body in (b"one", b"two"):
            peer.publish("q", body)
            yield peer.take("watch", 1)


def test_delivery_limit(compare):
    @compare
    def story(peer):
        peer.declare("dead")
        peer.declare("q", "dead", queue_type="quorum", delivery_limit=2)
        peer.publish("q", b"poison")
        peer.consume(2, "q", prefetch=1)
        for _ in range(3):
            peer.reject(got := peer.link.expect("basic.deliver"), requeue=True)
            yield seen(got)
        yield peer.take("dead", 1)


@pytest.mark.parametrize("kind", TYPES)
def test_consumer_priorities(compare, kind):
    @compare
    def story(peer):
        peer.declare("q", queue_type=kind)
        peer.consume(2, "q", prefetch=5, priority=-1)
        peer.consume(3, "q", prefetch=2, priority=5)
        peer.consume(4, "q", prefetch=1)
        peer.publish("q", b"1", b"2", b"3", b"4", b"5")
        yield peer.deliveries(5)


@pytest.mark.parametrize("kind", TYPES)
def test_single_active_consumer(compare, kind):
    @compare
    def story(peer):
        peer.declare("q", queue_type=kind, single_active_consumer=True)
        # RabbitMQ's quorum queue would count a second prefetched delivery as failed, and Leveret would not.
        prefetch = 1 if kind == "quorum" else 2
        peer.consume(2, "q", prefetch=prefetch)
        peer.consume(3, "q", prefetch=9)
        peer.publish("q", b"1", b"2", b"3")
        yield peer.deliveries(prefetch)
        peer.link.call(2, "channel.close", code=200)
        yield peer.deliveries(3)


def test_stream_from_each_kind_of_offset(compare):
    @compare
    def story(peer):
        peer.declare("s", queue_type="stream", max_age="1D")
        peer.publish("s", b"0", b"1", b"2")
        for channel, offset in enumerate(["first", 2, "next"], 2):
            peer.consume(channel, "s", prefetch=9, stream_offset=offset)
        peer.publish("s", b"3")
        yield peer.deliveries(4 + 2 + 1)


@pytest.mark.parametrize("by", [{}, {"hash-header": "user"}, {"hash-property": "message_id"}])
def test_consistent_hash_gives_each_key_one_queue(compare, by):
    @compare
    def story(peer):
        exchange = peer.exchange("x-consistent-hash", {"a": "1", "b": "1"}, **by)
        for number in range(60):
            user = f"user {number % 30}"
            key = str(number) if by else user
            peer.publish(key, user.encode(), exchange=exchange, headers={"user": user}, message_id=user)
        # The two brokers hash differently, so only the shape of the split is compared.
        shares = [Counter(got[0] for got in peer.drain(queue)) for queue in "ab"]
        yield [set(share.values()) for share in shares], sum(map(len, shares))
        for weight in ("heavy", "0", "-1"):
            yield peer.answer("queue.bind", queue=peer.prefix + "a", exchange=exchange, key=weight)


def test_bad_and_meaningless_arguments(compare):
    cases = [
        *({name: value} for name in ("message_ttl", "expires", "max_length") for value in (-1, 0, "x", 1.5)),
        *({"max_length_bytes": value} for value in (-1, True)),
        *({"max_priority": value} for value in (-1, 0, 255, 256, "x")),
        *({name: 1} for name in ("overflow", "dead_letter_exchange", "single_active_consumer", "queue_type")),
        {"overflow": "drop-tail"},
        {"queue_type": "fast"},
        {"message_ttl": -(2**40)},
        {"dead_letter_routing_key": "key"},
        {"queue_type": "stream", "max_age": "7 days"},
        {"queue_mode": "lazy", "unheard_of": [1]},
    ]

    @compare
    def story(peer):
        for number, values in enumerate(cases):
            peer.queues.add(str(number))
            declaration = {"queue": f"{peer.prefix}{number}", "arguments": table(arguments(**values))}
            yield values, peer.answer("queue.declare", durable=True, **declaration)
        peer.declare("q", max_length=1)
        for values in ({"max_length": 2}, {}, {"max_length": 1, "unheard_of": 1}):
            declaration = {"queue": peer.prefix + "q", "arguments": table(arguments(**values))}
            yield values, peer.answer("queue.declare", durable=True, **declaration)
        yield peer.answer("basic.consume", queue=peer.prefix + "q", arguments=table({"x-priority": "high"}))
