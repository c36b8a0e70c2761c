"""`leveret move-in` loses no message at either end. The source is Leveret, or RabbitMQ under `interop`."""

import os
import secrets
import signal
import subprocess

import pika
import pytest

from leveret.client import Client
from tests.amqp.conftest import rabbitmq_ports, rabbitmq_url  # noqa: F401
from tests.cli.conftest import LEVERET
from tests.cluster import wait_until

RABBITMQ = pytest.param("rabbitmq", marks=pytest.mark.interop)
with_rabbitmq_only = pytest.mark.parametrize("source", [RABBITMQ], indirect=True)


class SourceBroker:
    def __init__(self, url, channel):
        self.url, self.channel, self.queue = url, channel, f"move-{secrets.token_hex(4)}"

    def declare_queue(self, **arguments):
        """By default a quorum queue that drops a message on its first return."""
        arguments = arguments or {"x-queue-type": "quorum", "x-delivery-limit": 0}
        self.channel.queue_declare(self.queue, durable=True, arguments=arguments)

    def publish_messages(self, messages):
        count = 0
        for count, (body, properties) in enumerate(messages, 1):  # noqa: B007
            self.channel.basic_publish("", self.queue, body, pika.BasicProperties(**properties))
        wait_until(lambda: self.get_ready_count() == count)

    def get_ready_count(self):
        return self.channel.queue_declare(self.queue, passive=True).method.message_count

    def drain_queue(self):
        messages = []
        while (delivery := self.channel.basic_get(self.queue, auto_ack=True))[0]:
            messages.append((delivery[2], delivery[1]))
        return messages


@pytest.fixture(params=["leveret", RABBITMQ])
def source(request, single):
    url = (
        single.nodes[0].url("amqp") if request.param == "leveret" else request.getfixturevalue("rabbitmq_url")
    )
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        broker = SourceBroker(url, connection.channel())
        yield broker
        broker.channel.queue_delete(broker.queue)


@pytest.fixture
def move_in(leveret, source, queue):
    return lambda *options, status=0: leveret(
        "move-in", source.queue, "--from", source.url, "--to", queue, *options, status=status
    )


def make_messages(count, **properties):
    return [(b"%d" % number, properties) for number in range(count)]


def get_bodies(client, queue):
    return [message.body for message in client.browse(queue, count=10_000)]


def test_messages_with_large_headers_all_move_in_order(source, move_in, client, queue):
    source.declare_queue()
    source.publish_messages((b"%d" % n, {"headers": {"trace": f"{n:05}" * 1000}}) for n in range(600))
    assert move_in() == b"moved 600 messages\n"
    assert get_bodies(client, queue) == [b"%d" % number for number in range(600)]
    assert source.drain_queue() == []


@with_rabbitmq_only
@pytest.mark.parametrize("return_method", ["nack", "reject", "close"])
def test_rabbitmq_counts_every_return_towards_the_delivery_limit(source, return_method):
    source.declare_queue()
    source.publish_messages(make_messages(2))
    channel = source.channel.connection.channel()
    tag = channel.basic_get(source.queue)[0].delivery_tag
    if return_method != "close":
        getattr(channel, f"basic_{return_method}")(tag, requeue=True)
    channel.close()
    assert [body for body, _ in source.drain_queue()] == [b"1"]


@with_rabbitmq_only
@pytest.mark.parametrize("queue_type", ["quorum", "classic"])
def test_refused_message_is_named_and_survives_repeated_runs(source, move_in, client, queue, queue_type):
    source.declare_queue(**{"x-queue-type": "classic"} if queue_type == "classic" else {})
    refused = (b"invalid", {"message_id": "order-7", "headers": {"x-delay": "soon"}})
    source.publish_messages([*make_messages(5), refused, *make_messages(20)[5:]])
    for _ in range(3):
        error = move_in(status=1)
        assert "message_id 'order-7'" in error and "invalid x-delay" in error
        assert ("at the tail" in error) == (queue_type == "quorum")
    assert get_bodies(client, queue) == [body for body, _ in make_messages(20)]
    [(body, properties)] = source.drain_queue()
    assert (body, properties.message_id, properties.headers) == (b"invalid", "order-7", {"x-delay": "soon"})


def test_oversized_message_stays_and_the_others_move(source, leveret, make_cluster):
    url = make_cluster(1, max_message_size=1000).url()
    source.declare_queue(**{"x-queue-type": "quorum", "x-delivery-limit": 1})
    source.publish_messages([(b"first", {}), (b"x" * 10_000, {}), (b"last", {})])
    with Client(url) as client:
        client.declare_queue(source.queue)
        assert "10000 bytes" in leveret("move-in", source.queue, "--from", source.url, "--url", url, status=1)
        assert get_bodies(client, source.queue) == [b"first", b"last"]
    wait_until(source.get_ready_count)
    assert [body for body, _ in source.drain_queue()] == [b"x" * 10_000]


def test_user_id_of_another_user_is_refused_until_it_is_dropped(source, move_in, client, queue, trio):
    user = secrets.token_hex(4)
    client.administer("SetUser", name=user, password="secret")
    client.administer("SetPermission", user=user, vhost="/", configure=".*", write=".*", read=".*")
    url = trio.url().replace("guest:guest", f"{user}:secret")
    source.declare_queue(**{"x-queue-type": "quorum", "x-delivery-limit": 1})
    source.publish_messages(make_messages(3, user_id="guest"))
    assert move_in("--url", url, status=1).count("user_id property set to 'guest'") == 3
    assert move_in("--url", url, "--drop-user-id") == b"moved 3 messages\n"
    assert get_bodies(client, queue) == [b"0", b"1", b"2"]


def test_repeated_deduplication_ids_all_arrive(source, move_in, client, queue, single):
    source.declare_queue()
    client.publish(queue, b"earlier", headers={"x-deduplication-id": "0"})
    source.publish_messages((b"%d" % n, {"headers": {"x-deduplication-id": str(n)}}) for n in range(2))
    assert move_in() == b"moved 2 messages\n"
    assert get_bodies(client, queue) == [b"earlier", b"0", b"1"]
    _, repeated, unique = (message.headers for message in client.browse(queue))
    # A delivery from Leveret is marked as a copy, which the target accepts with its id.
    is_from_leveret = source.url == single.nodes[0].url("amqp")
    assert repeated["x-deduplication-id" if is_from_leveret else "x-original-deduplication-id"] == "0"
    assert unique["x-deduplication-id"] == "1"


@with_rabbitmq_only
def test_ready_message_is_not_delayed_again(source, move_in, client, queue):
    source.declare_queue()
    source.publish_messages(make_messages(1, headers={"x-delay": 600_000}))
    move_in()
    assert [(one.state, one.headers) for one in client.browse(queue)] == [("ready", {"x-delay": -600_000})]


@pytest.mark.parametrize(
    ("definition", "moved_count"),
    [({"max-length": 4}, 0), ({"max-length-bytes": 4}, 4), ({"message-ttl": 0}, 0)],
    ids=["length", "bytes", "ttl"],
)
def test_target_policy_never_drops_a_moved_message(source, move_in, client, queue, definition, moved_count):
    client.administer("SetPolicy", vhost="/", name=queue, pattern=f"^{queue}$", arguments=definition)
    source.declare_queue(**{"x-queue-type": "quorum", "x-delivery-limit": 1})
    source.publish_messages(make_messages(10))
    assert queue in move_in(status=1)
    client.administer("DeletePolicy", vhost="/", name=queue)
    assert get_bodies(client, queue) == [body for body, _ in make_messages(moved_count)]
    wait_until(lambda: source.get_ready_count() == 10 - moved_count)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_run_returns_no_message_to_the_source(source, move_in, client, queue, trio, number):
    source.declare_queue()
    source.publish_messages(make_messages(1500))
    command = [LEVERET, "move-in", source.queue, "--from", source.url, "--to", queue]
    with subprocess.Popen(command, env=os.environ | {"LEVERET_URL": trio.url()}) as process:
        wait_until(lambda: client.get_queue(queue).ready)
        process.send_signal(number)
    move_in()
    assert get_bodies(client, queue) == [body for body, _ in make_messages(1500)]


@with_rabbitmq_only
def test_stream_is_refused_with_the_reason(source, move_in):
    source.declare_queue(**{"x-queue-type": "stream"})
    assert "basic.get not supported" in move_in(status=1)
