"""Nodes that restart on an older copy of their data directory, as after a restore from a file backup."""

import asyncio
from functools import partial

from chaos.clusters.local import LocalCluster
from chaos.faults import fault
from chaos.scene import Scene
from chaos.session import Draft, Route

MESSAGE_COUNT = 1000
ELECTION_SECONDS = 3  # Several election timeouts.


async def _copy_directories(scene: Scene[LocalCluster]) -> None:
    """Copies the directories of `scene.fragile`, and waits until those nodes vote again."""
    cluster = scene.cluster
    if suspects := sorted(scene.suspects):  # A copy of corrupt files would be a second fault.
        await cluster.kill(suspects)
        for node in suspects:
            await cluster.wipe(node)
        await cluster.start(suspects)
        await scene.probe.expect_whole("after corrupt directories were emptied")
    await cluster.kill(scene.fragile)
    for node in scene.fragile:
        await cluster.copy_data_directory(node)
    await cluster.start(scene.fragile)
    await scene.probe.expect_whole("after directories were copied")


async def _publish_backlog(scene: Scene[LocalCluster]) -> bool:
    """Confirms messages that the copies lack, in a queue that is consumed only at the end of the run."""
    node = scene.fragile[0]
    route = Route.to(Route.fanout("backlog", [node]).queues[0])
    publish = partial(scene.publisher.publish_messages, node, Draft(route, 16), MESSAGE_COUNT)
    return await scene.probe.expect(publish, f"confirm {MESSAGE_COUNT} messages")


async def _restore_directories(scene: Scene[LocalCluster]) -> None:
    await scene.cluster.kill(scene.fragile)
    for node in scene.fragile:
        await scene.cluster.restore_data_directory(node)
    scene.say("restored older directories of", scene.fragile)


@fault(LocalCluster)
async def stale_copy(scene: Scene[LocalCluster]) -> bool:
    """A minority restarts on older copies of its directories, while the other nodes serve."""
    await _copy_directories(scene)
    confirmed = await _publish_backlog(scene)
    await _restore_directories(scene)
    await scene.cluster.start(scene.fragile)
    await scene.hold(serving=scene.others(scene.fragile))
    return confirmed


@fault(LocalCluster, min_hold=ELECTION_SECONDS)
async def stale_copy_election(scene: Scene[LocalCluster]) -> bool:
    """Older copies and lagging nodes form a majority, while the only up-to-date node is down."""
    cluster = scene.cluster
    current_node, *lagging_nodes = scene.rng.sample(others := scene.others(scene.fragile), len(others))
    await _copy_directories(scene)
    scene.say("killed", lagging_nodes)
    await cluster.kill(lagging_nodes)
    confirmed = await _publish_backlog(scene)
    await cluster.kill([current_node])
    await _restore_directories(scene)
    scene.say("started all but", [current_node])
    await cluster.start(stale_nodes := scene.others([current_node]))
    for node in stale_nodes:
        await scene.probe.expect(partial(scene.probe.is_responding, node), f"respond through node{node}")
    await asyncio.gather(scene.hold(), asyncio.sleep(ELECTION_SECONDS))
    await cluster.start([current_node])
    return confirmed
