"""The Messaging service."""

import asyncio
import time
from typing import Any

from leveret.broker.connection import Connection, Settlement
from leveret.broker.deliveries import Deliveries
from leveret.broker.pacing import paced
from leveret.broker.tags import merged, ranges_of, up_to
from leveret.model.commands import Outcome, TagRange
from leveret.model.errors import BrokerError, Code
from leveret.rpc.consuming import ConsumeStream
from leveret.rpc.deliveries import RESPONSE_BYTES, read_session, read_settlement, write_deliveries
from leveret.rpc.errors import PublishFailedError
from leveret.rpc.incoming import Incoming
from leveret.rpc.publish_stream import PublishStream
from leveret.rpc.publishing import submit
from leveret.v1 import opaque
from leveret.v1.messaging_pb2 import ExtendRequest, PublishResponse, PullRequest, SettleRequest
from leveret.v1.topology_pb2 import Done

PULL_MESSAGES = 1000
PULL_WAIT_MS = 60_000
DEFAULT_HOLD_MS = 30_000


async def publish(connection: Connection, request: Any) -> PublishResponse:
    await connection.relief()
    answered = asyncio.Event()
    answer = await submit(connection, request, answered.set)
    await answered.wait()
    (response,) = answer.responses
    if response.failures or response.HasField("error"):
        raise PublishFailedError(response, len(request.messages))
    return response


async def publish_stream(connection: Connection, call: Incoming) -> None:
    await PublishStream(connection, call).run()


async def consume(connection: Connection, call: Incoming) -> None:
    await ConsumeStream(connection, call).run()


async def pull(connection: Connection, request: PullRequest) -> Any:
    if request.max_messages > PULL_MESSAGES or request.wait_ms > PULL_WAIT_MS:
        text = f"max_messages may be {PULL_MESSAGES} at most, and wait_ms {PULL_WAIT_MS}"
        raise BrokerError(Code.INVALID, text)
    deadline = time.monotonic() + request.wait_ms / 1000
    count, hold = request.max_messages or 1, request.hold_ms or DEFAULT_HOLD_MS
    with connection.line.lease.watched():
        while True:
            found, _ = await connection.pull(request.queue, count, hold, RESPONSE_BYTES)
            if found or not await _wait_until_ready(connection, request.queue, deadline):
                return await _pulled(connection, found)


async def _wait_until_ready(connection: Connection, queue: str, deadline: float) -> bool:
    """Watches this node's own replica, which costs the log nothing."""
    pause = 0.005
    while (left := deadline - time.monotonic()) > 0:
        await asyncio.sleep(min(pause, left))
        pause = min(2 * pause, 0.04)
        if connection.error:
            raise connection.error
        info = await connection.topology.queue(queue, fresh=False)
        if info.ready and not info.paused:
            return True
    return False


async def _pulled(connection: Connection, found: list[Deliveries]) -> Any:
    response, size = opaque.PullResponse(session=found[0].session if found else 0), 0
    async for deliveries in paced(found):
        # The broker has bounded the bodies, so only large properties can fill it.
        written, size = write_deliveries(deliveries, 0, response, size, 3 * RESPONSE_BYTES)
        if written < len(deliveries.messages):
            rest = deliveries.first_tag + written, found[-1].first_tag + len(found[-1].messages) - 1
            await connection.settle(Settlement(deliveries.session, [rest], Outcome.RELEASE))
            break
    return response


async def settle(connection: Connection, request: SettleRequest) -> Done:
    session = read_session(request.session)
    by_outcome: dict[Outcome, list[TagRange]] = {}
    for ranges, outcome in map(read_settlement, request.settlements):
        by_outcome.setdefault(outcome, []).extend(ranges)
    last_sent = await connection.last_sent(session)
    stale, settling = 0, []
    for outcome, ranges in by_outcome.items():
        sent, unsent = up_to(merged(ranges), last_sent)
        stale += unsent
        settling.append(connection.settle(Settlement(session, sent, outcome)))
    return _unless_stale(stale + sum(await asyncio.gather(*settling)))


async def extend(connection: Connection, request: ExtendRequest) -> Done:
    session = read_session(request.session)
    return _unless_stale(await connection.extend(session, ranges_of(request.tags), request.hold_ms))


def _unless_stale(stale: int) -> Done:
    if stale:
        text = f"{stale} of the deliveries are no longer held (settled, or overdue) or were never sent"
        raise BrokerError(Code.STALE, text)
    return Done()
