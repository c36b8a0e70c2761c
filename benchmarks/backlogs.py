"""What a large backlog costs a three-node cluster: memory, restart time, punctuality, latency and disk.

    python -m benchmarks.backlogs [SCENARIO ...] [--messages 1000000] [--dir DIRECTORY]

Each scenario has a new cluster, and prints one line. Linux only.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from random import Random

import uvloop

from benchmarks.processes import anonymous_bytes, cpu_seconds
from leveret.client import AsyncClient, Message, Properties
from leveret.server.local import HOST, LocalCluster, LocalNode

KIB = bytes(1024)
SMALL = bytes(128)  # Where the cost of a feature is measured, and not that of the bodies.
REQUEST = 1000
HOUR = 3_600_000


class Run:
    def __init__(self, cluster: LocalCluster, client: AsyncClient, messages: int) -> None:
        self.cluster, self.client, self.messages = cluster, client, messages
        self.peak = 0

    def memory(self) -> int:
        """The most anonymous memory that a node has now, in MB."""
        used = max(anonymous_bytes(node.process.pid) for node in self.cluster.nodes) // 10**6
        self.peak = max(self.peak, used)
        return used

    def disk(self) -> int:
        """The most that a node's files take, in MB."""
        blocks = (sum(file.stat().st_blocks for file in n.data_dir.rglob("*")) for n in self.cluster.nodes)
        return max(blocks) * 512 // 10**6

    async def term(self) -> int:
        return (await self.client.status()).vhosts[0].term

    async def fill(self, make: Callable[[int], Message], count: int = 0) -> float:
        began, count = time.monotonic(), count or self.messages
        for first in range(0, count, REQUEST):
            await self.client.send(*map(make, range(first, min(first + REQUEST, count))))
            self.memory()
        await self.client.flush()
        return time.monotonic() - began

    async def restart(self, nodes: list[LocalNode], queue: str) -> str:
        """The time from starting killed nodes until the first of them confirms, and delivers from `queue`."""
        for node in nodes:
            node.kill()
        began = time.monotonic()
        self.cluster.start()
        while True:
            with suppress(OSError):
                (await asyncio.open_connection(HOST, nodes[0].ports["grpc"]))[1].close()
                break
            await asyncio.sleep(0.01)
        async with AsyncClient(nodes[0].url(), timeout=120) as client:
            await client.publish(queue, SMALL)
            await client.ack(*(delivered := await client.pull(queue, wait=30)))
            assert delivered, f"nothing came from {queue}"
            return f"{time.monotonic() - began:.2f} s ({cpu_seconds(nodes[0].process.pid):.2f} s of CPU)"

    async def footprint(self, seconds: float, queue: str = "backlog") -> str:
        await asyncio.sleep(1)
        held, peak = self.memory(), self.peak
        leader = self.cluster.leader()
        one = await self.restart([next(node for node in self.cluster.nodes if node is not leader)], queue)
        every = await self.restart(self.cluster.nodes, queue)
        self.cluster.wait_ready()
        return (
            f"filled in {seconds:.0f} s; {held} MB, {peak} at the peak, {self.memory()} after a restart; "
            f"one node restarts in {one}, all three in {every}"
        )

    @asynccontextmanager
    async def bystander(self, lines: list[str], what: str) -> AsyncIterator[None]:
        """Publish to another queue, one at a time, while the block runs."""
        waits: list[float] = []

        async def publish() -> None:
            while True:
                sent = time.monotonic()
                await self.client.publish("other", SMALL)
                waits.append((time.monotonic() - sent) * 1000)
                self.memory()
                await asyncio.sleep(0.002)

        await self.client.declare_queue("other")
        term, began, task = await self.term(), time.monotonic(), asyncio.create_task(publish())
        yield
        await asyncio.sleep(max(0.0, began + 2 - time.monotonic()))
        assert not task.done(), task.exception()
        task.cancel()
        elapsed, elections = time.monotonic() - began, await self.term() - term
        lines.append(f"{what} ({elapsed:.0f} s): confirms {spread(waits)}, {elections} elections")

    async def until(self, count: str, value: int, queue: str = "backlog") -> None:
        while getattr(await self.client.get_queue(queue), count) != value:
            self.memory()
            await asyncio.sleep(0.1)


def spread(milliseconds: list[float]) -> str:
    cuts = statistics.quantiles(milliseconds, n=100, method="inclusive")
    return f"p50 {cuts[49]:.0f}, p99 {cuts[98]:.0f}, max {max(milliseconds):.0f} ms"


async def plain(run: Run) -> str:
    return await run.footprint(await run.fill(lambda _: Message("backlog", KIB)))


async def scattered(run: Run) -> str:
    """A hundred queues in turn, and then a random half of each one's first tenth is acked."""
    names, random = [f"backlog {number}" for number in range(100)], Random(1)
    for name in names:
        await run.client.declare_queue(name)
    seconds = await run.fill(lambda number: Message(names[number % 100], KIB))
    for name in names:
        pulled = await run.client.pull(name, max(2, run.messages // 1000))
        random.shuffle(pulled)
        await run.client.ack(*pulled[::2])
        await run.client.requeue(*pulled[1::2])
        run.memory()
    return await run.footprint(seconds, names[0])


async def delayed(run: Run) -> str:
    """Each has a time of its own. Lateness is from publish plus delay until a consumer has it."""
    random, late = Random(1), []
    seconds = await run.fill(
        lambda _: Message("backlog", SMALL, headers={"x-delay": random.randint(HOUR, 2 * HOUR)})
    )
    await asyncio.sleep(1)
    async with run.client.consume("backlog", auto_ack=True) as consumer:
        for _ in range(40):
            sent, delay = time.monotonic(), random.randint(20, 200)
            await run.client.publish("backlog", SMALL, headers={"x-delay": delay})
            await anext(consumer)
            late.append((time.monotonic() - sent) * 1000 - delay)
    return f"{await run.footprint(seconds)}; late by {spread(late)}"


async def deduplication(run: Run) -> str:
    """Ids in no order, as UUIDs are."""
    random = Random(1)
    await run.client.update_queue("backlog", {"x-deduplication-window": HOUR})
    return await run.footprint(
        await run.fill(
            lambda _: Message("backlog", SMALL, headers={"x-deduplication-id": random.randbytes(16).hex()})
        )
    )


async def keys(run: Run) -> str:
    """Each has a key of its own, and ten thousand are in flight."""
    seconds = await run.fill(
        lambda number: Message("backlog", SMALL, headers={"x-order-key": f"key {number}"})
    )
    for _ in range(10):
        await run.client.pull("backlog", min(REQUEST, run.messages // 100), hold=3600)
    return await run.footprint(seconds)


async def waiting(run: Run) -> str:
    """All wait behind a hundred messages, one for each key, that are never acked."""
    began = time.monotonic()
    await run.fill(lambda number: Message("backlog", SMALL, headers={"x-order-key": f"key {number % 100}"}))
    await run.client.pull("backlog", 100, hold=3600)
    async with run.client.consume("backlog"):
        await run.until("waiting", run.messages - 100)
    return await run.footprint(time.monotonic() - began)


async def at_once(run: Run) -> str:
    """The whole backlog is purged; expires into a dead-letter queue; and ends its delay."""
    lines: list[str] = []
    client = run.client
    await client.declare_queue("dead")
    await client.bind("amq.fanout", "dead")
    await client.update_queue("backlog", {"x-dead-letter-exchange": "amq.fanout"})

    async def fill_until(moment: float, make: Callable[[int], Message]) -> float:
        seconds = await run.fill(lambda _: make(int((moment - time.monotonic()) * 1000)))
        assert time.monotonic() < moment, "the backlog took too long to fill"
        return seconds

    def expiring(left: int) -> Message:
        return Message("backlog", SMALL, properties=Properties(expiration=str(left)))

    lead = 2 * await fill_until(time.monotonic() + 3600, expiring) + 2
    async with run.bystander(lines, "purged"):
        await client.purge_queue("backlog")
    for what, make, queue in (
        ("expired", expiring, "dead"),
        ("due", lambda left: Message("backlog", SMALL, headers={"x-delay": left}), "backlog"),
    ):
        await fill_until(moment := time.monotonic() + lead, make)
        await asyncio.sleep(moment - time.monotonic())
        async with run.bystander(lines, what):
            await run.until("ready", run.messages, queue)
    return "; ".join([*lines, f"{run.peak} MB at the peak"])


async def flow(run: Run) -> str:
    """Twice the backlog passes, ten thousand at a time, one message that is never acked."""
    await run.client.publish("backlog", KIB)
    await run.client.pull("backlog", hold=3600)
    sizes, rounds = [], max(4, run.messages // 5000)
    async with run.client.consume("backlog", prefetch=2000) as consumer:
        for number in range(1, rounds + 1):
            await run.fill(lambda _: Message("backlog", KIB), left := 10_000)
            while left:
                consumer.ack(*(deliveries := await consumer.receive()))
                left -= len(deliveries)
            if number % (rounds // 4) == 0:
                sizes.append(f"{run.disk()} MB after {number * 10_000:,}")
    return f"disk {', '.join(sizes)}; memory {run.peak} MB at the peak"


SCENARIOS: dict[str, Callable[[Run], Awaitable[str]]] = {
    each.__name__: each for each in (plain, scattered, delayed, deduplication, keys, waiting, at_once, flow)
}


async def measure(name: str, cluster: LocalCluster, messages: int) -> str:
    async with AsyncClient(cluster.url(), timeout=120, window=5000) as client:
        await client.declare_queue("backlog")
        return await SCENARIOS[name](Run(cluster, client, messages))


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--dir", help="where the nodes keep their data: on the disk that is to be measured")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - SCENARIOS.keys():
        parser.error(f"no scenario {min(unknown)!r}: choose from {', '.join(SCENARIOS)}")
    for name in options.scenarios or SCENARIOS:
        with (
            tempfile.TemporaryDirectory(dir=options.dir) as directory,
            LocalCluster(Path(directory), port_offset=None, settings={"peer_encryption": False}) as cluster,
        ):
            print(f"{name}: {await measure(name, cluster, options.messages)}", flush=True)


if __name__ == "__main__":
    uvloop.run(main())
