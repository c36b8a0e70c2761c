"""The forms in which client libraries send times, numbers, ids and options that are not set."""

import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pika
import pytest

from leveret.client import BrokerError, Client
from leveret.model.fields import Field, typed_table
from leveret.model.message import Traits, traits_of
from leveret.model.properties import Properties
from tests.cluster import wait_until


def get_traits(headers=(), **properties):
    return traits_of(Properties(headers=typed_table(dict(headers)), **properties), 5000)


@pytest.mark.parametrize("name", ["x-delay", "x-deliver-at", "x-order-key", "x-deduplication-id"])
@pytest.mark.parametrize("value", [None, "", b""])
def test_void_or_empty_header_is_ignored(client, queue, name, value):
    for _ in range(2):
        client.publish(queue, b"job", headers={name: value})
    assert [delivery.headers for delivery in client.pull(queue, 10)] == [{name: value}] * 2


@pytest.mark.parametrize("value", ["1500.0", b"1500", "+1500", 1500.0, Decimal("1500.00"), 1499.01, "1499.5"])
def test_delay_is_read_from_any_number_and_rounded_up(value):
    assert get_traits({"x-delay": value}) == Traits(delay=1500)


@pytest.mark.parametrize(
    ("expiration", "ttl"),
    [("1500.0", 1500), ("0.25", 1), ("+5", 5), ("0" * 30 + "5", 5), ("315360000000", 315_360_000_000)],
)
def test_expiration_is_read_from_any_number_and_rounded_up(expiration, ttl):
    assert get_traits(expiration=expiration) == Traits(ttl=ttl)


def test_expiration_written_for_never_is_accepted(client, queue):
    client.publish(queue, b"job", properties=Properties(expiration=str(2**63 - 1)))
    assert [delivery.body for delivery in client.pull(queue)] == [b"job"]


@pytest.mark.parametrize("name", ["x-order-key", "x-deduplication-id"])
@pytest.mark.parametrize(
    "values",
    [
        ["60000", b"60000", 60000, 60000.0, Decimal("60000.0"), Field("u", 60000), Field("T", 60000)],
        ["1.5", 1.5, Decimal("1.50"), Field("f", 1.5)],
    ],
)
def test_equal_values_of_different_types_are_one_id(name, values):
    assert {get_traits({name: value}) for value in values} == {get_traits({name: values[0]})}


def test_deliver_at_as_a_datetime_is_never_early(client, queue):
    deliver_at = (datetime.now(UTC) + timedelta(hours=1)).replace(microsecond=930_400)
    client.publish(queue, b"job", headers={"x-deliver-at": deliver_at})
    (message,) = client.browse(queue)
    assert 0 <= message.due_at - deliver_at.timestamp() * 1000 < 30_000


def test_deliver_at_that_an_amqp_client_truncates_is_never_early(client, queue, channel):
    deliver_at = (datetime.now(UTC) + timedelta(hours=1)).replace(microsecond=930_400)
    channel.confirm_delivery()
    channel.basic_publish("", queue, b"job", pika.BasicProperties(headers={"x-deliver-at": deliver_at}))
    (message,) = client.browse(queue)
    assert 0 <= message.due_at - deliver_at.timestamp() * 1000 < 1000


@pytest.fixture
def time_between_messages(client, queue):
    """Within the second of the first of two retained and acked messages."""
    client.update_queue(queue, {"x-max-age": "1h"})
    wait_until(lambda: 0.01 < time.time() % 1 < 0.5)
    client.publish(queue, b"before")
    time.sleep(0.05)
    middle = datetime.now(UTC)
    time.sleep(0.05)
    client.publish(queue, b"after")
    client.ack(*client.pull(queue, 2))
    return middle


def test_rewind_to_a_datetime_keeps_its_fraction(client, queue, time_between_messages):
    assert client.rewind(queue, time_between_messages) == 1


def test_stream_offset_as_a_datetime_keeps_its_fraction(client, queue, time_between_messages):
    with client.consume(queue, limit=1, arguments={"x-stream-offset": time_between_messages}) as reader:
        assert [delivery.body for delivery in reader] == [b"after"]


def test_impersonator_may_set_another_user_id_while_it_has_the_tag(single, client, queue):
    def set_tags(*tags):
        client.administer("SetUser", name=queue, password="secret", tags=tags, set_tags=True)

    set_tags("impersonator")
    client.administer("SetPermission", user=queue, vhost="/", configure="", write=".*", read="")
    with Client(f"grpc://{queue}:secret@{single.nodes[0].address()}") as impersonator:
        impersonator.publish(queue, b"job", properties=Properties(user_id="alice"))
        assert [delivery.properties.user_id for delivery in client.pull(queue)] == ["alice"]
        set_tags()
        with pytest.raises(BrokerError, match="user_id"):
            impersonator.publish(queue, b"job", properties=Properties(user_id="alice"))


def test_quorum_queue_without_a_delivery_limit_reports_the_delivery_count(client, queue, channel):
    name = queue + "-quorum"
    client.declare_queue(name, arguments={"x-queue-type": "quorum", "x-delivery-limit": -1})
    client.publish(name, b"job")
    channel.basic_reject(channel.basic_get(name)[0].delivery_tag, requeue=True)
    assert channel.basic_get(name)[1].headers == {"x-delivery-count": 1}
