"""A consumer timeout closes the channel, which every client library notices."""

import asyncio

import aio_pika
import pytest


@pytest.fixture
def queue(link):
    name = link.declare({"x-consumer-timeout": 200})
    link.publish(1, b"slow", key=name)
    assert link.count(name) == 1
    return name


def test_timeout_closes_the_channel_of_a_client_with_cancel_notifications(link, queue):
    link.call(2, "basic.consume", queue=queue)
    closed = link.expect("channel.close", "basic.cancel")
    assert (closed.name, closed.channel, closed["code"]) == ("channel.close", 2, 406)
    assert link.call(1, "basic.get", queue=queue)["redelivered"]


@pytest.mark.parametrize("method", ["basic.get", "basic.cancel"])
def test_timeout_of_a_delivery_without_a_consumer_closes_the_channel(link, queue, method):
    link.socket.settimeout(10)
    if method == "basic.get":
        link.call(2, "basic.get", queue=queue)
    else:
        link.call(2, "basic.consume", queue=queue, consumer="worker")
        link.send(2, "basic.cancel", consumer="worker")
    closed = link.expect("channel.close")
    assert (closed.channel, closed["code"]) == (2, 406)


async def test_robust_aio_pika_consumer_recovers_from_a_timeout(url, queue):
    received = asyncio.Queue()
    async with await aio_pika.connect_robust(url) as connection:
        channel = await connection.channel()
        await (await channel.declare_queue(queue, passive=True)).consume(received.put)
        async with asyncio.timeout(20):
            first, second = await received.get(), await received.get()
    assert [(message.body, message.redelivered) for message in (first, second)] == [
        (b"slow", False),
        (b"slow", True),
    ]
