"""What only containers can suffer."""

from chaos.clusters.compose import ComposeCluster
from chaos.faults import fault
from chaos.scene import Scene


@fault(ComposeCluster)
async def unplug(scene: Scene[ComposeCluster]) -> bool:
    """One container is taken off the network, away from its peers and its clients."""
    (node,) = scene.minority()
    scene.say("unplugged", [node])
    await scene.cluster.unplug(node)
    landed = not await scene.cluster.address(node)
    await scene.hold(serving=scene.others([node]))
    await scene.cluster.plug(node)
    return landed


@fault(ComposeCluster)
async def swap_addresses(scene: Scene[ComposeCluster]) -> bool:
    """Two running containers leave the network, and each comes back with the other's address."""
    cluster, pair = scene.cluster, scene.majority()
    before = {node: await cluster.address(node) for node in pair}
    scene.say("swapped the addresses of", pair)
    for node in pair:
        await cluster.unplug(node)
    await scene.hold()
    for node in sorted(pair, key=before.__getitem__, reverse=True):  # Docker gives the lowest that is free.
        await cluster.plug(node)
    return before != {node: await cluster.address(node) for node in pair}


@fault(ComposeCluster)
async def down_and_up(scene: Scene[ComposeCluster]) -> bool:
    """`docker compose down`, then `up --wait`: new containers and a new network, on the old volumes."""
    scene.say("removed every container")
    landed = await scene.cluster.down()
    await scene.hold()
    await scene.cluster.up()
    return landed
