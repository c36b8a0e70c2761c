"""Power cuts, which discard what was written and not synced."""

import asyncio

from chaos.clusters.local import LocalCluster
from chaos.faults import fault
from chaos.scene import Scene

# A sync takes under a millisecond, so a cut would seldom fall inside one. The disks are slowed first.
SYNC_DELAY_US = 150_000


async def cut_power(scene: Scene[LocalCluster], nodes: list[int]) -> bool:
    """Half the time a disk keeps a random half of its unsynced sectors, which tears writes."""
    await scene.cluster.kill(nodes)
    kept = scene.rng.choice((0, 0.5))
    discarded = sum(scene.cluster.shims[node].cut_power(lambda: scene.rng.random() < kept) for node in nodes)
    scene.say(f"{'tore' if kept else 'discarded'} {discarded:,} unsynced bytes on", nodes)
    return discarded > 0


async def _cut_while_writing(scene: Scene[LocalCluster], nodes: list[int]) -> bool:
    shims = [scene.cluster.shims[node] for node in nodes]
    with scene.cluster.setting(nodes, "sync_delay_us", SYNC_DELAY_US, evidence="delayed_syncs"):
        await asyncio.sleep(0.6)
        await scene.probe.notice(lambda: any(shim.unsynced() > 4096 for shim in shims))
        return await cut_power(scene, nodes)


async def _outage(scene: Scene[LocalCluster], nodes: list[int]) -> bool:
    landed = await _cut_while_writing(scene, nodes)
    await scene.hold(serving=scene.others(nodes))
    await scene.cluster.start(nodes)
    return landed


@fault(LocalCluster)
async def power_cut_leader(scene: Scene[LocalCluster]) -> bool:
    """The leader loses power in the middle of a write."""
    return await _outage(scene, [scene.leader])


@fault(LocalCluster)
async def power_cut_all(scene: Scene[LocalCluster]) -> bool:
    """Every node loses power at one instant, in the middle of a write."""
    return await _outage(scene, scene.cluster.nodes)


@fault(LocalCluster)
async def power_cut_at_speed(scene: Scene[LocalCluster]) -> bool:
    """Every node loses power while the disks are quick, so the last confirms rest on the journals alone."""
    await cut_power(scene, scene.cluster.nodes)
    await scene.hold(serving=[])
    await scene.cluster.start(scene.cluster.nodes)
    return True


@fault(LocalCluster)
async def power_cut_staggered(scene: Scene[LocalCluster]) -> bool:
    """A majority loses power, and comes back just as the rest dies: it must manage on its own disks."""
    many = scene.majority()
    landed = await _cut_while_writing(scene, many)
    rest = scene.others(many)
    scene.say("then killed", rest)
    await scene.cluster.kill(rest)
    await scene.cluster.start(many)
    await scene.hold(serving=many)
    await scene.cluster.start(rest)
    return landed
