"""Nodes and replicas that come and go, with a crash in the middle."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from chaos.clusters.local import LocalCluster
from chaos.faults import fault
from chaos.protocols.grpc import url
from chaos.scene import Scene
from leveret.client import AsyncClient
from leveret.server.local import HOST
from leveret.v1.membership_pb2 import NodeList

Ask = Callable[[], Awaitable[NodeList]]


def _client(scene: Scene[LocalCluster], nodes: list[int]) -> AsyncClient:
    return AsyncClient(url(scene.cluster.access, nodes), timeout=10)


async def _carry_out(scene: Scene[LocalCluster], client: AsyncClient, what: str, ask: Ask) -> bool:
    """Asks for a change, kills and restarts a node while it is under way, and waits for its end."""

    async def asked() -> bool:
        return bool((await ask()).nodes)

    async def at_rest() -> bool:
        return not (await client.nodes()).pending

    if not await scene.probe.expect(asked, f"agree to {what}"):
        return False
    await asyncio.sleep(scene.rng.uniform(0, 0.6))
    victim = [scene.anyone()]
    scene.say(f"asked to {what}, and killed", victim)
    await scene.cluster.kill(victim)
    await scene.cluster.start(victim)
    return await scene.probe.expect(at_rest, what)


@fault(LocalCluster)
async def move_replicas(scene: Scene[LocalCluster]) -> bool:
    """The virtual host leaves some nodes, which relay their new clients, and then returns to them."""
    if scene.suspects:  # With fewer replicas, damage that is found late could take the majority.
        return await remove_and_add(scene)
    nodes = scene.cluster.nodes
    fewer = scene.rng.randrange(1, len(nodes))
    async with _client(scene, nodes) as client:
        landed = await _carry_out(
            scene, client, f"keep {fewer} replicas", partial(client.set_replicas, "/", fewer)
        )
        await scene.hold(serving=nodes)
        landed &= await _carry_out(
            scene, client, "restore the replicas", partial(client.set_replicas, "/", len(nodes))
        )
    return landed


@fault(LocalCluster)
async def remove_and_add(scene: Scene[LocalCluster]) -> bool:
    """A node is removed from the cluster, emptied, and added again."""
    cluster = scene.cluster
    node = min(scene.suspects, default=scene.anyone())
    name, others = f"node{node}", scene.others([node])

    async def gone() -> bool:
        if name not in [each.name for each in (await client.nodes()).nodes]:
            return True
        await client.remove_node(name)
        return False

    async with _client(scene, others) as client:
        scene.say("removed", [node])
        landed = await scene.probe.expect(gone, f"remove {name}")
        await scene.hold(serving=others)
        await cluster.kill([node])
        await cluster.wipe(node)
        await cluster.start([node])
        # The configurations keep their own addresses for it, which lead through the proxies.
        address = f"{HOST}:{cluster.access.ports[node]['peer']}"
        return (
            await _carry_out(scene, client, f"add {name}", partial(client.add_node, name, address)) and landed
        )
