"""What a load is given: one broker's nodes, a stopwatch, and a place for what must be undone."""

import asyncio
import gc
import secrets
import ssl
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from benchmarks.processes import cpu_seconds
from benchmarks.results import Run

Ports = dict[str, int]  # By protocol.


@dataclass
class Node:
    ports: Ports
    pid: int


class Stage:
    def __init__(self, nodes: list[Node], tls: ssl.SSLContext | None, others: Callable[[], float]) -> None:
        self.name = f"bench-{secrets.token_hex(4)}"
        self.nodes = nodes
        self.tls = tls
        self.client_pids: list[int] = []  # Besides this process.
        self.tidying = AsyncExitStack()  # What is asked of the broker at the end, if it is to be used again.
        self.closing = AsyncExitStack()  # What is done at the end in any case.
        self.failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self.waits: list[float] = []  # Seconds from publish to confirm, in this run.
        self.runs: list[Run] = []
        self._others = others

    def port(self, protocol: str, node: int) -> int:
        return self.nodes[node % len(self.nodes)].ports[protocol]

    def fail(self, error: BaseException) -> None:
        if not self.failure.done():
            self.failure.set_result(error)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs it until the end. If it raises, the row fails."""

        async def watched() -> None:
            try:
                await work
            except Exception as error:
                self.fail(error)

        self.closing.callback(asyncio.create_task(watched()).cancel)

    def _clocks(self) -> list[float]:
        client = time.process_time() + sum(map(cpu_seconds, self.client_pids))
        return [client, self._others(), *(cpu_seconds(node.pid) for node in self.nodes)]

    @contextmanager
    def timing(self, count: int) -> Iterator[None]:
        """Times the block, which does `count` of whatever the row counts."""
        self.waits.clear()
        gc.disable()  # A walk over the prepared messages would show as the broker's latency.
        try:
            before, started = self._clocks(), time.perf_counter()
            yield
            seconds = time.perf_counter() - started
            client, others, *nodes = ((b - a) / seconds for a, b in zip(before, self._clocks(), strict=True))
        finally:
            gc.enable()
        p99 = 1000 * sorted(self.waits)[len(self.waits) * 99 // 100] if self.waits else None
        self.runs.append(Run(count, seconds, client, nodes, others, p99))


# A load sets up its queues and connections once. What it returns makes one timed run of so many messages.
Step = Callable[[int], Awaitable[None]]
Load = Callable[[Stage], Awaitable[Step]]
