"""Disks that are slow, full or failing."""

from chaos.clusters.local import LocalCluster
from chaos.faults import fault
from chaos.faults.power import cut_power
from chaos.scene import Scene

NEARLY_FULL = 64 << 20  # Below the default disk_free_limit.


@fault(LocalCluster)
async def slow_disk(scene: Scene[LocalCluster]) -> bool:
    """Each sync of a minority takes up to 5 s."""
    nodes, milliseconds = scene.minority(), scene.rng.choice((50, 500, 5000))
    scene.say(f"{milliseconds} ms a sync on", nodes)
    with scene.cluster.setting(
        nodes, "sync_delay_us", milliseconds * 1000, evidence="delayed_syncs"
    ) as landed:
        await scene.hold(serving=scene.others(nodes))
        return await scene.probe.notice(landed)


@fault(LocalCluster)
async def failing_fsync(scene: Scene[LocalCluster]) -> bool:
    """Syncs fail on a minority, and the writes that they covered are gone. The nodes must stop."""
    nodes, cluster = scene.minority(), scene.cluster
    scene.say("EIO on", nodes)
    with cluster.may_exit(nodes), cluster.setting(nodes, "fail_syncs", 1, evidence="failed_syncs") as landed:
        await scene.probe.expect(lambda: not any(map(cluster.running, nodes)), "stop after a failed sync")
    await cut_power(scene, nodes)
    await scene.hold(serving=scene.others(nodes))
    await cluster.start(nodes)
    return landed()


@fault(LocalCluster)
async def full_disk(scene: Scene[LocalCluster]) -> bool:
    """Every write of a minority fails for want of space."""
    nodes, cluster = scene.minority(), scene.cluster
    scene.say("ENOSPC on", nodes)
    with (
        cluster.may_exit(nodes),
        cluster.setting(nodes, "free_bytes", 0, evidence="refused_writes") as landed,
    ):
        await scene.probe.notice(landed)
        await scene.hold(serving=scene.others(nodes))
    await cluster.start([node for node in nodes if not cluster.running(node)])
    return landed()


@fault(LocalCluster)
async def nearly_full_disk(scene: Scene[LocalCluster]) -> bool:
    """Every disk is nearly full. Publishers must be held back, while consumers still take and ack."""
    probe, (node,) = scene.probe, scene.rng.sample(scene.others(scene.suspects), 1)
    scene.say(f"{NEARLY_FULL >> 20} MiB free on every node")
    await probe.expect(lambda: probe.publishes(node), "publish before the disks filled")
    with scene.cluster.setting(scene.cluster.nodes, "free_bytes", NEARLY_FULL, "space_reports") as landed:
        await probe.expect(lambda: probe.holds_back(node), "hold publishers back from nearly full disks")
        await probe.expect(lambda: probe.consumes(node), "let a consumer drain nearly full disks")
        await scene.hold()
    return landed()
