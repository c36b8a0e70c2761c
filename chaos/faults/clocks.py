"""Wall clocks."""

from chaos.clusters.local import LocalCluster
from chaos.faults import fault
from chaos.scene import Scene

JUMPS = (5, 300, 86_400, 10 * 365 * 86_400)


def _choose_jump(scene: Scene[LocalCluster]) -> tuple[list[int], int]:
    """Returns the nodes, and their clock offset in seconds."""
    nodes = scene.rng.choice((scene.minority(), scene.majority(), scene.cluster.nodes))
    seconds = scene.rng.choice(JUMPS) * scene.rng.choice((-1, 1))
    scene.say(f"{seconds:+} s on", nodes)
    return nodes, seconds


@fault(LocalCluster, mild=True)
async def clock_jump(scene: Scene[LocalCluster]) -> bool:
    """The wall clocks of some or all nodes jump by up to ten years, either way, and later jump back."""
    nodes, seconds = _choose_jump(scene)
    with scene.cluster.setting(nodes, "clock_offset", seconds, evidence="shifted_clock_reads") as landed:
        await scene.hold(serving=scene.cluster.nodes)
        return await scene.probe.notice(landed)


@fault(LocalCluster)
async def clock_jump_restart(scene: Scene[LocalCluster]) -> bool:
    """Every node is killed, and some or all restart with a wall clock that is wrong for a while."""
    cluster = scene.cluster
    await cluster.kill(cluster.nodes)
    nodes, seconds = _choose_jump(scene)
    with cluster.setting(nodes, "clock_offset", seconds, evidence="shifted_clock_reads") as landed:
        await cluster.start(cluster.nodes)
        await scene.hold(serving=cluster.nodes)
        return await scene.probe.notice(landed)
