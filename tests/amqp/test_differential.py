"""Seeded random methods, wrong ones included, must get the same answers from Leveret and RabbitMQ.

RABBITMQ_URL names a running RabbitMQ 4.2, or RABBITMQ_PREFIX an installed one.
DIFFERENTIAL_SEEDS, as first:last, picks other runs.
"""

import os
import random
import re
import select
import time
import uuid

import pytest

from leveret.model.fields import plain_table
from leveret.model.properties import decode_properties
from leveret.wire.amqp import frames, methods
from tests.amqp.raw import Raw, header, properties, publication, table

pytestmark = pytest.mark.interop

SEEDS = range(*map(int, os.environ.get("DIFFERENTIAL_SEEDS", "0:20").split(":")))
STEPS = 150
CONNECTIONS, CHANNELS, PROBE = (0, 1), (1, 2), 9
KEYS = ["", "a", "b", "a.b", "a.b.c"]
PATTERNS = [*KEYS, "#", "*", "a.*", "a.#", "#.c", "*.#.b"]
CLOSES = ("channel.close", "connection.close")


class Broker:
    """Two connections to one broker. A step's answer is all that either of them hears because of it."""

    def __init__(self, url, pause):
        self.url, self.pause = url, pause
        self.links, self.confirmed = {}, {}
        for number in CONNECTIONS:
            self.connect(number)

    def connect(self, number):
        link = self.links[number] = Raw(self.url).open((*CHANNELS, PROBE))
        link.probe = link.call(PROBE, "queue.declare", exclusive=True)["queue"]
        self.confirmed |= {(number, channel): 0 for channel in CHANNELS}

    def step(self, number, channel, data, at_least=0):
        self.heard = []
        # A channel answers in order, and access.request does nothing: its answer marks the step's end.
        # Nothing may follow a close or a commit until it is answered.
        alone = data in (
            methods.encode(channel, "channel.close", code=200),
            methods.encode(channel, "tx.commit"),
        )
        self.links[number].write(data if alone else data + methods.encode(channel, "access.request"))
        while self.hear(number) not in ("access.request-ok", "channel.close-ok", "tx.commit-ok", *CLOSES):
            pass
        time.sleep(self.pause)
        for each in (number, 1 - number):
            self.links[each].send(PROBE, "queue.declare", queue=self.links[each].probe, passive=True)
            while self.hear(each) not in ("probe", "connection.close"):
                pass
        deadline = time.monotonic() + 20 * self.pause + 0.5
        while len(self.heard) < at_least and time.monotonic() < deadline:
            for each, link in self.links.items():
                if link.inbox or select.select([link.socket], [], [], 0.002)[0]:
                    self.hear(each)
        return sorted(self.heard, key=lambda event: event[:3])

    def hear(self, number):
        link = self.links[number]
        got = link.skipped.popleft() if link.skipped else link.read()
        if got.channel == PROBE:
            return "probe"
        where = (number, got.channel)
        if got.name in ("basic.ack", "basic.nack"):
            first = self.confirmed[where] + 1 if got["multiple"] else got["tag"]
            self.heard += [
                (*where, got.name, {"tag": tag}, None, None) for tag in range(first, got["tag"] + 1)
            ]
            self.confirmed[where] = got["tag"]
        elif got.name != "access.request-ok":
            fields = {field: comparable(value) for field, value in got.fields.items() if field != "text"}
            self.heard.append((*where, got.name, fields, timeless(got.properties), got.body))
        if got.name == "connection.close":
            link.send(0, "connection.close-ok")
            link.socket.close()
            self.connect(number)
        elif got.name in ("channel.close", "channel.close-ok"):
            if got.name == "channel.close":
                link.send(got.channel, "channel.close-ok")
            link.call(got.channel, "channel.open")
            self.confirmed[where] = 0
        return got.name

    def clean_up(self, script):
        for link in self.links.values():
            link.socket.close()
        link = Raw(self.url).open()
        for exchange in script.exchanges:
            link.call(1, "exchange.delete", name=exchange)
        for queue in (*script.queues, script.morgue):
            link.send(1, "queue.delete", queue=queue)
            if (
                link.expect("queue.delete-ok", "channel.close").name == "channel.close"
            ):  # Exclusive, and going.
                link.send(1, "channel.close-ok")
                link.call(1, "channel.open")
        link.socket.close()


def comparable(value):
    return re.sub(r"^(amq\.gen|amq\.ctag)-.*", r"\1", value) if isinstance(value, str) else value


def timeless(data):
    """Properties byte for byte, but for those of a dead letter, which say when it died."""
    if not data or b"x-death" not in data:
        return data
    decoded = decode_properties(data)
    decoded.headers = plain_table(decoded.headers)
    for death in decoded.headers["x-death"]:
        del death["time"]
    return decoded


class Script:
    """Chooses each step. It keeps to one consumer for each queue and each channel, because the order
    in which several are served is the broker's choice."""

    def __init__(self, seed, prefix):
        self.random = random.Random(seed)
        self.queues = [f"{prefix}-q{number}" for number in range(3)]
        # Never deleted or full: a dead letter with nowhere to go is kept by Leveret and lost by RabbitMQ.
        self.morgue = f"{prefix}-dead"
        self.exchanges = [f"{prefix}-x{number}" for number in range(3)]
        self.kinds = {name: self.pick("direct", "fanout", "topic", "headers") for name in self.exchanges}
        self.flags = {name: self.queue_flags() for name in self.queues}
        self.features = {name: self.queue_features() for name in self.queues}
        self.consuming, self.tags, self.count = {}, {}, 0

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def queue(self):
        return self.pick("", "missing", "amq.missing") if self.chance(0.06) else self.pick(*self.queues)

    def exchange(self):
        return self.pick("", "missing", "amq.missing") if self.chance(0.06) else self.pick(*self.exchanges)

    def queue_flags(self):
        return {"durable": self.chance(0.5), "exclusive": self.chance(0.15), "auto_delete": self.chance(0.15)}

    def queue_features(self):
        features = self.pick(
            {},
            {},
            {"x-max-length": 2},
            {"x-max-length-bytes": 6},
            {"x-max-length": 1, "x-overflow": self.pick("reject-publish", "reject-publish-dlx")},
            {"x-max-priority": 3},
        )
        if self.chance(0.4):
            features |= {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": self.morgue}
        return features

    def headers(self):
        return {name: self.pick(1, "1", True, None) for name in ("h", "i", "x-j") if self.chance(0.4)}

    def binding(self):
        arguments = {}
        if self.chance(0.3):
            arguments = self.headers() | {
                "x-match": self.pick("all", "any", "all-with-x", "any-with-x", "most")
            }
        return {"key": self.pick(*PATTERNS), "arguments": table(arguments)}

    def tag(self):
        held = self.tags.get(self.where)
        return self.pick(*held) if held and self.chance(0.9) else self.pick(0, 1, 999)

    def next(self):
        self.count += 1
        self.where = (self.pick(*CONNECTIONS), self.pick(*CHANNELS))
        self.channel = self.where[1]
        settling = 12 if self.tags.get(self.where) else 0.7
        weights = {
            self.declare_queue: 9, self.declare_exchange: 6, self.bind: 10, self.unbind: 2, self.publish: 25,
            self.get: 8, self.consume: 5, self.cancel: 2, self.settle: settling, self.delete: 2, self.mode: 7,
            self.blunder: 0.7,
        }  # fmt: skip
        if self.count <= 12:
            weights = {self.declare_queue: 1, self.declare_exchange: 1}
        self.told = None
        data = self.random.choices(list(weights), weights.values())[0]()
        return *self.where, data

    def method(self, name, /, **fields):
        self.told = (name, fields)
        return methods.encode(self.channel, name, **fields)

    def declare_queue(self):
        queue = self.queue()
        flags = self.flags[queue] if queue in self.flags and self.chance(0.85) else self.queue_flags()
        arguments = self.features.get(queue, {})
        if self.chance(0.08):
            name = self.pick("x-message-ttl", "x-expires", "x-max-length", "x-max-length-bytes", "unknown")
            arguments = {name: self.pick(600_000, 700_000, -1, "soon")}
        if queue not in self.queues:  # Nothing would delete it.
            flags = flags | {"exclusive": True}
        passive = self.chance(0.3 if self.count > 12 else 0) or queue == "missing"
        return self.method(
            "queue.declare",
            queue=queue,
            passive=passive,
            no_wait=self.chance(0.1),
            arguments=table(arguments),
            **flags,
        )

    def declare_exchange(self):
        name = self.pick("amq.direct", "amq.topic") if self.chance(0.05) else self.exchange()
        kind = self.kinds.get(name, "direct") if self.chance(0.95) else self.pick("direct", "topic", "odd")
        arguments = {"alternate-exchange": self.pick(*self.exchanges, 7)} if self.chance(0.1) else {}
        return self.method(
            "exchange.declare",
            name=name,
            kind=kind,
            durable=self.chance(0.9),
            auto_delete=self.chance(0.05),
            passive=self.chance(0.1) or name == "missing",
            internal=self.chance(0.04),
            no_wait=self.chance(0.1),
            arguments=table(arguments),
        )

    def bind(self, verb="bind"):
        if self.chance(0.25):
            ends = {"source": self.exchange(), "destination": self.exchange()}
            return self.method(f"exchange.{verb}", **ends, **self.binding())
        return self.method(f"queue.{verb}", queue=self.queue(), exchange=self.exchange(), **self.binding())

    def unbind(self):
        return self.bind("unbind")

    def publish(self):
        exchange = "" if self.chance(0.4) else self.exchange()
        keys = KEYS if exchange else [*self.queues, "nowhere"]
        given = {"headers": self.headers()} if self.chance(0.4) else {}
        if self.chance(0.1):
            given["headers"] = {
                self.pick("CC", "BCC"): self.pick([self.pick(*keys)], [self.pick(*keys), 5], "a")
            }
        if self.chance(0.06):
            given |= self.pick(
                {"user_id": "guest"},
                {"user_id": "other"},
                {"expiration": "600000"},
                {"expiration": "soon"},
                {"expiration": "-1"},
                {"reply_to": "amq.rabbitmq.reply-to"},
                {"delivery_mode": 2},
                {"priority": 200},
            )
        if self.chance(0.3):
            given.setdefault("priority", self.pick(0, 1, 2))
        fields = {"exchange": exchange, "key": self.pick(*keys), "mandatory": self.chance(0.4)}
        self.told = ("basic.publish", fields | given)
        body = str(self.count).encode() * self.pick(0, 1, 1, 1, 1, 3000)
        return publication(self.channel, body, properties(**given), **fields)

    def get(self):
        queue = self.morgue if self.chance(0.2) else self.queue()
        return self.method("basic.get", queue=queue, no_ack=self.chance(0.3))

    def consume(self):
        self.wanted = self.pick(*self.queues, *self.queues, "missing")
        # With a second consumer, ask for what must fail: its tag again, or the queue to itself.
        exclusive = self.wanted in self.consuming.values() or self.chance(0.1)
        return self.method(
            "basic.consume", queue=self.wanted, consumer="c", no_ack=self.chance(0.2), exclusive=exclusive
        )

    def cancel(self):
        return self.method("basic.cancel", consumer=self.pick("c", "c", "c", "other"))

    def settle(self):
        multiple, requeue = self.chance(0.3), self.chance(0.6)
        name, fields = self.pick(
            ("basic.ack", {"multiple": multiple}),
            ("basic.nack", {"multiple": multiple, "requeue": requeue}),
            ("basic.reject", {"requeue": requeue}),
        )
        return self.method(name, tag=self.tag(), **fields)

    def delete(self):
        if self.chance(0.3):
            return self.method("exchange.delete", name=self.exchange(), if_unused=self.chance(0.5))
        if self.chance(0.5):
            return self.method("queue.purge", queue=self.queue())
        return self.method(
            "queue.delete", queue=self.queue(), if_unused=self.chance(0.4), if_empty=self.chance(0.4)
        )

    def mode(self):
        name, fields = self.pick(
            ("basic.qos", {"count": self.pick(0, 1, 2), "shared": self.chance(0.3)}),
            ("basic.qos", {"count": 1}),
            ("basic.recover", {"requeue": True}),
            ("confirm.select", {"no_wait": self.chance(0.2)}),
            # A transaction that a queue refuses is where the two are meant to differ.
            ("basic.qos" if "x-overflow" in str(self.features) else "tx.select", {}),
            ("tx.commit", {}),
            ("tx.commit", {}),
            ("tx.rollback", {}),
            ("channel.flow", {"active": True}),
            ("channel.close", {"code": 200}),
        )
        return self.method(name, **fields)

    def blunder(self):
        channel = self.channel
        publish = methods.encode(channel, "basic.publish")
        self.told, data = self.pick(
            ("open twice", methods.encode(channel, "channel.open")),
            ("unopened channel", methods.encode(5, "basic.qos")),
            ("channel method on 0", methods.encode(0, "basic.qos")),
            ("connection method on a channel", methods.encode(channel, "connection.tune-ok")),
            ("a server's method", methods.encode(channel, "basic.qos-ok")),
            ("prefetch size", methods.encode(channel, "basic.qos", size=1)),
            ("recover in place", methods.encode(channel, "basic.recover")),
            ("stop the flow", methods.encode(channel, "channel.flow")),
            ("immediate", publication(channel, immediate=True)),
            ("header alone", header(channel, 1)),
            ("body alone", frames.frame(frames.BODY, channel, b"x")),
            ("no header", publish + publish),
            ("no body", publish + header(channel, 1) + publish),
            ("unknown frame", frames.frame(7, channel, b"")),
            ("heartbeat on a channel", frames.frame(frames.HEARTBEAT, channel, b"")),
            ("bad frame end", methods.encode(channel, "tx.select")[:-1] + b"\0"),
        )
        return data

    def observe(self, events):
        for number, channel, name, fields, _, _ in events:
            where = (number, channel)
            if name in ("basic.deliver", "basic.get-ok"):
                self.tags[where] = [*self.tags.get(where, [])[-2:], fields["tag"]]
            elif name == "basic.consume-ok":
                self.consuming[where] = self.wanted
            elif name in ("basic.cancel", "basic.cancel-ok") and fields["consumer"] == "c":
                self.consuming.pop(where, None)
            elif name in ("channel.close-ok", *CLOSES):
                for each in [channel] if channel else CHANNELS:
                    self.consuming.pop((number, each), None)
                    self.tags.pop((number, each), None)


def first_difference(seed, url, rabbitmq_url, pause):
    prefix = uuid.uuid4().hex[:8]
    script = Script(seed, prefix)
    leveret, peer = Broker(url, pause / 4), Broker(rabbitmq_url, pause)
    for broker in (leveret, peer):
        broker.links[0].call(PROBE, "queue.declare", queue=script.morgue)
    story = []
    try:
        for _ in range(STEPS):
            step = script.next()
            ours = leveret.step(*step)
            theirs = peer.step(*step, at_least=len(ours))
            story.append(f"{step[:2]} {script.told} -> {[event[:4] for event in theirs]}")
            if ours != theirs:
                return "\n".join([*story, f"Leveret:  {str(ours)[:1500]}", f"RabbitMQ: {str(theirs)[:1500]}"])
            script.observe(ours)
    finally:
        leveret.clean_up(script)
        peer.clean_up(script)
    return None


@pytest.mark.parametrize("seed", SEEDS)
def test_random_methods_get_rabbitmqs_answers(seed, url, rabbitmq_url):
    # RabbitMQ finishes some steps after it has answered, so a difference must outlast slower runs.
    for pause in (0, 0.02, 0.1):
        if (difference := first_difference(seed, url, rabbitmq_url, pause)) is None:
            return
    pytest.fail(difference, pytrace=False)
