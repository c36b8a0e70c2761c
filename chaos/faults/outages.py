"""Outages that last longer than a queue's message TTL and its `x-expires`.

Each fills a queue whose thousands of messages all fall due during the outage, and must reach the dead-letter
queue. A second queue has `x-expires` and no consumer, and must keep its messages.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from chaos.clusters.local import LocalCluster
from chaos.faults import fault
from chaos.faults.power import cut_power
from chaos.history import IdleQueueObserved
from chaos.scene import Scene
from chaos.session import Draft, Route
from chaos.workloads.outages import (
    DEAD_LETTER_EXCHANGE,
    DEAD_LETTER_QUEUE,
    EXPIRES_MS,
    HEADERS,
    SOURCE_PREFIX,
    TTL_MS,
)
from leveret.client import AsyncClient, Message

OUTAGE_SECONDS = EXPIRES_MS / 1000 + 1
MESSAGE_COUNT = 3000
MIN_DUE_COUNT = 2000
IDLE_MESSAGE_COUNT = 10

_SOURCE_ARGUMENTS = {"x-message-ttl": TTL_MS, "x-dead-letter-exchange": DEAD_LETTER_EXCHANGE}

NodeAction = Callable[[list[int]], Awaitable[object]]


async def _fill_source_queue(scene: Scene[LocalCluster], client: AsyncClient) -> bool:
    """`x-expires` is set after the last confirm, so that every message is due before its queue expires."""
    queue = f"{SOURCE_PREFIX}{scene.rng.getrandbits(32):08x}"
    await client.declare_queue(queue, arguments=_SOURCE_ARGUMENTS)
    draft = Draft(Route("", queue, (DEAD_LETTER_QUEUE,)), 16, HEADERS)
    await scene.publisher.publish_messages(scene.leader, draft, MESSAGE_COUNT)
    return (await client.update_queue(queue, {"x-expires": EXPIRES_MS})).ready >= MIN_DUE_COUNT


async def _run_outage(
    scene: Scene[LocalCluster], nodes: list[int], interrupt: NodeAction, resume: NodeAction
) -> bool:
    probe, idle_queue = scene.probe, f"outage-idle-{scene.rng.getrandbits(32):08x}"
    async with probe.client() as client:
        await client.declare_queue(idle_queue)
        await (await client.send(*[Message(idle_queue, b"")] * IDLE_MESSAGE_COUNT))
        filled = await probe.expect(partial(_fill_source_queue, scene, client), "fill a queue that has a TTL")
        used_at = time.monotonic()
        await client.update_queue(idle_queue, {"x-expires": EXPIRES_MS})
    scene.say(f"{MESSAGE_COUNT:,} messages fall due without", nodes)
    await interrupt(nodes)
    interrupted_at = time.monotonic()
    await asyncio.gather(scene.hold(), asyncio.sleep(OUTAGE_SECONDS))
    outage_seconds = time.monotonic() - interrupted_at
    await resume(nodes)

    async def observe_idle_queue() -> bool:
        # The publish commits an entry, so the listing reflects every timer that the outage left due.
        await probe.publishes(nodes[0])
        ready_count = await probe.get_ready_count(nodes[0], idle_queue)
        service_seconds = time.monotonic() - used_at - outage_seconds
        scene.record(IdleQueueObserved(idle_queue, service_seconds, IDLE_MESSAGE_COUNT, ready_count))
        async with probe.client() as client:
            await client.delete_queue(idle_queue)
        return True

    scene.observe_recovery = observe_idle_queue
    return filled


async def _kill_nodes(scene: Scene[LocalCluster], nodes: list[int]) -> bool:
    return await _run_outage(scene, nodes, scene.cluster.kill, scene.cluster.start)


async def _freeze_nodes(scene: Scene[LocalCluster], nodes: list[int]) -> bool:
    return await _run_outage(scene, nodes, scene.cluster.freeze, scene.cluster.thaw)


async def _cut_nodes_power(scene: Scene[LocalCluster], nodes: list[int]) -> bool:
    return await _run_outage(scene, nodes, partial(cut_power, scene), scene.cluster.start)


_outage_fault = fault(LocalCluster, min_hold=OUTAGE_SECONDS)


@_outage_fault
async def long_kill_majority(scene: Scene[LocalCluster]) -> bool:
    """SIGKILL for a majority, for longer than a full queue's TTL and x-expires."""
    return await _kill_nodes(scene, scene.majority())


@_outage_fault
async def long_kill_all(scene: Scene[LocalCluster]) -> bool:
    """SIGKILL for every node, for longer than a full queue's TTL and x-expires."""
    return await _kill_nodes(scene, scene.cluster.nodes)


@_outage_fault
async def long_freeze_majority(scene: Scene[LocalCluster]) -> bool:
    """SIGSTOP for a majority, for longer than a full queue's TTL and x-expires."""
    return await _freeze_nodes(scene, scene.majority())


@_outage_fault
async def long_freeze_all(scene: Scene[LocalCluster]) -> bool:
    """SIGSTOP for every node, for longer than a full queue's TTL and x-expires."""
    return await _freeze_nodes(scene, scene.cluster.nodes)


@_outage_fault
async def long_power_cut_majority(scene: Scene[LocalCluster]) -> bool:
    """A majority loses power for longer than a full queue's TTL and x-expires."""
    return await _cut_nodes_power(scene, scene.majority())


@_outage_fault
async def long_power_cut_all(scene: Scene[LocalCluster]) -> bool:
    """Every node loses power for longer than a full queue's TTL and x-expires."""
    return await _cut_nodes_power(scene, scene.cluster.nodes)
