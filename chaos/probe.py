"""The suite's own view of the cluster, through the public API, and its limits on how long things may take."""

import asyncio
import inspect
import itertools
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from chaos.history import Compared, Overdue, Recorder
from chaos.protocols import Access
from chaos.protocols.grpc import url
from leveret.client import AsyncClient, BrokerError
from leveret.v1.cluster_pb2 import StatusResponse, VhostStatus

LIMIT = 60.0  # Seconds for anything that the cluster owes. Generous, so that a busy machine fails no run.
ATTEMPT = 10.0
HELD_BACK = 1.0  # Seconds that a publish goes unconfirmed, while its node says that it blocks publishers.
POLL = 0.1
QUEUE = "probe"  # Outside the history: it shows who serves, and nothing about it is checked.

Condition = Callable[[], bool | Awaitable[bool]]


class Probe:
    def __init__(self, access: Access, record: Recorder) -> None:
        self._access = access
        self._record = record
        self._nodes = list(access.ports)
        self._pinned: dict[int, AsyncClient] = {}

    def client(self) -> AsyncClient:
        return AsyncClient(url(self._access, self._nodes), timeout=LIMIT)

    async def close(self) -> None:
        while self._pinned:
            await self._pinned.popitem()[1].close(flush=False)

    async def notice(self, condition: Condition) -> bool:
        """Waits for a condition that is cheap to test, and may soon be over."""
        return await _wait(condition, POLL / 5, LIMIT) is None

    async def expect(self, condition: Condition, what: str, limit: float = LIMIT) -> bool:
        """Waits for a condition, and fails the run if it does not come true."""
        if (why := await _wait(condition, POLL, limit)) is not None:
            self._record(Overdue(f"in {limit:g} s the cluster did not {what}{why and ': '}{why}"))
        return why is None

    async def expect_formed(self) -> bool:
        async def declared() -> bool:
            await self._through(self._nodes[0]).set_replicas("/", len(self._nodes))
            return bool(await self._through(self._nodes[0]).declare_queue(QUEUE))

        return await self.expect(declared, "form") and await self.expect_whole("at the start")

    async def expect_serving(self, nodes: Iterable[int], when: str) -> bool:
        async def serves(node: int) -> bool:
            return await self.publishes(node) and await self.consumes(node)

        waits = (self.expect(partial(serves, node), f"serve through node{node} {when}") for node in nodes)
        return all(await asyncio.gather(*waits))

    async def expect_whole(self, when: str) -> bool:
        """Every node serves, and sees that every node votes in every group."""

        async def whole() -> bool:
            statuses = await self._statuses(self._nodes)
            groups = [group for status in statuses for group in _groups(status).values()]
            return len(groups) >= 2 * len(self._nodes) and all(
                group.leader and not group.problem and len(group.members) == len(self._nodes)
                for group in groups
            )

        serving = await self.expect_serving(self._nodes, when)
        return serving and await self.expect(whole, f"have every node voting {when}")

    async def expect_drained(self, limit: float) -> bool:
        async def drained() -> bool:
            queues = await client.queues()
            return not any(each.ready + each.held + each.delayed for each in queues if each.name != QUEUE)

        async with self.client() as client:
            return await self.expect(drained, "drain its queues", LIMIT + limit)

    async def expect_only(self, queues: set[str]) -> bool:
        """Every other queue was made to go away by itself."""

        async def tidy() -> bool:
            return queues.issuperset(each.name for each in await client.queues())

        async with self.client() as client:
            return await self.expect(tidy, "delete the queues that their clients had left")

    async def publishes(self, node: int) -> bool:
        await self._through(node).publish(QUEUE, b"")
        return True

    async def consumes(self, node: int) -> bool:
        """Takes one message, so that each of the probes that run together finds one."""
        client = self._through(node)
        deliveries = await client.pull(QUEUE, hold=ATTEMPT)
        await client.ack(*deliveries)
        return bool(deliveries)

    async def is_responding(self, node: int) -> bool:
        """True even without a majority."""
        return bool((await self._through(node).status()).node)

    async def get_ready_count(self, node: int, queue: str) -> int:
        """0 if the queue does not exist."""
        return sum(each.ready for each in await self._through(node).queues() if each.name == queue)

    async def holds_back(self, node: int) -> bool:
        if (await self._through(node).status()).blocked:
            try:
                await asyncio.wait_for(self.publishes(node), HELD_BACK)
            except (BrokerError, TimeoutError):
                return True
        return False

    async def leader(self, nodes: Iterable[int]) -> int:
        """The leader of the workload's virtual host, as these nodes see it."""
        found = []

        async def elected() -> bool:
            views = [view for status in await self._statuses(nodes) for view in status.vhosts if view.leader]
            found.extend(sorted(views, key=lambda view: -view.term))
            return bool(found)

        return _number(found[0].leader) if await self.expect(elected, "elect a leader") else self._nodes[0]

    async def compare_replicas(self) -> bool:
        """Has every replica digest its state at one new index of each log, and records the digests."""
        client = self._through(self._nodes[0])
        asking = itertools.cycle([True] + [False] * 20)  # Asks again, in case a replica missed the audit.
        earlier: dict[str, int] = {}
        done: set[str] = set()

        async def compared() -> bool:
            groups = _groups(await client.status(audit=next(asking)))
            for name, group in groups.items():
                new = group.audited > earlier.setdefault(name, group.audited)
                if new and name not in done and len(group.digests) == len(self._nodes):
                    digests = {_number(node): digest for node, digest in group.digests.items()}
                    self._record(Compared(name, group.audited, digests))
                    done.add(name)
            return done == set(groups)

        return await self.expect(compared, "compare its replicas")

    def _through(self, node: int) -> AsyncClient:
        if node not in self._pinned:
            self._pinned[node] = AsyncClient(url(self._access, [node]), timeout=ATTEMPT)
        return self._pinned[node]

    async def _statuses(self, nodes: Iterable[int]) -> list[StatusResponse]:
        return [await self._through(node).status() for node in nodes]


async def _wait(condition: Condition, poll: float, limit: float) -> str | None:
    """Returns None once the condition holds, or else the broker's last error, which may be empty."""
    deadline, why = time.monotonic() + limit, ""
    while time.monotonic() < deadline:
        try:
            met = condition()
            if await met if inspect.isawaitable(met) else met:
                return None
        except BrokerError as error:
            why = str(error)
        await asyncio.sleep(poll)
    return why


def _groups(status: StatusResponse) -> dict[str, VhostStatus]:
    return {"the catalog": status.catalog} | {f"virtual host {each.name}": each for each in status.vhosts}


def _number(name: str) -> int:
    return int(name.removeprefix("node"))
