"""A consumer's copy of a delivery is a new message, although it has the headers of the original."""

import time

import pika
import pytest

from leveret.client import Message
from tests.stomp.raw import Raw, frame

DEDUPLICATED = {"x-deduplication-id": "order 17"}
HOUR_MS = 3_600_000


def get_counts(client, queue):
    info = client.get_queue(queue)
    return {"ready": info.ready, "held": info.held, "delayed": info.delayed}


def pull_one(client, queue):
    (delivery,) = client.pull(queue, wait=30)
    return delivery


def assert_only_a_delayed_copy_exists(client, queue):
    client.publish(queue, b"the sender's repeat", headers=DEDUPLICATED)
    assert get_counts(client, queue) == {"ready": 0, "held": 0, "delayed": 1}


@pytest.mark.parametrize("copies_all_headers", [True, False])
def test_grpc_transaction_keeps_the_copy_of_the_message_that_it_acks(client, queue, copies_all_headers):
    client.publish(queue, b"job", headers=DEDUPLICATED)
    delivery = pull_one(client, queue)
    headers = (delivery.headers if copies_all_headers else DEDUPLICATED) | {"x-delay": HOUR_MS}
    client.transact(publish=[Message(queue, delivery.body, headers=headers)] * 2, ack=[delivery])
    assert_only_a_delayed_copy_exists(client, queue)


def test_amqp_transaction_keeps_the_copy_of_the_message_that_it_acks(client, queue, channel):
    client.publish(queue, b"job", headers=DEDUPLICATED)
    method, _, body = channel.basic_get(queue)
    channel.tx_select()
    channel.basic_ack(method.delivery_tag)
    channel.basic_publish("", queue, body, pika.BasicProperties(headers=DEDUPLICATED | {"x-delay": HOUR_MS}))
    channel.tx_commit()
    assert_only_a_delayed_copy_exists(client, queue)


def test_stomp_transaction_keeps_the_copy_of_the_message_that_it_acks(single, client, queue):
    client.publish(queue, b"job", headers=DEDUPLICATED)
    link, destination = Raw(single.nodes[0].ports["stomp"]).connect(), f"/amq/queue/{queue}"
    message = link.subscribe(destination, ack="client-individual").message()
    link.call("BEGIN", transaction="t").call("ACK", id=message["ack"], transaction="t")
    link.write(frame("SEND", DEDUPLICATED, b"job", destination=destination, x_delay=HOUR_MS, transaction="t"))
    link.call("COMMIT", transaction="t").close()
    assert_only_a_delayed_copy_exists(client, queue)


def test_transaction_that_acks_another_message_drops_a_duplicate(client, queue):
    client.publish(queue, b"other", headers={"x-deduplication-id": "order 16"})
    client.publish(queue, b"job", headers=DEDUPLICATED)
    client.transact(publish=[Message(queue, b"repeat", headers=DEDUPLICATED)], ack=[pull_one(client, queue)])
    assert [delivery.body for delivery in client.pull(queue, 10)] == [b"job"]


@pytest.mark.parametrize("acks_first", [True, False])
def test_copy_without_a_transaction_is_kept_in_every_round(client, queue, channel, acks_first):
    client.publish(queue, b"job", headers=DEDUPLICATED)
    channel.confirm_delivery()
    for _ in range(3):
        method, properties, body = channel.basic_get(queue, auto_ack=acks_first)
        assert body == b"job"
        client.publish(queue, b"the sender's repeat", headers=DEDUPLICATED)
        channel.basic_publish("", queue, body, properties)
        if not acks_first:
            channel.basic_ack(method.delivery_tag)
    assert [delivery.body for delivery in client.pull(queue, 10)] == [b"job"]


def test_copy_survives_several_rounds_through_a_wait_queue(client, queue):
    route_back = {"x-message-ttl": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
    wait_queue = client.declare_queue(queue + "-wait", arguments=route_back).name
    client.publish(queue, b"job", headers=DEDUPLICATED)
    for _ in range(3):
        delivery = pull_one(client, queue)
        client.publish(wait_queue, delivery.body, properties=delivery.properties)
        client.ack(delivery)
        assert client.get_queue(wait_queue).totals["deduplicated"] == 0
    assert pull_one(client, queue).body == b"job"


def test_second_copy_of_a_redelivered_message_is_a_duplicate(client, queue):
    output_queue = client.declare_queue(queue + "-output").name
    client.publish(queue, b"job", headers=DEDUPLICATED)
    for _ in range(2):
        delivery = pull_one(client, queue)
        client.publish(output_queue, delivery.body, properties=delivery.properties)
        client.requeue(delivery)
    client.publish(output_queue, b"the sender's repeat", headers=DEDUPLICATED)
    assert client.get_queue(output_queue).ready == 1


def test_copies_that_get_a_new_id_are_deduplicated_by_it(client, queue):
    output_queue = client.declare_queue(queue + "-output").name
    for number in range(2):
        client.publish(queue, b"job", headers={"x-deduplication-id": number})
        client.publish(output_queue, b"result", headers=pull_one(client, queue).headers | DEDUPLICATED)
    assert client.get_queue(output_queue).ready == 1


def test_copy_of_a_browsed_message_reschedules_it(client, queue):
    client.publish(queue, b"job", headers=DEDUPLICATED | {"x-delay": 2 * HOUR_MS})
    (original,) = client.browse(queue, headers={"x-delay": 2 * HOUR_MS})
    client.publish(queue, original.body, headers=original.headers | {"x-delay": HOUR_MS})
    client.discard(queue, [original.id])
    assert_only_a_delayed_copy_exists(client, queue)


@pytest.mark.parametrize("delay", [HOUR_MS, str(HOUR_MS), float(HOUR_MS)])
def test_spent_delay_is_delivered_negated_and_delays_no_copy(client, queue, delay):
    client.publish(queue, b"job", headers={"x-delay": delay})
    client.redrive(queue, state="delayed")
    delivery = pull_one(client, queue)
    assert delivery.headers == {"x-delay": -HOUR_MS}
    client.publish(queue, delivery.body, properties=delivery.properties)
    assert get_counts(client, queue) == {"ready": 1, "held": 1, "delayed": 0}
    assert pull_one(client, queue).headers == {"x-delay": -HOUR_MS}


def test_past_deliver_at_does_not_cancel_the_delay_of_a_copy(client, queue):
    client.publish(queue, b"job", headers={"x-deliver-at": int(time.time() * 1000) - 1000})
    delivery = pull_one(client, queue)
    copy = Message(queue, delivery.body, headers=delivery.headers | {"x-delay": HOUR_MS})
    client.transact(publish=[copy], ack=[delivery])
    assert get_counts(client, queue) == {"ready": 0, "held": 0, "delayed": 1}


def test_copies_of_two_messages_with_one_id_from_one_batch_are_both_kept(client, queue):
    client.publish(queue, b"original", headers=DEDUPLICATED)
    original = pull_one(client, queue)
    sources = [DEDUPLICATED, original.headers]
    client.transact(publish=[Message(queue, b"copy", headers=headers) for headers in sources], ack=[original])
    copies = client.pull(queue, 10)
    assert len({copy.headers["x-deduplication-source"] for copy in copies}) == 2


def test_amqp_purge_keeps_a_scheduled_message(client, queue, channel):
    client.publish(queue, b"ready")
    client.publish(queue, b"scheduled", headers={"x-delay": HOUR_MS})
    assert channel.queue_purge(queue).method.message_count == 1
    assert get_counts(client, queue) == {"ready": 0, "held": 0, "delayed": 1}
    assert client.purge_queue(queue) == 1
