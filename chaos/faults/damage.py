"""Damage to the files of a minority, done while they are down. They must heal by themselves."""

import mmap
import os
import random
import re
from collections.abc import Callable
from pathlib import Path

from chaos.clusters.base import Cluster
from chaos.clusters.local import LocalCluster
from chaos.faults import fault
from chaos.faults.power import SYNC_DELAY_US, cut_power
from chaos.scene import Scene
from chaos.session import BODY_MARK
from leveret.storage.journal import BLOCK

META_BYTES = 152  # How much of each of its first two pages LMDB uses.


def _flip(file: Path, offsets: list[int], rng: random.Random) -> int:
    with file.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as content:
        for offset in offsets:
            content[offset] ^= 1 << rng.randrange(8)
    return len(offsets)


async def _damage(scene: Scene[LocalCluster], unit: str, spoil: Callable[[list[Path]], int]) -> bool:
    """`spoil` takes a node's stores, the catalog's first, and returns how many units it spoiled."""
    await scene.cluster.kill(scene.fragile)
    spoiled = 0
    for node in scene.fragile:
        if stores := scene.cluster.stores_to_damage(node):
            spoiled += spoil(stores)
    scene.say(f"{spoiled:,} {unit} on", scene.fragile)
    await scene.cluster.start(scene.fragile)
    await scene.hold(serving=scene.others(scene.fragile))
    return spoiled > 0


@fault(LocalCluster)
async def flip_bodies(scene: Scene[LocalCluster]) -> bool:
    """One bit flips in each stored message body."""

    def spoil(stores: list[Path]) -> int:
        files = stores[-1], stores[-1].with_name("journal")
        marks = {file: re.finditer(re.escape(BODY_MARK), file.read_bytes()) for file in files}
        return sum(_flip(file, [mark.end() - 1 for mark in marks[file]], scene.rng) for file in files)

    return await _damage(scene, "bodies spoiled", spoil)


@fault(LocalCluster)
async def flip_anywhere(scene: Scene[LocalCluster]) -> bool:
    """Up to a thousand bits flip anywhere in a store, LMDB's own structure included."""

    def spoil(stores: list[Path]) -> int:
        store, count = scene.rng.choice(stores), scene.rng.choice((10, 100, 1000))
        return _flip(store, scene.rng.sample(range(store.stat().st_size), count), scene.rng)

    return await _damage(scene, "bits flipped", spoil)


@fault(LocalCluster)
async def flip_journal(scene: Scene[LocalCluster]) -> bool:
    """One bit flips in every other block of a journal, which holds the newest entries."""

    def spoil(stores: list[Path]) -> int:
        journal = stores[-1].with_name("journal")
        blocks = range(scene.rng.choice((0, BLOCK)), journal.stat().st_size, 2 * BLOCK)
        return _flip(journal, [block + scene.rng.randrange(40) for block in blocks], scene.rng)

    return await _damage(scene, "bits flipped in a journal", spoil)


@fault(LocalCluster)
async def flip_meta(scene: Scene[LocalCluster]) -> bool:
    """Bits flip in one of the two pages that tell LMDB which transaction is the last."""

    def spoil(stores: list[Path]) -> int:
        page = scene.rng.choice((0, mmap.PAGESIZE))
        return _flip(scene.rng.choice(stores), scene.rng.sample(range(page, page + META_BYTES), 3), scene.rng)

    return await _damage(scene, "bits flipped in a meta page", spoil)


@fault(LocalCluster)
async def truncate(scene: Scene[LocalCluster]) -> bool:
    """A store loses its end. The node must say so, and set the files aside."""

    def spoil(stores: list[Path]) -> int:
        store = scene.rng.choice(stores)
        size = store.stat().st_size
        lost = scene.rng.choice((mmap.PAGESIZE, size // 2, size))
        os.truncate(store, size - lost)
        return lost

    landed = await _damage(scene, "bytes cut off", spoil)
    await scene.probe.expect(lambda: not scene.cluster.suspects(), "set a truncated store aside")
    return landed


@fault()
async def wipe(scene: Scene[Cluster]) -> bool:
    """A minority comes back with empty disks."""
    scene.say("wiped", scene.fragile)
    await scene.cluster.kill(scene.fragile)
    wiped = [await scene.cluster.wipe(node) for node in scene.fragile]
    await scene.hold(serving=scene.others(scene.fragile))
    await scene.cluster.start(scene.fragile)
    return all(wiped)


@fault(LocalCluster)
async def snapshot_crash(scene: Scene[LocalCluster]) -> bool:
    """While a wiped node receives a snapshot, it or the sender loses power."""
    cluster, node = scene.cluster, scene.fragile[0]
    await cluster.kill([node])
    await cluster.wipe(node)
    await scene.hold(serving=scene.others([node]))
    victim = scene.rng.choice((node, await scene.probe.leader(scene.others([node]))))
    with cluster.setting([node], "sync_delay_us", SYNC_DELAY_US, evidence="delayed_syncs"):
        receiving = cluster.watch_snapshot(node)
        await cluster.start([node])
        landed = await scene.probe.notice(receiving)
        scene.say("in the middle of a snapshot for", [node])
        await cut_power(scene, [victim])
    await cluster.start([victim])
    return landed
