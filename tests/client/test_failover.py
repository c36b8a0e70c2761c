import asyncio

import pytest

from leveret.client import AsyncClient, BrokerError, Code, Message
from leveret.server.local import free_ports


async def test_retries_neither_duplicate_nor_reorder(make_cluster):
    cluster = make_cluster()
    first = cluster.leader()
    cluster.nodes.sort(key=lambda node: node is not first)
    bodies = [b"%d" % n for n in range(9000)]
    async with AsyncClient(cluster.url(), batch=50, window=1000, timeout=120) as client:
        await client.declare_queue("q")
        for number, body in enumerate(bodies):
            if number % 100:
                await client.send(Message("q", body))
            else:
                await client.transact([Message("q", body)])
            if number == 3050:
                first.freeze()
            elif number == 4550:
                first.thaw()  # What it still holds of the old stream now arrives late.
            elif number == 6050:
                cluster.nodes[client._nodes.preferred].kill()
        await client.flush()
        assert (await client.get_queue("q")).ready == len(bodies)
        async with client.consume("q", limit=len(bodies), prefetch=len(bodies)) as consumer:
            assert [delivery.body async for delivery in consumer] == bodies


async def test_consumer_moves_to_another_node_and_says_what_it_lost(make_cluster):
    cluster = make_cluster()
    async with AsyncClient(cluster.url(), timeout=120) as client:
        await client.declare_queue("q")
        await client.publish("q", b"held")
        async with client.consume("q") as consumer, client.subscribe() as private:
            before = await anext(consumer)
            cluster.nodes[client._nodes.preferred].kill()
            after = await anext(consumer)
            assert (after.body, after.redelivered) == (b"held", True)

            consumer.ack(before)  # The same tag as `after`, which it must not settle.
            with pytest.raises(BrokerError) as raised:
                await consumer.flush()
            assert raised.value.code is Code.STALE
            assert (await client.get_queue("q")).held == 1

            with pytest.raises(BrokerError, match="exclusive queue is gone"):
                await private.receive()

    survivor, other = (node for node in cluster.nodes if node.running)
    other.kill()
    async with (
        AsyncClient(survivor.url(), timeout=20) as patient,
        AsyncClient(survivor.url(), timeout=1) as client,
    ):
        with pytest.raises(BrokerError) as raised:
            await client.publish("q", b"no majority")
        assert raised.value.code is Code.UNAVAILABLE
        assert (await patient.status()).node == survivor.name


async def test_nodes_that_do_not_answer_are_named():
    ports = free_ports(2)
    async with AsyncClient(f"grpc://127.0.0.1:{ports[0]},127.0.0.1:{ports[1]}", timeout=0.2) as client:
        calls = client.status(), client.publish("q", b""), client.consume("q").start()
        for error in await asyncio.gather(*calls, return_exceptions=True):
            assert error.code is Code.UNAVAILABLE
            assert all(str(port) in str(error) for port in ports)


async def test_blocked_publisher_is_told_why(make_cluster):
    cluster = make_cluster(1, disk_free_limit=2**60)
    async with AsyncClient(cluster.url()) as client, AsyncClient(cluster.url(), timeout=3) as publisher:
        await client.declare_queue("q")
        while not (await client.status()).blocked:
            await asyncio.sleep(0.05)
        await publisher.status()
        with pytest.raises(BrokerError, match=r"blocked.*disk") as raised:
            await publisher.publish("q", b"x")
        assert raised.value.code is Code.BLOCKED
        assert (await client.get_queue("q")).ready == 0
