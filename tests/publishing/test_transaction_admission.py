"""A queue admits the messages of a transaction by the same rule as any others."""

import pytest

from leveret.client import BrokerError, Code, Message

DEDUPLICATED = {"x-deduplication-id": "order 17"}


@pytest.fixture
def limited_queue(client, queue):
    client.update_queue(queue, {"x-max-length": 1, "x-overflow": "reject-publish"})
    return queue


def test_duplicate_to_a_full_queue_is_confirmed_and_dropped(client, limited_queue):
    client.publish(limited_queue, b"first", headers=DEDUPLICATED)
    client.transact(publish=[Message(limited_queue, b"repeat", headers=DEDUPLICATED)])
    info = client.get_queue(limited_queue)
    assert (info.ready, info.totals["deduplicated"]) == (1, 1)


def test_duplicates_within_a_transaction_need_room_for_one(client, limited_queue):
    client.transact(publish=[Message(limited_queue, body, headers=DEDUPLICATED) for body in (b"1", b"2")])
    assert [delivery.body for delivery in client.pull(limited_queue, 10)] == [b"1"]


def test_waiting_consumer_makes_room_up_to_its_prefetch(client, limited_queue, channel):
    channel.basic_qos(prefetch_count=3)
    channel.basic_consume(limited_queue, lambda *_: None)
    with pytest.raises(BrokerError) as raised:
        client.transact(publish=[Message(limited_queue, b"job")] * 5)
    assert (raised.value.code, client.get_queue(limited_queue).held) == (Code.QUEUE_FULL, 0)
    client.transact(publish=[Message(limited_queue, b"job")] * 4)
    info = client.get_queue(limited_queue)
    assert (info.ready, info.held) == (1, 3)


@pytest.mark.parametrize("headers", [None, {"x-order-key": "k"}])
def test_own_ack_makes_room(client, limited_queue, headers):
    with client.consume(limited_queue, prefetch=2 if headers else 1) as consumer:
        for body in (b"1", b"2"):
            client.publish(limited_queue, body, headers=headers)
        deliveries = iter(consumer)
        client.transact(publish=[Message(limited_queue, b"3", headers=headers)], ack=[next(deliveries)])
        assert next(deliveries).body == b"2"
        assert [message.body for message in client.browse(limited_queue)] == [b"2", b"3"]


def test_refused_message_is_counted_and_nothing_else_happens(client, limited_queue):
    dead_letter_queue = client.declare_queue(limited_queue + "-dead").name
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead_letter_queue}
    client.update_queue(limited_queue, route | {"x-overflow": "reject-publish-dlx"})
    with pytest.raises(BrokerError, match="length limit"):
        client.transact(publish=[Message(limited_queue, b"fits"), Message(limited_queue, b"refused")])
    info = client.get_queue(limited_queue)
    assert (info.ready, info.totals["refused"]) == (0, 1)
    assert [delivery.body for delivery in client.pull(dead_letter_queue, 10)] == []
