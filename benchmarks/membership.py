"""What membership costs: python -m benchmarks.membership [idle] [catch-up] [rolling] [--messages N]

Each prints one line of JSON. The clusters live under TMPDIR. Linux only.
"""

import argparse
import asyncio
import json
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import pairwise
from pathlib import Path

import aiohttp
import uvloop

from benchmarks.processes import anonymous_bytes, cpu_seconds
from leveret.client import AsyncClient, Message
from leveret.server.local import LocalCluster, LocalNode

BODY = bytes(1024)


def memory(node: LocalNode) -> int:
    """In MiB."""
    return anonymous_bytes(node.process.pid) >> 20


@asynccontextmanager
async def traffic(node: LocalNode, batch: int) -> AsyncIterator[list[float]]:
    """A publisher with one batch in flight, and a consumer. Yields the time of each confirm."""
    confirms: list[float] = []
    queue, received = f"live-{node.name}", 0

    async def publish() -> None:
        while not stop.is_set():
            await (await client.send(*[Message(queue, BODY)] * batch))
            confirms.append(time.monotonic())

    async def consume() -> None:
        nonlocal received
        async with client.consume(queue, prefetch=2 * batch) as consumer:
            while not publishing.done() or received < batch * len(confirms):
                deliveries = await consumer.receive(0.2)
                received += len(deliveries)
                consumer.ack(*deliveries)
            await consumer.flush()

    async with AsyncClient(node.url()) as client:
        await client.declare_queue(queue)
        stop, publishing = asyncio.Event(), asyncio.create_task(publish())
        consuming = asyncio.create_task(consume())
        yield confirms
        stop.set()
        await asyncio.wait_for(asyncio.gather(publishing, consuming), 60)  # Runs out if a message is lost.


async def idle(cluster: LocalCluster, _: int) -> object:
    async with aiohttp.ClientSession(headers={"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q="}) as session:
        for number in range(99):
            url = f"http://{cluster.nodes[0].address('http')}/api/vhosts/{number}"
            (await session.put(url)).raise_for_status()
    async with AsyncClient(cluster.url()) as client:
        while sorted(leading := [node.leading for node in (await client.nodes()).nodes]) != [33, 33, 34]:
            await asyncio.sleep(1)
    await asyncio.sleep(3)
    before, began = [cpu_seconds(node.process.pid) for node in cluster.nodes], time.monotonic()
    await asyncio.sleep(10)
    used = [
        cpu_seconds(node.process.pid) - earlier for node, earlier in zip(cluster.nodes, before, strict=True)
    ]
    percent = [round(100 * seconds / (time.monotonic() - began), 1) for seconds in used]
    return {"percent_of_a_core": percent, "leading": leading, "mib": list(map(memory, cluster.nodes))}


async def catch_up(cluster: LocalCluster, messages: int) -> object:
    first, _, replaced = cluster.nodes
    async with AsyncClient(first.url(), timeout=60) as client:
        await client.declare_queue("backlog")
        for _ in range(messages // 1000):
            await client.send(*[Message("backlog", BODY)] * 1000)
    peaks = dict.fromkeys((node.name for node in cluster.nodes), 0)
    async with traffic(first, 500) as confirms:
        await asyncio.sleep(5)
        usual = 500 * len(confirms) / 5
        replaced.wipe()
        replaced.start()
        while replaced.log().count("joined cluster") < 2:
            await asyncio.sleep(0.05)
        began, before = time.monotonic(), len(confirms)
        while not await asyncio.to_thread(replaced.started):
            peaks = {node.name: max(peaks[node.name], memory(node)) for node in cluster.nodes}
            await asyncio.sleep(0.2)
        seconds = time.monotonic() - began
        meanwhile = 500 * (len(confirms) - before) / seconds
    async with AsyncClient(replaced.url()) as client:
        held = (await client.get_queue("backlog")).ready
    rates = {"rate_before": round(usual), "rate_meanwhile": round(meanwhile)}
    return {"messages": held, "seconds": round(seconds, 1), **rates, "peak_mib": peaks}


async def rolling(cluster: LocalCluster, _: int) -> object:
    pauses: dict[str, list[int]] = {}
    for _ in range(2):
        leader = await asyncio.to_thread(cluster.leader)
        for node in sorted(cluster.nodes, key=lambda node: node is not leader):
            role = "leader" if node is await asyncio.to_thread(cluster.leader) else "follower"
            first, second = (other for other in cluster.nodes if other is not node)
            async with traffic(first, 20) as one, traffic(second, 20) as two:
                await asyncio.sleep(1)
                await asyncio.to_thread(node.stop)
                node.start()
                await asyncio.to_thread(node.wait_ready)
                await asyncio.sleep(1)
            longest = max(after - before for times in (one, two) for before, after in pairwise(times))
            pauses.setdefault(role, []).append(round(1000 * longest))
    return {"longest_pause_ms": pauses}


MEASURES = {"idle": idle, "catch-up": catch_up, "rolling": rolling}


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="|".join(MEASURES))
    parser.add_argument("--messages", type=int, default=1_000_000, help="The backlog to catch up on.")
    options = parser.parse_args()
    for name in options.measures or MEASURES:
        measure = MEASURES[name]
        with (
            tempfile.TemporaryDirectory() as directory,
            LocalCluster(Path(directory), 3, None, {"peer_encryption": False}) as cluster,
        ):
            print(json.dumps({name: await measure(cluster, options.messages)}), flush=True)


if __name__ == "__main__":
    uvloop.run(main())
