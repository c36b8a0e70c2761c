"""Backups. A run that has this fault also takes one during every second fault of any kind."""

import asyncio

from chaos.clusters.local import LocalCluster
from chaos.faults import fault
from chaos.scene import Scene


@fault(LocalCluster)
async def backup(scene: Scene[LocalCluster]) -> bool:
    """The node that a backup reads from is killed in the middle of it."""
    source, folder = scene.anyone(), scene.backups.new_folder()
    rest = scene.others([source])
    async with asyncio.TaskGroup() as group:
        taking = group.create_task(scene.backups.take(folder, [source, *rest]))
        while not (taking.done() or any(file.stat().st_size for file in folder.glob("*"))):
            await asyncio.sleep(0.002)
        landed = await scene.cluster.kill([source])
        scene.say(f"during {folder.name}, killed", [source])
        await scene.hold(serving=rest)
        await scene.cluster.start([source])
    scene.say("it succeeded" if taking.result() else "it failed")
    return landed
