"""The management API, which both brokers have: one message a request, on several connections."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import aiohttp

from benchmarks.single_queue import SingleQueue
from benchmarks.stage import Stage, Step
from leveret.server.local import HOST

CONNECTIONS = 10


async def _api(stage: Stage, path: str) -> Callable[[object], Awaitable[Any]]:
    session = aiohttp.ClientSession(
        headers={"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q="}, raise_for_status=True
    )
    await stage.closing.enter_async_context(session)

    async def post(request: object) -> Any:
        async with session.post(f"http://{HOST}:{stage.port('http', 0)}/api/{path}", json=request) as answer:
            return await answer.json()

    return post


async def concurrently(workers: int, work: Callable[[Any], Awaitable[None]], items: Iterable[Any]) -> None:
    left = iter(items)

    async def worker() -> None:
        for item in left:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(workers)))


async def publish(stage: Stage) -> Step:
    queue = await SingleQueue.declare(stage, ordered=False)
    post = await _api(stage, "exchanges/%2F/amq.default/publish")
    request = {"routing_key": queue.name, "properties": {"delivery_mode": 2}, "payload_encoding": "string"}

    async def send(body: bytes) -> None:
        began = time.perf_counter()
        await post(request | {"payload": body.decode()})
        stage.waits.append(time.perf_counter() - began)

    async def run(count: int) -> None:
        bodies = queue.bodies(count)
        with stage.timing(count):
            await concurrently(CONNECTIONS, send, bodies)
        await queue.drain()

    return run


async def get(stage: Stage) -> Step:
    queue = await SingleQueue.declare(stage, ordered=False)
    post = await _api(stage, f"queues/%2F/{queue.name}/get")

    async def take(_: int) -> None:
        messages = await post({"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"})
        queue.ledger.add([message["payload"].encode() for message in messages])

    async def run(count: int) -> None:
        await queue.fill(count)
        with stage.timing(count):
            await concurrently(CONNECTIONS, take, range(count))
        await queue.ledger.complete(stall=0)

    return run
