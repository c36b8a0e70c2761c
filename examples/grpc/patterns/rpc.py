"""Requests and replies, with asyncio. The server replies and acks in one transaction."""

import asyncio
import uuid

from leveret.client import AsyncClient, Message, Properties


async def serve(client: AsyncClient) -> None:
    async with client.consume("square", limit=3) as requests:
        async for request in requests:
            asked = request.properties
            answer = b"%d" % int(request.body) ** 2
            reply = Message(
                asked.reply_to, answer, properties=Properties(correlation_id=asked.correlation_id)
            )
            # A caller that has gone took its reply queue with it.
            await client.transact(publish=[reply], ack=[request], allow_unroutable=True)


async def call(client: AsyncClient, number: int) -> int:
    async with client.subscribe(auto_ack=True) as replies:
        asking = Properties(reply_to=replies.queue, correlation_id=str(uuid.uuid4()))
        await client.publish("square", b"%d" % number, properties=asking)
        while (reply := await anext(replies)).properties.correlation_id != asking.correlation_id:
            pass
        return int(reply.body)


async def main() -> None:
    async with AsyncClient() as client:
        await client.declare_queue("square")
        _, *squares = await asyncio.gather(serve(client), call(client, 3), call(client, 4), call(client, 5))
        print(*squares)


asyncio.run(main())
