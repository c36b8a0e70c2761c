"""The network between nodes. Clients still reach every node, including one that is cut off."""

from collections.abc import Iterable
from itertools import permutations, product

from chaos.clusters.local import LocalCluster
from chaos.faults import fault
from chaos.scene import Scene


def _between(some: list[int], others: list[int]) -> list[tuple[int, int]]:
    return [*product(some, others), *product(others, some)]


async def _cut(scene: Scene[LocalCluster], pairs: Iterable[tuple[int, int]], serving: list[int]) -> bool:
    links = [scene.cluster.network.links[pair] for pair in pairs]
    before = sum(link.disturbed for link in links)
    for link in links:
        link.cut()
    await scene.hold(serving)
    for link in links:
        link.mend()
    return sum(link.disturbed for link in links) > before


async def _degrade(scene: Scene[LocalCluster], setting: str, value: float) -> bool:
    links = [scene.cluster.network.links[pair] for pair in permutations(scene.cluster.nodes, 2)]
    before = sum(link.disturbed for link in links)
    for link in links:
        setattr(link, setting, value)
    await scene.hold()
    landed = await scene.probe.notice(lambda: sum(link.disturbed for link in links) > before)
    for link in links:
        setattr(link, setting, 0.0)
    return landed


@fault(LocalCluster)
async def split_halves(scene: Scene[LocalCluster]) -> bool:
    """A minority and a majority hear nothing of each other."""
    few = scene.minority()
    scene.say("cut off", few)
    return await _cut(scene, _between(few, scene.others(few)), serving=scene.others(few))


@fault(LocalCluster)
async def isolate_leader(scene: Scene[LocalCluster]) -> bool:
    """The leader is alone."""
    rest = scene.others([scene.leader])
    scene.say("cut off", [scene.leader])
    return await _cut(scene, _between([scene.leader], rest), serving=rest)


@fault(LocalCluster)
async def bridge(scene: Scene[LocalCluster]) -> bool:
    """Two halves hear nothing of each other, and one node hears both."""
    middle, *ends = scene.rng.sample(scene.cluster.nodes, len(scene.cluster.nodes))
    left, right = ends[::2], ends[1::2]
    scene.say("only bridge is", [middle])
    return await _cut(scene, _between(left, right), [middle, *(right if scene.leader in right else left)])


@fault(LocalCluster)
async def one_way(scene: Scene[LocalCluster]) -> bool:
    """A minority can send but not receive, or the reverse."""
    few, deaf = scene.minority(), scene.rng.random() < 0.5
    rest = scene.others(few)
    scene.say("nothing reaches" if deaf else "nothing leaves", few)
    return await _cut(scene, product(rest, few) if deaf else product(few, rest), serving=rest)


@fault(LocalCluster, mild=True)
async def delay(scene: Scene[LocalCluster]) -> bool:
    """Every link is up to 100 ms slower each way."""
    milliseconds = scene.rng.choice((10, 40, 100))
    scene.say(f"{milliseconds} ms on every link")
    return await _degrade(scene, "delay", milliseconds / 1000)


@fault(LocalCluster, mild=True)
async def loss(scene: Scene[LocalCluster]) -> bool:
    """Every link loses up to 5% of packets: streams stall, and some are reset with data in flight."""
    percent = scene.rng.choice((2, 5))
    scene.say(f"{percent}% on every link")
    return await _degrade(scene, "loss", percent / 100)
