"""A dead letter is routed by the headers that its consumer will see, and by all of its routing keys."""

import pika
import pytest

from tests.cluster import wait_until


@pytest.fixture
def source_queue(client, queue):
    """Its dead-letter exchange has the name of `queue`."""
    return client.declare_queue(queue + "-source", arguments={"x-dead-letter-exchange": queue}).name


@pytest.mark.parametrize("header", ["x-first-death-reason", "x-last-death-reason"])
def test_headers_exchange_matches_death_headers(client, queue, source_queue, header):
    client.declare_exchange(queue, "headers")
    for reason in ("rejected", "expired"):
        client.declare_queue(queue + reason)
        client.bind(queue, queue + reason, match={"x-match": "all-with-x", header: reason})
    client.publish(source_queue, b"job")
    client.reject(*client.pull(source_queue))
    assert [client.get_queue(queue + reason).ready for reason in ("rejected", "expired")] == [1, 0]


def test_consistent_hash_exchange_hashes_a_death_header(client, queue):
    client.declare_exchange(queue, "x-consistent-hash", arguments={"hash-header": "x-first-death-queue"})
    targets = [client.declare_queue(f"{queue}-target-{number}").name for number in range(4)]
    for target in targets:
        client.bind(queue, target, "1")
    for number in range(8):
        source = f"{queue}-source-{number}"
        client.declare_queue(source, arguments={"x-dead-letter-exchange": queue, "x-max-length": 0})
        client.publish(source, b"dead letter")
        client.publish("", b"published", exchange=queue, headers={"x-first-death-queue": source})
    for target in targets:
        sources = {b"dead letter": [], b"published": []}
        for delivery in client.pull(target, 100):
            sources[delivery.body].append(delivery.headers["x-first-death-queue"])
        assert sources[b"dead letter"] == sources[b"published"]


def test_dead_letter_is_routed_by_its_hidden_bcc_keys(client, queue, source_queue):
    client.declare_exchange(queue, "direct")
    client.bind(queue, queue, "hidden")
    client.publish(source_queue, b"job", headers={"BCC": ["hidden"]})
    (delivery,) = client.pull(source_queue)
    assert delivery.headers == {}
    client.reject(delivery)
    (dead_letter,) = client.pull(queue)
    assert b"hidden" not in dead_letter.serialized_properties


def test_browse_filters_by_the_delivery_count_that_a_consumer_sees(client, queue):
    client.update_queue(queue, {"x-delivery-limit": 5})
    client.publish(queue, b"job")
    client.requeue(*client.pull(queue))
    assert [message.body for message in client.browse(queue, headers={"x-delivery-count": 1})] == [b"job"]


def test_returned_message_has_no_bcc(queue, channel):
    channel.confirm_delivery()
    properties = pika.BasicProperties(headers={"BCC": [queue + "-missing"], "kept": 1})
    with pytest.raises(pika.exceptions.UnroutableError) as raised:
        channel.basic_publish("", queue + "-missing", b"job", properties, mandatory=True)
    assert raised.value.messages[0].properties.headers == {"kept": 1}


def test_delayed_message_reaches_a_queue_that_is_bound_before_it_is_due(client, queue, channel):
    exchange = f"{queue}-delayed"
    channel.exchange_declare(exchange, "x-delayed-message", arguments={"x-delayed-type": "direct"})
    channel.confirm_delivery()
    for key in ("unbound", "bound later"):
        channel.basic_publish(exchange, key, key.encode(), pika.BasicProperties(headers={"x-delay": 3000}))
    channel.queue_bind(queue, exchange, "bound later")

    (delivery,) = client.pull(queue, 10, wait=15)
    assert (delivery.body, delivery.exchange, delivery.key) == (b"bound later", exchange, "bound later")
    wait_until(lambda: f"amq.delayed.{exchange}" not in [one.name for one in client.queues()])
