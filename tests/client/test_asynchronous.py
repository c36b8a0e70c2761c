import asyncio
import gc
import os
import stat
from contextlib import closing, suppress
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from leveret.client import AsyncClient, BrokerError, Code, Field, Message, Properties, PublishError


async def take(client, queue, count):
    async with client.consume(queue, limit=count, prefetch=1000) as consumer:
        deliveries = []
        async for delivery in consumer:
            deliveries.append(delivery)
            consumer.ack(delivery)
    return deliveries


async def counts(client, queue):
    found = await client.get_queue(queue)
    return found.ready, found.held


async def test_concurrent_publishes_keep_the_order_of_the_calls(client, queue):
    bodies = [b"%d" % n for n in range(3000)]
    await asyncio.gather(*(client.publish(queue, body) for body in bodies))
    assert [delivery.body for delivery in await take(client, queue, 3000)] == bodies
    assert await counts(client, queue) == (0, 0)


async def test_headers_and_properties_survive_forwarding(client, queue):
    headers = {
        "s": "é",
        "n": -1,
        "d": Decimal("1.50"),
        "list": [None, b"\0", {"ok": True}],
        "tiny": Field("b", 1),
    }
    when = datetime(2030, 1, 1, tzinfo=UTC)
    await client.publish(queue, b"", headers=headers | {"at": when}, properties=Properties(type="order"))
    [first] = await take(client, queue, 1)
    assert first.headers == headers | {"tiny": 1, "at": when.timestamp()}
    await client.publish(queue, b"", properties=first.properties)
    [second] = await take(client, queue, 1)
    assert (second.properties.type, second.properties.headers["tiny"]) == ("order", Field("b", 1))


async def test_failures_go_to_the_call_that_sent_them(trio, queue):
    async with AsyncClient(trio.url(), batch=3) as client:
        good = await client.send(Message(queue, b"a"))
        mixed = await client.send(
            *(Message(key, b"b") for key in (queue, "nowhere", queue, queue, "nowhere"))
        )
        after = await client.send(Message(queue, b"c"))
        await good
        await after
        with pytest.raises(PublishError, match="2 of 5") as raised:
            await mixed
        assert {i: e.code for i, e in raised.value.failures.items()} == {
            1: Code.UNROUTABLE,
            4: Code.UNROUTABLE,
        }
        assert await counts(client, queue) == (5, 0)


async def test_failure_that_nobody_awaited_is_raised_at_the_end(trio):
    with pytest.raises(PublishError, match="nowhere"):
        async with AsyncClient(trio.url()) as client:
            await client.send(Message("nowhere", b"x"))


async def test_message_that_cannot_be_encoded_sends_nothing(client, queue):
    with pytest.raises(TypeError):
        await client.send(Message(queue, b"fine"), Message(queue, "text"))
    await client.publish(queue, b"next")
    assert await counts(client, queue) == (1, 0)


async def test_largest_body_passes_and_a_huge_one_fails_alone(client, queue):
    largest = bytes(range(256)) * 65536
    confirms = [
        await client.send(Message(queue, body)) for body in (b"before", bytes(40 << 20), largest, b"after")
    ]
    with pytest.raises(PublishError, match="too large") as raised:
        await confirms[1]
    assert raised.value.code is Code.INVALID
    await client.flush()
    assert [delivery.body for delivery in await take(client, queue, 3)] == [b"before", largest, b"after"]


async def test_send_waits_while_the_window_is_full(trio, queue):
    async with AsyncClient(trio.url(), window=10) as client:
        confirms = [await client.send(Message(queue, b"")) for _ in range(11)]
        assert confirms[0].done


async def test_publisher_that_the_cluster_forgot_starts_again(client, queue):
    await client.publish(queue, b"before")
    client._publisher._id = "idle for over an hour"
    await asyncio.gather(client.publish(queue, b"a"), client.transact([Message(queue, b"b")]))
    assert [delivery.body for delivery in await take(client, queue, 3)] == [b"before", b"a", b"b"]
    assert await counts(client, queue) == (0, 0)


async def test_pull_and_transact(client, queue):
    await client.send(*(Message(queue, body) for body in (b"a", b"b", b"c", b"d")))
    await client.flush()
    a, b, c, d = await client.pull(queue, 9)
    await client.ack(a)
    await client.reject(b)
    await client.requeue(c)
    await client.transact([Message(queue, b"e")], [d])
    with pytest.raises(BrokerError) as raised:
        await client.transact([Message(queue, b"twice")], [d])
    assert raised.value.code is Code.STALE
    assert [delivery.body for delivery in await client.pull(queue, 9)] == [b"c", b"e"]


async def test_scattered_settlements(client, queue):
    await client.send(*(Message(queue, b"%d" % n) for n in range(6)))
    async with client.consume(queue, limit=6) as consumer:
        held = [delivery async for delivery in consumer]
        consumer.ack(held[4], held[0])
        consumer.reject(held[2])
        consumer.requeue(held[5])
        await consumer.flush()
        assert await counts(client, queue) == (1, 2)
    assert [delivery.body for delivery in await client.pull(queue, 9)] == [b"1", b"3", b"5"]


async def test_errors_that_no_other_node_would_mend_come_at_once(trio, client, queue):
    with pytest.raises(BrokerError, match="missing"):
        await client.consume("missing").start()
    async with client.consume(queue) as consumer:
        assert await consumer.receive(timeout=0.01) == []
        await client.delete_queue(queue)
        with pytest.raises(BrokerError, match=queue):
            await consumer.receive()
    async with AsyncClient(trio.url().replace("guest:guest", "stranger:x")) as stranger:
        with pytest.raises(BrokerError) as raised:
            await stranger.publish(queue, bytes(8 << 20))
    assert raised.value.code is Code.LOGIN_REFUSED


def sockets():
    found = set()
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            if stat.S_ISSOCK((status := os.fstat(int(name))).st_mode):
                found.add(status.st_ino)
    return found


async def test_a_closed_client_keeps_no_socket_whatever_failed(trio, queue):
    gc.disable()
    try:
        before = sockets()
        async with AsyncClient(trio.url()) as client:
            with pytest.raises(BrokerError) as kept:
                await client.get_queue("missing")
            with pytest.raises(PublishError):
                await client.publish("missing", b"")
            with pytest.raises(BrokerError):
                await client.consume("missing").start()
            consumer = await client.consume(queue).start()
            await client.publish(queue, b"one")
            assert await consumer.receive()
            assert sockets() - before
        async with asyncio.timeout(10):
            while sockets() - before:
                await asyncio.sleep(0.02)
        assert kept.value.code is Code.NOT_FOUND
    finally:
        gc.enable()


async def test_an_upload_that_is_slower_than_the_timeout_is_not_given_up(trio, client, queue):
    async def copy(reader, writer):
        with closing(writer):
            while data := await reader.read(20_000):
                writer.write(data)
                await asyncio.sleep(len(data) / 200_000)

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", trio.nodes[0].ports["grpc"])
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    async with (
        await asyncio.start_server(relay, "127.0.0.1", 0) as server,
        AsyncClient(f"grpc://127.0.0.1:{server.sockets[0].getsockname()[1]}", timeout=5) as slow,
    ):
        await slow.publish(queue, bytes(1_400_000))
    assert await counts(client, queue) == (1, 0)
