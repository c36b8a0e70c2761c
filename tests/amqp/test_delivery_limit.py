"""Which returned deliveries count towards `x-delivery-limit`."""

import asyncio

import aio_pika
import pika
import pytest

from leveret.client import Client
from tests.cluster import wait_until

MESSAGE_COUNT = 50
DELIVERY_LIMIT = 2


@pytest.fixture
def client(single):
    with Client(single.url()) as client:
        yield client


@pytest.fixture
def queue(link):
    name = link.declare({"x-delivery-limit": DELIVERY_LIMIT})
    for index in range(MESSAGE_COUNT):
        link.publish(1, b"%d" % index, key=name)
    assert link.count(name) == MESSAGE_COUNT
    return name


def get_ready_and_parked_counts(client, queue):
    wait_until(lambda: not client.get_queue(queue).held, "no unacked deliveries")
    info = client.get_queue(queue)
    return info.ready, info.parked


def consume_all(link, queue):
    expected_count = link.count(queue)
    link.call(1, "basic.consume", queue=queue, consumer="worker")
    return link.deliveries(expected_count)


def close_channel(link):
    link.call(1, "channel.close", code=200)


def close_connection(link):
    link.call(0, "connection.close", code=200)


def close_socket(link):
    link.call(1, "basic.qos")  # The broker has read every earlier frame.
    link.socket.close()


def cancel_and_close(link):
    link.call(1, "basic.cancel", consumer="worker")
    close_channel(link)


def recover_and_close(link):
    link.call(1, "basic.cancel", consumer="worker")
    link.call(1, "basic.recover", requeue=True)
    close_channel(link)


def cancel_and_nack(link):
    link.call(1, "basic.cancel", consumer="worker")
    link.send(1, "basic.nack", tag=0, multiple=True, requeue=True)
    close_channel(link)


def nack_and_close(link):
    link.send(1, "basic.nack", tag=0, multiple=True, requeue=True)
    close_channel(link)


SHUTDOWNS = [
    close_channel,
    close_connection,
    close_socket,
    cancel_and_close,
    recover_and_close,
    cancel_and_nack,
    nack_and_close,
]


@pytest.mark.parametrize("shut_down", SHUTDOWNS)
@pytest.mark.parametrize(("ack_count", "expected"), [(1, (47, 0)), (0, (49, 1))], ids=["healthy", "poison"])
def test_shutdown_counts_only_the_oldest_delivery(dial, url, client, queue, shut_down, ack_count, expected):
    for _ in range(DELIVERY_LIMIT + 1):
        worker = dial(url).open()
        for delivery in consume_all(worker, queue)[:ack_count]:
            worker.send(1, "basic.ack", tag=delivery["tag"])
        shut_down(worker)
        counts = get_ready_and_parked_counts(client, queue)
    assert counts == expected


def test_recover_counts_only_the_oldest_delivery(link, client, queue):
    consume_all(link, queue)
    for expected_count in (50, 50, 49):
        link.call(1, "basic.recover", requeue=True)
        link.deliveries(expected_count)
    assert (client.get_queue(queue).held, client.get_queue(queue).parked) == (49, 1)


def test_every_nack_of_a_running_consumer_counts(link, client, queue):
    link.call(1, "basic.consume", queue=queue)
    for _ in range(DELIVERY_LIMIT + 1):
        for delivery in link.deliveries(MESSAGE_COUNT):
            link.send(1, "basic.nack", tag=delivery["tag"], requeue=True)
    assert get_ready_and_parked_counts(client, queue) == (0, MESSAGE_COUNT)


def test_close_after_a_nack_does_not_count_the_next_delivery(dial, url, client, queue):
    for _ in range(DELIVERY_LIMIT + 1):
        worker = dial(url).open()
        consume_all(worker, queue)
        worker.call(1, "basic.cancel", consumer="worker")
        worker.send(1, "basic.nack", tag=1, requeue=True)
        worker.call(1, "basic.qos")
        close_channel(worker)
    assert get_ready_and_parked_counts(client, queue) == (49, 1)


def test_consumer_timeout_counts_only_the_oldest_delivery(dial, url, client, queue):
    client.update_queue(queue, arguments={"x-consumer-timeout": 50})
    for _ in range(DELIVERY_LIMIT + 1):
        worker = dial(url).open()
        worker.call(1, "basic.consume", queue=queue)
        worker.expect("channel.close", "basic.cancel")
    assert get_ready_and_parked_counts(client, queue) == (49, 1)


@pytest.mark.parametrize(("should_ack", "expected"), [(True, (47, 0)), (False, (49, 1))])
def test_rejects_that_pika_sends_on_close_do_not_count(url, client, queue, should_ack, expected):
    for _ in range(DELIVERY_LIMIT + 1):
        with pika.BlockingConnection(pika.URLParameters(url)) as connection:
            channel = connection.channel()
            method, _, _ = next(channel.consume(queue))
            assert channel.get_waiting_message_count() > 0
            if should_ack:
                channel.basic_ack(method.delivery_tag)
    assert get_ready_and_parked_counts(client, queue) == expected


@pytest.mark.parametrize(("should_ack", "expected"), [(True, (47, 0)), (False, (49, 1))])
async def test_nacks_that_aio_pika_sends_on_close_do_not_count(url, client, queue, should_ack, expected):
    for _ in range(DELIVERY_LIMIT + 1):
        async with await aio_pika.connect(url) as connection:
            channel = await connection.channel()
            async with (await channel.get_queue(queue)).iterator() as messages:
                message = await anext(messages)
                if should_ack:
                    await message.ack()
    assert await asyncio.to_thread(get_ready_and_parked_counts, client, queue) == expected
