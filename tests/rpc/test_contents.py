"""The queue features, as far as the API must carry them. Their behaviour is tested in the machine."""

import pytest

from leveret.client import BrokerError, Client, Code, Message, Properties


@pytest.fixture
def client(trio):
    with Client(trio.url()) as client:
        yield client


def bodies(messages):
    return [message.body for message in messages]


def test_browse_filters_and_pages_and_changes_nothing(client, queue):
    client.wait(client.send(*(Message(queue, b"%d" % n, headers={"odd": n % 2 == 1}) for n in range(2500))))
    assert bodies(client.browse(queue, count=5000)) == [b"%d" % n for n in range(2500)]
    [found] = client.browse(queue, headers={"odd": True}, contains=b"2499", key=queue)
    assert (found.state, found.headers) == ("ready", {"odd": True})
    assert bodies(client.browse(queue, start=found.id)) == [b"2499"]
    assert client.browse(queue, key="") == []
    assert client.get_queue(queue).ready == 2500


def test_delayed_messages_are_listed_cancelled_and_hurried(client, queue):
    for body in (b"cancel", b"hurry"):
        client.publish(queue, body, headers={"x-delay": 3_600_000})
    cancel, _ = client.browse(queue, states=["delayed"])
    assert cancel.due_at - cancel.enqueued_at == 3_600_000
    assert client.discard(queue, [cancel.id]) == 1
    assert client.redrive(queue, state="delayed") == 1
    assert bodies(client.pull(queue, 9)) == [b"hurry"]


def test_poison_message_is_counted_parked_and_redriven(client, queue):
    client.update_queue(queue, {"x-delivery-limit": 1})
    client.publish(queue, b"poison", properties=Properties(app_id="shop"))
    for count in range(2):
        [delivery] = client.pull(queue)
        assert delivery.delivery_count == count
        client.requeue(delivery)
    [parked] = client.browse(queue)
    assert (parked.state, parked.properties.app_id, client.get_queue(queue).parked) == ("parked", "shop", 1)
    other = client.declare_queue().name
    assert client.redrive(queue, [parked.id], target=other) == 1
    assert bodies(client.pull(other)) == [b"poison"]
    assert not client.update_queue(queue, {"x-delivery-limit": None}).arguments


def test_paused_queue_delivers_when_resumed(client, queue):
    assert client.update_queue(queue, paused=True).paused
    client.publish(queue, b"later")
    assert client.update_queue(queue, {"x-max-length": 9}).paused
    assert client.pull(queue, wait=0.05) == []
    client.update_queue(queue, paused=False)
    assert bodies(client.pull(queue)) == [b"later"]


def test_held_message_is_extended_and_released_and_its_late_ack_is_reported(client, queue):
    client.publish(queue, b"slow")
    with client.consume(queue, limit=1) as consumer:
        delivery = next(consumer)
        client.extend(delivery, hold=86_400)
        [held] = client.browse(queue)
        assert "127.0.0.1" in held.holder
        assert held.due_at - held.enqueued_at >= 86_400_000
        client.release(queue, [held.id])
        consumer.ack(delivery)
        for late in (consumer.flush, lambda: client.extend(delivery, hold=1)):
            with pytest.raises(BrokerError) as raised:
                late()
            assert raised.value.code is Code.STALE
    assert bodies(client.pull(queue)) == [b"slow"]


def test_retained_messages_are_replayed_and_rewound(client):
    queue = client.declare_queue(arguments={"x-max-age": "1h"}).name
    client.wait(client.send(Message(queue, b"a"), Message(queue, b"b")))
    client.ack(*client.pull(queue, 2))
    with client.consume(queue, limit=2, arguments={"x-stream-offset": "first"}) as consumer:
        replayed = list(consumer)
    assert bodies(replayed) == [b"a", b"b"]
    assert client.rewind(queue, replayed[1].headers["x-stream-offset"]) == 1
    assert bodies(client.pull(queue, 9)) == [b"b"]


def test_pull_of_large_properties_fits_the_default_receive_limit(api, client, queue):
    client.wait(client.send(*(Message(queue, b"%d" % n, headers={"h": "x" * 100_000}) for n in range(60))))
    first = api.drain(queue)
    assert 0 < len(first) < 60
    while rest := api.drain(queue):
        first += rest
    assert first == [b"%d" % n for n in range(60)]


def test_an_exclusive_queue_is_closed_to_other_connections(client):
    with client.subscribe() as owner:
        queue = owner.queue
        for call in (
            lambda: client.browse(queue),
            lambda: client.redrive(queue, state="ready", target=queue),
            lambda: client.discard(queue, [0]),
            lambda: client.release(queue, [0]),
            lambda: client.rewind(queue),
            lambda: client.update_queue(queue, paused=True),
        ):
            with pytest.raises(BrokerError, match="exclusive to another") as raised:
                call()
            assert raised.value.code is Code.LOCKED


def test_a_conflict_is_told_in_the_words_of_arguments(client, queue):
    with pytest.raises(BrokerError, match="exists with none, not 5"):
        client.declare_queue(queue, arguments={"x-max-length": 5})
    client.declare_exchange(queue)
    with pytest.raises(BrokerError, match="exists with false, not true"):
        client.declare_exchange(queue, internal=True)
    with pytest.raises(BrokerError, match="exists with none, not 'other'"):
        client.declare_exchange(queue, arguments={"alternate-exchange": "other"})
