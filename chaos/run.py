"""One run: start a cluster and its clients, strike the scheduled faults, drain the queues, and judge."""

import asyncio
import contextlib
import random
import shlex
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from chaos import schedule, soak
from chaos.backups import Backups
from chaos.bulk_publisher import BulkPublisher
from chaos.clients import Brief, Clients
from chaos.clusters.base import Cluster
from chaos.clusters.compose import ComposeCluster
from chaos.clusters.local import LocalCluster
from chaos.faults import FAULTS, Fault
from chaos.history import History, Overdue, Reader, Recorder, Struck
from chaos.probe import Probe
from chaos.progress import Progress
from chaos.report import page
from chaos.report.summary import Summary, summarize
from chaos.scene import Scene
from chaos.workloads import workloads

CALM = 1.0  # The least time between faults, in seconds.


@dataclass(frozen=True)
class Options:
    seed: int
    duration: float
    nodes: int = 3
    compose: bool = False
    faults: tuple[str, ...] = ()  # All, if empty.
    pace: float = 1.0
    bug: str | None = None
    soak: bool = False

    def deck(self) -> list[Fault]:
        kind = ComposeCluster if self.compose else LocalCluster
        possible = {name: fault for name, fault in FAULTS.load().items() if issubclass(kind, fault.needs)}
        if self.soak:
            possible = {name: possible[name] for name in sorted(soak.FAULTS)}
        if unknown := set(self.faults) - set(possible):
            raise ValueError(f"this run has no fault {min(unknown)!r}; it has {', '.join(possible)}")
        return [possible[name] for name in self.faults or possible]

    def command(self) -> str:
        words = ["python", "-m", "chaos", "--seed", str(self.seed), "--duration", f"{self.duration:g}"]
        words += ["--nodes", str(self.nodes)] * (self.nodes != 3) + ["--compose"] * self.compose
        words += ["--soak"] * self.soak
        words += ["--faults", ",".join(self.faults)] * bool(self.faults)
        words += ["--pace", f"{self.pace:g}"] * (self.pace != 1) + ["--bug", self.bug or ""] * bool(self.bug)
        return shlex.join(words)


class Run:
    def __init__(self, options: Options, directory: Path, say: Callable[[str], None]) -> None:
        self._options = options
        self._directory = directory = directory.resolve()
        self._say = say
        (directory / "history").mkdir(parents=True)
        (directory / "cluster").mkdir()
        self._record = Recorder(directory / "history", "suite")
        self._seen = Progress(directory / "history")
        self._cluster: Cluster = (
            ComposeCluster(directory / "cluster", self._record)
            if options.compose
            else LocalCluster(directory / "cluster", options.nodes, self._record, options.bug)
        )
        access, pace = self._cluster.access, options.pace * (soak.PACE if options.soak else 1)
        self._clients = Clients(Brief(str(directory), access, options.seed, pace, options.soak))
        self._backups = Backups(directory / "backups", access, self._record)
        self._publisher = BulkPublisher(access, self._record, directory / "drain")
        self._probe = Probe(access, self._record)
        self._fragile = random.Random(options.seed).sample(self._cluster.nodes, options.nodes // 2)
        self._suspects: set[int] = set()
        self._steady: list[int] = []  # In a soak, the node whose process lasts.
        self._leader = 0  # As last seen.
        self._queues: set[str] = set()
        self._began = time.monotonic()

    async def play(self) -> Summary:
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.callback(self._record.close)
            cleanup.push_async_callback(self._cluster.close)
            cleanup.push_async_callback(self._probe.close)
            cleanup.callback(self._clients.close)
            await self._cluster.open()
            if await self._prepare():
                try:
                    await (self._soak() if self._options.soak else self._strike_all(schedule.RECOVERY))
                except Exception as error:  # What was recorded until then is still worth judging.
                    self._say(traceback.format_exc())
                    self._record(Overdue(f"the suite itself failed: {error!r}"))
                await self._drain()
                await self._cluster.kill(self._cluster.nodes)
                await self._backups.restore_some(random.Random(self._options.seed), self._queues)
        return await asyncio.to_thread(self._report)

    def _report(self) -> Summary:
        summary = summarize(History(Reader(self._directory / "history").news()), self._options.command())
        (self._directory / "report.json").write_bytes(msgspec.json.format(msgspec.json.encode(summary)))
        (self._directory / "report.html").write_text(page.render(summary), encoding="utf-8")
        return summary

    def _progress(self, text: str) -> None:
        self._seen.catch_up()
        self._say(f"{time.monotonic() - self._began:6.1f} s {self._seen.confirmed:>9,} confirmed  {text}")

    async def _prepare(self) -> bool:
        if not await self._probe.expect_formed():
            return False
        async with self._probe.client() as client:
            for workload in workloads(self._options.soak):
                await workload.declare(client, self._cluster.nodes)
            self._queues = {queue.name for queue in await client.queues()}
        for node in self._cluster.nodes:
            self._clients.start(node)
        return await self._expect_publishing()

    async def _expect_publishing(self) -> bool:
        since = time.monotonic()

        def all_publish() -> bool:
            self._seen.catch_up()
            return all(self._seen.served.get(client, 0) > since for client in self._clients.publishers())

        return await self._probe.expect(all_publish, "confirm something to every publisher")

    async def _soak(self) -> None:
        cluster = self._cluster
        assert isinstance(cluster, LocalCluster)
        self._leader = await self._probe.leader(cluster.nodes)
        self._steady = [self._leader]
        self._fragile = [node for node in cluster.nodes if node != self._leader][: len(self._fragile)]
        self._say(f"node{self._leader} is never restarted")
        async with asyncio.TaskGroup() as group:
            watch = soak.watch(cluster, self._options.duration, lambda: self._leader, self._record)
            watching = group.create_task(watch)
            await self._strike_all(soak.rest(self._options.duration))
            watching.cancel()

    async def _strike_all(self, rest: float) -> None:
        self._began = due = time.monotonic()
        options, deck = self._options, self._options.deck()
        backing_up = any(fault.name == "backup" for fault in deck)
        steps = schedule.plan(options.seed, options.duration, deck, bool(options.faults), rest)
        for number, step in enumerate(steps):
            await asyncio.sleep(max(CALM, due - time.monotonic()))
            due += step.hold + rest
            async with asyncio.TaskGroup() as group:
                if backing_up and number % 2 == 0:
                    group.create_task(self._backups.take_soon(random.Random(step.seed), step.hold))
                if not await self._strike(step):
                    return
        await asyncio.sleep(self._began + options.duration - time.monotonic())
        await self._expect_publishing()

    async def _strike(self, step: schedule.Step) -> bool:
        """Returns whether the cluster recovered."""
        leader = self._leader = await self._probe.leader(self._cluster.nodes)
        if leader in self._steady:
            step = step._replace(fault=soak.sparing_the_leader(step.fault))
        scene = self._scene(step.seed, leader, lambda: asyncio.create_task(asyncio.sleep(step.hold)))
        if step.fault.name in soak.LETHAL:
            scene.spared = self._steady
        began, over = time.monotonic(), asyncio.get_running_loop().create_future()
        async with asyncio.TaskGroup() as group:
            if step.alongside:
                beside = self._scene(step.seed + 1, leader, lambda: over)
                beside.suspects = set(self._cluster.nodes)  # Only the main fault knows who must serve.
                group.create_task(step.alongside.strike(beside))
            landed = await step.fault.strike(scene)
            over.set_result(None)
        ended = time.monotonic()
        if step.alongside:
            scene.say(f"meanwhile {beside.detail}")
        self._suspects = self._cluster.suspects()
        recovered = None
        if scene.observe_recovery:
            await self._probe.expect(scene.observe_recovery, f"serve after {step.fault.name}")
        if await self._probe.expect_whole(f"after {step.fault.name}"):
            recovered = time.monotonic()
        alongside = step.alongside.name if step.alongside else None
        self._record(Struck(step.fault.name, scene.detail, landed, ended, recovered, alongside, at=began))
        self._progress(f"{step.fault.name} for {ended - began:.1f} s: {scene.detail}")
        return recovered is not None and await self._probe.compare_replicas()

    def _scene(self, seed: int, leader: int, wait: Callable[[], asyncio.Future[None]]) -> Scene[Cluster]:
        rng = random.Random(seed)
        parts = self._cluster, self._clients, self._probe, self._backups, self._publisher, self._record
        return Scene(*parts, rng, leader, self._fragile, self._suspects, wait)

    async def _drain(self) -> None:
        self._progress("draining the queues")
        self._clients.drain()
        await self._probe.expect_drained(self._options.duration / 10)
        self._clients.close()
        await self._probe.expect_only(self._queues)
        if await self._probe.expect_whole("at the end"):
            await self._probe.compare_replicas()
