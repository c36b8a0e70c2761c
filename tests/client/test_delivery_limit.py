"""A closing consumer releases the deliveries that its application never received."""

import asyncio

import pytest

from leveret.client import Message


@pytest.mark.parametrize(("should_ack", "expected"), [(True, (47, 0)), (False, (47, 3))])
async def test_close_counts_only_a_received_delivery(client, should_ack, expected):
    queue = (await client.declare_queue(arguments={"x-delivery-limit": 0})).name
    await client.send(*(Message(queue, b"%d" % index) for index in range(50)))
    for _ in range(3):
        async with client.consume(queue) as consumer:
            delivery = await asyncio.wait_for(anext(consumer), 10)
            if should_ack:
                consumer.ack(delivery)
    info = await client.get_queue(queue)
    assert (info.ready, info.parked) == expected
