"""Random policies and queues of all three types, applied to RabbitMQ and to Leveret."""

import random
import time
from collections import defaultdict
from contextlib import contextmanager

import pika
import pytest

from tests.management.api import Api

pytestmark = pytest.mark.interop

MESSAGE_COUNT = 10
BODY_BYTES = 1000
TIMEOUT_SECONDS = 20
DEAD_LETTER_EXCHANGES = ["dead-a", "dead-b"]
PATTERNS = ["^q", "[02468]$", "^q(?!.*[13]$)", "^q.*(?<![04])$", "^q-(classic|stream)"]
TARGETS = ["all", "queues", "queues", "classic_queues", "quorum_queues", "streams"]
COMMON_VALUES = {
    "dead-letter-exchange": DEAD_LETTER_EXCHANGES,
    "expires": [600_000, 900_000],
    "delivery-limit": [-1, 3, 7],
    "max-age": ["1h", "100Y"],
    "consumer-timeout": [600_000, 2**63 - 1],
    "queue-mode": ["lazy"],
    "queue-version": [2],
    "queue-leader-locator": ["balanced"],
    "dead-letter-strategy": ["at-most-once"],
    "max-in-memory-length": [100],
    "target-group-size": [1],
    "initial-cluster-size": [1],
    "stream-filter-size-bytes": [32],
}
# A scenario has one of these: with both, the result depends on whether a message expires before the next.
LENGTH_VALUES = {
    "max-length": [2, 6],
    "max-length-bytes": [4000, 10**9],
    "overflow": ["drop-head", "reject-publish"],
}
TTL_VALUES = {"message-ttl": [0, 600_000]}
OPERATOR_KEYS = {*LENGTH_VALUES, *TTL_VALUES, "expires", "delivery-limit", "target-group-size"}
CLASSIC_KEYS = {*LENGTH_VALUES, *TTL_VALUES, "expires", "dead-letter-exchange"}
ARGUMENT_KEYS = {
    "classic": CLASSIC_KEYS,
    "quorum": CLASSIC_KEYS | {"delivery-limit"},
    "stream": {"max-length-bytes", "max-age"},
}


def generate_scenario(seed):
    """The policies by their path, and the queues' arguments by name."""
    generator = random.Random(seed)
    limit_values = TTL_VALUES if seed % 4 == 0 else LENGTH_VALUES

    def choose_values(keys):
        limits = [key for key in limit_values if key in keys and generator.random() < 0.5]
        others = generator.sample([key for key in COMMON_VALUES if key in keys], 1)
        return {key: generator.choice((limit_values | COMMON_VALUES)[key]) for key in limits + others}

    policies = {}
    for priority, kind in enumerate(["policies"] * 10 + ["operator-policies"] * 2):
        policies[kind, f"p{priority}"] = {
            "pattern": generator.choice(PATTERNS),
            "apply-to": generator.choice(TARGETS),
            "priority": priority,
            "definition": choose_values(
                COMMON_VALUES | limit_values if kind == "policies" else OPERATOR_KEYS
            ),
        }
    queues = {}
    for queue_type, keys in ARGUMENT_KEYS.items():
        for index in range(5):
            arguments = {"x-" + key: value for key, value in choose_values(keys).items()}
            if queue_type == "stream":  # RabbitMQ deletes only whole segments.
                arguments["x-stream-max-segment-size-bytes"] = BODY_BYTES
            queues[f"q-{queue_type}-{index}"] = arguments | {"x-queue-type": queue_type}
    return policies, queues


class Broker:
    def __init__(self, api, vhost, channel):
        self.api, self.vhost, self.channel = api, vhost, channel
        self.refused = defaultdict(list)

    def apply_scenario(self, policies, queues):
        for name in DEAD_LETTER_EXCHANGES:
            self.channel.exchange_declare(name, "fanout")
            self.channel.queue_declare(name, durable=True)
            self.channel.queue_bind(name, name)
        for (kind, name), policy in policies.items():
            self.api.ok("PUT", f"{kind}/{self.vhost}/{name}", policy)
        self.channel.confirm_delivery()
        for name, arguments in queues.items():
            self.channel.queue_declare(name, durable=True, arguments=arguments)
        for index in range(MESSAGE_COUNT):
            for name in queues:
                try:
                    self.channel.basic_publish("", name, f"{name} {index}".ljust(BODY_BYTES).encode())
                except pika.exceptions.NackError:
                    self.refused[name].append(index)

    def get_effective_policies(self):
        keys = ("policy", "operator_policy", "effective_policy_definition")
        rows = self.api.get(f"queues/{self.vhost}")
        return {row["name"]: [row.get(key) or None for key in keys] for row in rows}

    def is_stream_trimmed(self, name):
        with self.channel.connection.channel() as channel:
            channel.basic_qos(prefetch_count=1)
            deliveries = channel.consume(name, arguments={"x-stream-offset": "first"}, inactivity_timeout=10)
            return next(deliveries)[2].split()[1] != b"0"

    def count_messages(self, name):
        return self.channel.queue_declare(name, passive=True).method.message_count

    def drain_queue(self, name):
        """Each message as the queue that it was published to, and its index."""
        messages = []
        while body := self.channel.basic_get(name, auto_ack=True)[2]:
            origin, index = body.decode().split()
            messages.append((origin, int(index)))
        return messages


@contextmanager
def connect_broker(ports, vhost):
    api = Api(ports["http"])
    api.put(f"vhosts/{vhost}")
    api.put(f"permissions/{vhost}/guest", configure=".*", write=".*", read=".*")
    try:
        with pika.BlockingConnection(
            pika.ConnectionParameters("127.0.0.1", ports["amqp"], vhost)
        ) as connection:
            yield Broker(api, vhost, connection.channel())
    finally:
        api.ok("DELETE", f"vhosts/{vhost}")


def assert_converges(observe, rabbitmq, leveret):
    """RabbitMQ expires messages, deletes segments and collects statistics in the background."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (expected := observe(rabbitmq)) != (actual := observe(leveret)) and time.monotonic() < deadline:
        time.sleep(0.2)
    assert actual == expected


@pytest.mark.parametrize("seed", range(4))
def test_effective_policies_and_surviving_messages_equal_rabbitmqs(single, rabbitmq_ports, seed):
    policies, queues = generate_scenario(seed)
    streams = [name for name in queues if "stream" in name]
    with (
        connect_broker(rabbitmq_ports, f"policies-{seed}") as rabbitmq,
        connect_broker(single.nodes[0].ports, f"policies-{seed}") as leveret,
    ):
        rabbitmq.apply_scenario(policies, queues)
        leveret.apply_scenario(policies, queues)
        assert_converges(Broker.get_effective_policies, rabbitmq, leveret)
        assert_converges(
            lambda one: {name: one.is_stream_trimmed(name) for name in streams}, rabbitmq, leveret
        )

        assert leveret.refused.keys() == rabbitmq.refused.keys()
        # RabbitMQ's quorum queues refuse publishes only after they have exceeded their limit by a message.
        overshooting = [name for name in leveret.refused if "quorum" in name]
        for name in overshooting:
            first_refused = leveret.refused[name][0]
            assert rabbitmq.refused[name][0] in (first_refused, first_refused + 1)
            assert leveret.drain_queue(name) == rabbitmq.drain_queue(name)[:first_refused]

        names = [name for name in (*queues, *DEAD_LETTER_EXCHANGES) if name not in streams + overshooting]
        assert_converges(lambda one: {name: one.count_messages(name) for name in names}, rabbitmq, leveret)
        for name in names:
            assert sorted(leveret.drain_queue(name)) == sorted(rabbitmq.drain_queue(name)), name
