"""Nodes and clients that die, stop or stand still."""

from chaos.clusters.base import Cluster
from chaos.faults import fault
from chaos.scene import Scene


async def _kill(scene: Scene[Cluster], nodes: list[int]) -> bool:
    scene.say("killed", nodes)
    landed = await scene.cluster.kill(nodes)
    await scene.hold(serving=scene.others(nodes))
    await scene.cluster.start(scene.rng.sample(nodes, len(nodes)))
    return landed


async def _freeze(scene: Scene[Cluster], nodes: list[int]) -> bool:
    scene.say("froze", nodes)
    landed = await scene.cluster.freeze(nodes)
    await scene.hold(serving=scene.others(nodes))
    await scene.cluster.thaw(nodes)
    return landed


@fault()
async def kill_leader(scene: Scene[Cluster]) -> bool:
    """SIGKILL for the leader."""
    return await _kill(scene, [scene.leader])


@fault()
async def kill_followers(scene: Scene[Cluster]) -> bool:
    """SIGKILL for as many followers as the cluster can spare."""
    return await _kill(scene, scene.followers(len(scene.cluster.nodes) // 2))


@fault()
async def kill_majority(scene: Scene[Cluster]) -> bool:
    """SIGKILL for a majority."""
    return await _kill(scene, scene.majority())


@fault()
async def kill_all(scene: Scene[Cluster]) -> bool:
    """SIGKILL for every node."""
    return await _kill(scene, scene.cluster.nodes)


@fault()
async def freeze_leader(scene: Scene[Cluster]) -> bool:
    """SIGSTOP for the leader."""
    return await _freeze(scene, [scene.leader])


@fault()
async def freeze_followers(scene: Scene[Cluster]) -> bool:
    """SIGSTOP for as many followers as the cluster can spare."""
    return await _freeze(scene, scene.followers(len(scene.cluster.nodes) // 2))


@fault()
async def freeze_majority(scene: Scene[Cluster]) -> bool:
    """SIGSTOP for a majority."""
    return await _freeze(scene, scene.majority())


@fault()
async def freeze_all(scene: Scene[Cluster]) -> bool:
    """SIGSTOP for every node."""
    return await _freeze(scene, scene.cluster.nodes)


@fault()
async def rolling_restart(scene: Scene[Cluster]) -> bool:
    """SIGTERM for each node in turn, once the one before serves again."""
    landed = False
    for node in scene.rng.sample(scene.cluster.nodes, len(scene.cluster.nodes)):
        scene.say("restarted", [node])
        landed |= await scene.cluster.stop(node)
        await scene.cluster.start([node])
        await scene.probe.expect_serving([node], "after its restart")
    return landed


@fault()
async def kill_clients(scene: Scene[Cluster]) -> bool:
    """SIGKILL for the clients of a majority, with publishes open and deliveries unacked."""
    nodes = scene.majority()
    scene.say("killed the clients of", nodes)
    killed = [scene.clients.kill(node) for node in nodes]
    await scene.hold(serving=scene.cluster.nodes)
    for node in nodes:
        scene.clients.start(node)
    return all(killed)
