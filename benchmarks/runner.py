"""Runs one row: sets it up and warms it up on each broker, and then alternates the timed runs."""

import asyncio
import math
import sys
import time
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress

from benchmarks.brokers import Broker
from benchmarks.results import Cell
from benchmarks.rows import Row
from benchmarks.stage import Stage

_WARM_UP = 0.15  # Of a run's time: the length of the last, and longest, run of the warm-up.
_IDLE = 0.25  # Cores.


class Trial:
    """One row on one broker. After a failure its steps do nothing, and the next row gets a new cluster."""

    def __init__(
        self, row: Row, broker: Broker, brokers: list[Broker], scale: float, patience: float
    ) -> None:
        self.cell = Cell()
        self._row, self._broker, self._scale, self._patience = row, broker, scale, patience
        self._brokers = brokers
        self._seconds = row.seconds * scale
        self._stage: Stage | None = None

    async def prepare(self) -> None:
        await self._attempt("setting up", self._set_up)
        await self._attempt("warming up", self._warm_up)

    async def measure(self, times: int = 1) -> None:
        async def run() -> None:
            await self._calm()
            await self._step(times * self._count)
            last = self._stage.runs[-1]
            if not (self.cell.runs or self._row.count) and last.seconds < self._seconds / 2:
                self._count = math.ceil(last.rate * self._seconds)  # It was not warm yet.
                await self._step(self._count)
            self.cell.runs.append(self._stage.runs[-1])

        await self._attempt("running", run, times)

    async def finish(self) -> None:
        if self.cell.failure:
            return
        if self._stage.failure.done():  # A copy came after the last run.
            self.cell.failure = f"failed: {self._stage.failure.result()}"
        began, tidy = time.monotonic(), False
        if not (self.cell.failure or self._row.node_down):
            with suppress(Exception):
                await self._watched(self._stage.tidying.aclose(), self._patience / 3)
                tidy = True
        await self._close(keep_cluster=tidy)
        self.cell.spent += time.monotonic() - began

    def _others_cpu(self) -> float:
        return sum(broker.cpu_seconds() for broker in self._brokers if broker is not self._broker)

    async def _set_up(self) -> None:
        self._step = await self._row.loads[self._broker.name](self._stage)

    async def _warm_up(self) -> None:
        """Also sizes the runs, so that they last as long on a slow broker as on a fast one."""
        seconds, count = self._seconds, 2
        while True:
            await self._step(count)
            last = self._stage.runs[-1]
            # A few messages can be slow for being the first, and then say little about the rate.
            if last.seconds >= _WARM_UP * seconds and len(self._stage.runs) > 2:
                break
            count = math.ceil(min(10 * last.count, 1.5 * _WARM_UP * seconds * last.rate))
        self._count = math.ceil(self._row.count * self._scale if self._row.count else last.rate * seconds)

    async def _calm(self) -> None:
        """Gives the brokers a moment to finish what the last run left them."""
        for _ in range(8):
            before = sum(broker.cpu_seconds() for broker in self._brokers)
            await asyncio.sleep(0.05)
            if sum(broker.cpu_seconds() for broker in self._brokers) - before < 0.05 * _IDLE:
                return

    async def _watched(self, work: Awaitable[None], seconds: float) -> None:
        task, failure = asyncio.ensure_future(work), self._stage.failure
        await asyncio.wait([task, failure], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if task.done() and not failure.done():
            return task.result()
        task.cancel()
        raise failure.result() if failure.done() else TimeoutError(f"not done in {seconds:g} s")

    async def _attempt(self, what: str, work: Callable[[], Awaitable[None]], times: int = 1) -> None:
        if self.cell.failure:
            return
        began = time.monotonic()
        try:
            if not self._stage:
                trust = self._broker.ready(self._row.tls, self._row.peer_encryption)
                if self._row.node_down:
                    self._broker.kill_last_node()
                self._stage = Stage(self._broker.nodes, trust, self._others_cpu)
            await self._watched(work(), self._patience * math.sqrt(times))
        except Exception as error:
            self.cell.failure = f"failed {what}: {str(error) or type(error).__name__}"
            print(f"{self._row.name}, on {self._broker.name}:", traceback.format_exc(), file=sys.stderr)
            await self._close(keep_cluster=False)
        self.cell.spent += time.monotonic() - began

    async def _close(self, keep_cluster: bool) -> None:
        if not keep_cluster:
            self._broker.stop()
        if self._stage:
            with suppress(Exception):
                await asyncio.wait_for(self._stage.closing.aclose(), 5)


async def compare(
    row: Row, brokers: list[Broker], rounds: int, scale: float, patience: float
) -> dict[str, Cell]:
    trials = {b.name: Trial(row, b, brokers, scale, patience) for b in brokers if b.name in row.loads}
    for group in [[trial] for trial in trials.values()] if row.alone else [list(trials.values())]:
        for trial in group:
            await trial.prepare()
        for _ in range(3 * rounds if row.close else rounds):
            for trial in group:
                await trial.measure()
        for trial in group:
            await trial.finish()
    return {name: trial.cell for name, trial in trials.items()}


async def grow(row: Row, broker: Broker, scale: float, patience: float) -> Cell:
    trial = Trial(row, broker, [broker], scale, patience)
    await trial.prepare()
    await trial.measure()
    await trial.measure(times=10)
    await trial.finish()
    return trial.cell
