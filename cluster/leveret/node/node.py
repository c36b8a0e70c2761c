"""One member of a cluster: it joins, runs the groups that the catalog places on it, and leaves."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import NamedTuple

from leveret.machine.catalog import CATALOG_GROUP, Catalog
from leveret.machine.catalog_commands import Account, Barrier, CatalogCommand
from leveret.model.errors import BrokerError, Code
from leveret.node import formation, tunnels
from leveret.node.addresses import Addresses
from leveret.node.alarms import Alarms
from leveret.node.group import Group
from leveret.node.groups import Groups
from leveret.node.peers import NO_TLS, Peers, PeerTls
from leveret.node.placement import REPLACED_ADVICE, Placer
from leveret.storage.bootstrap import revoke_bootstrap
from leveret.storage.directory import Directory, node_of

log = logging.getLogger(__name__)

TICK = 0.05
TICKS_PER_SURVEY = 2
SHRINK_EVERY = 10.0
MEASURE_EVERY = 0.25
PATIENCE = 5.0  # Seconds that a call waits for a majority.
REFRESH_PATIENCE = 1.0
HAND_OVER_PATIENCE = 2.0
SETTLE_PATIENCE = 1.0


class NodeSettings(NamedTuple):
    host: str
    port: int
    peers: Mapping[str, tuple[str, int]]  # The other nodes.
    secret: str
    first_user: formation.FirstUser
    addresses: dict[str, str]  # Where clients reach this node.
    disk_free_limit: int
    memory_limit: int | None
    tls: PeerTls = NO_TLS


class ElsewhereError(BrokerError):
    """Other nodes serve the virtual host, and this one does not. The front ends relay their client."""

    def __init__(self, text: str, nodes: list[str]) -> None:
        super().__init__(Code.UNAVAILABLE, text)
        self.nodes = nodes


class Node:
    def __init__(
        self, directory: Directory, settings: NodeSettings, fail: Callable[[Exception], None]
    ) -> None:
        """`fail` hears of an error after which the node must not go on."""
        identity = directory.identity
        self.name = identity.name
        self.data_directory = directory.path
        self.first_user = settings.first_user
        self.stopping = False
        self.on_survey: Callable[[], None] = lambda: None
        self._directory = directory
        self._settings = settings
        self._fail = fail
        self.peers = Peers(self.name, identity.member, settings.peers, settings.secret, settings.tls)
        self.groups = Groups(directory, self.peers, fail)
        self.tunnels = self.groups.channels[tunnels.CHANNEL] = tunnels.Tunnels(self.peers)
        self._addresses = Addresses(directory, self.peers, settings.peers)
        self._placer = Placer(directory, self.peers, self.groups, self._addresses)
        self.alarms = Alarms(
            directory.path, settings.disk_free_limit, settings.memory_limit, self.groups.spare_bytes
        )
        self._unformed = "the node is starting"
        self._caught_up = False
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        identity, settings = self._directory.identity, self._settings
        self.peers.announce(
            founding=identity.founding,
            empty=identity.empty,
            peers=sorted([self.name, *settings.peers]),
            addresses=settings.addresses,
            version=version("leveret"),
        )
        # The stores open before any peer is heard, so that a damaged one never votes.
        self.groups.start_stored_groups()
        await self.peers.start(settings.host, settings.port, self.groups)
        self._addresses.follow(None)
        if alarms := self._check_restored_replicas():  # Before the first client connects.
            self.peers.announce(alarms=alarms)
            self.on_survey()
        self._tasks = [asyncio.create_task(work) for work in (self._join(), self._keep_ticking())]
        for task in self._tasks:
            task.add_done_callback(self._task_ended)

    async def hand_over(self) -> None:
        """Stop taking clients, and pass leadership to other nodes where there is one to take it."""
        self.stopping = True
        self.peers.announce(serving=frozenset())
        groups = list(self.groups.running.values())
        for group in groups:
            group.replica.resign()

        def handed_over(group: Group) -> bool:
            heirs = any(node_of(voter) in self.peers.linked for voter in group.replica.voters)
            return not heirs or group.replica.leader not in (None, group.replica.member)

        led = [group for group in groups if group.replica.is_leader]
        await _wait(lambda: all(map(handed_over, led)), HAND_OVER_PATIENCE)
        if passed := sum(group.replica.leader not in (None, group.replica.member) for group in led):
            log.info("handed over the leadership of %d groups", passed)

    async def settle(self) -> None:
        """Give what this node has submitted a moment to be committed."""
        groups = self.groups.running.values()
        await _wait(lambda: all(group.lease.is_idle for group in groups), SETTLE_PATIENCE)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.groups.close()
        self.peers.close()

    @property
    def catalog(self) -> Catalog | None:
        return self.groups.catalog

    @property
    def down(self) -> list[str]:
        return [name for name in self.peers.addresses if name not in self.peers.linked]

    @property
    def can_grow(self) -> bool:
        return bool(self._settings.secret)

    def account(self, name: str) -> Account | None:
        catalog = self.groups.catalog
        return catalog.accounts.get(name) if catalog else None

    @property
    def ready(self) -> bool:
        """It is in touch with a majority, and since its start has become a full replica of all it holds.

        A node that is draining is not ready, so that load balancers send it no new clients.
        """
        return (
            self._caught_up
            and self.catalog is not None
            and self.name not in (*self.catalog.roster.draining, *self.catalog.roster.departing)
            and not self.problem(CATALOG_GROUP)
            and self.groups.running[CATALOG_GROUP].replica.leader is not None
        )

    def _note_catching_up(self) -> None:
        if (catalog := self.catalog) and catalog.roster.members:
            active = self.name in catalog.roster.active
            numbers = {CATALOG_GROUP} | {
                vhost.group
                for vhost in catalog.vhosts.values()
                if self.name in vhost.nodes or (active and len(vhost.nodes) < vhost.replicas)
            }
            self._caught_up = all(map(self._votes_in, numbers - self.groups.failed.keys()))
            if self._caught_up:
                log.info("ready")

    def _votes_in(self, number: int) -> bool:
        return (
            not self.problem(number)
            and not self.groups.running[number].replica.is_recovering
            and self.groups.replica_id(number) in self.groups.running[number].replica.voters
        )

    def problem(self, number: int) -> str:
        """Why this node cannot serve the group now; empty if it can."""
        group = self.groups.running.get(number)
        if self.stopping:
            return f"{self.name} is stopping"
        if self._addresses.removed:
            return f"{self.name} has been removed from the cluster"
        if group is None:
            return self.groups.failed.get(number) or self._unformed or self._why_absent(number)
        if group.lease.is_open:
            return ""
        if self.catalog and self._directory.identity.member in self.catalog.roster.retired:
            return f"{self.name} was replaced, and this is its earlier data: {REPLACED_ADVICE}"
        if awaited := group.replica.get_awaited_voters():
            linked = self.peers.linked
            emptied = [
                name
                for voter in awaited
                if (name := node_of(voter)) in linked and not voter.startswith(linked[name].member)
            ]
            advice = (
                f"; {', '.join(emptied)} has lost that data, so see `leveret recover survivor`"
                if emptied
                else ""
            )
            return (
                f"{self.name} runs on a copy of its data, which may be out of date, and does not vote until "
                f"it has heard from {', '.join(map(node_of, awaited))}{advice}"
            )
        if group.replica.leader:
            return f"{self.name} is catching up"
        down = self.down
        return "there is no majority to elect a leader" + (
            f" ({self.name} cannot reach {', '.join(down)})" if down else ""
        )

    def _why_absent(self, number: int) -> str:
        vhost = self.catalog.layout.by_group.get(number) if self.catalog else None
        if vhost is None or self.name in vhost.nodes:
            return f"{self.name} has no replica of it yet"
        return f"it lives on {', '.join(vhost.nodes)}, and {self.name} can reach no majority there"

    def elsewhere(self, number: int) -> list[str]:
        """The nodes to relay the group's new clients to; none if this node should serve them itself."""
        vhost = self.catalog.layout.by_group.get(number) if self.catalog else None
        if vhost is None or self.stopping:
            return []
        if self.name in vhost.nodes and (vhost.settled or not self.problem(number)):
            return []
        serving = {name for name, peer in self.peers.linked.items() if number in peer.state.serving}
        return sorted(serving.intersection(vhost.nodes) or (serving if self.problem(number) else ()))

    def check_here(self, number: int, what: str) -> None:
        if nodes := self.elsewhere(number):
            raise ElsewhereError(f"{what} is served by {', '.join(nodes)}, not by {self.name}", nodes)

    async def serving(self, number: int, what: str, patience: float = PATIENCE) -> Group:
        def decided() -> bool:
            hopeless = self.stopping or self._addresses.removed or number in self.groups.failed
            return hopeless or not self.problem(number) or bool(self.elsewhere(number))

        await _wait(decided, patience)
        self.check_here(number, what)
        if problem := self.problem(number):
            raise BrokerError(Code.UNAVAILABLE, f"{what} is unavailable: {problem}")
        return self.groups.running[number]

    async def change_catalog(self, command: CatalogCommand, patience: float = PATIENCE) -> bool:
        group = await self.serving(CATALOG_GROUP, "the cluster", patience)
        answer: asyncio.Future[bool | BrokerError] = asyncio.get_running_loop().create_future()
        group.lease.submit(command, lambda result: None if answer.done() else answer.set_result(result))
        try:
            result = await asyncio.wait_for(answer, patience)
        except TimeoutError:
            text = f"no majority answered within {patience:g} s; the change may still take effect"
            raise BrokerError(Code.UNAVAILABLE, text) from None
        if isinstance(result, BrokerError):
            raise result
        return result

    async def refresh_catalog(self) -> None:
        """Catch up with changes made through other nodes. Without a majority, what is here must do."""
        with suppress(BrokerError):
            await self.change_catalog(Barrier(), REFRESH_PATIENCE)

    async def founded_catalog(self) -> Catalog:
        if not await _wait(lambda: bool(self.catalog and self.catalog.roster.members), PATIENCE):
            raise BrokerError(
                Code.UNAVAILABLE,
                f"the cluster is unavailable: {self.problem(CATALOG_GROUP) or 'it is forming'}",
            )
        assert self.catalog
        return self.catalog

    async def _join(self) -> None:
        directory, peers = self._directory, self.peers
        quiet_until = time.monotonic() + 2  # Nodes that start together need no warning.
        while not (founding := directory.identity.founding or formation.offered(peers)):
            if obstacle := formation.obstacle(directory, peers):
                self._unformed = obstacle
                if time.monotonic() > quiet_until:
                    peers.complain(obstacle)
                await asyncio.sleep(TICK)
            elif founding := await formation.found(directory, peers, self._settings.first_user):
                break
        if not directory.identity.founding:
            directory.join(founding)
            log.info("joined cluster %s as member %s", founding.cluster, directory.identity.member)
        revoke_bootstrap(directory.path)
        self._unformed = ""
        peers.announce(founding=founding, empty=False)
        if CATALOG_GROUP not in directory.identity.groups:
            self.groups.start(CATALOG_GROUP, list(founding.members.values()))

    async def _keep_ticking(self) -> None:
        shrink_at = measure_at = 0.0
        while True:
            for _ in range(TICKS_PER_SURVEY):
                await asyncio.sleep(TICK)
                for group in list(self.groups.running.values()):
                    group.tick()
                self.groups.rollback_guard.tick()
            if not self.stopping:
                serving = (number for number, group in self.groups.running.items() if group.lease.is_open)
                self.peers.announce(serving=frozenset(serving))
                self._addresses.follow(self.catalog.roster if self.catalog else None)
                self._placer.follow_catalog()
            if time.monotonic() > measure_at:
                measure_at = time.monotonic() + MEASURE_EVERY
                self.alarms.measure()
                self.peers.announce(alarms=self.alarms.raised | self._check_restored_replicas())
            if time.monotonic() > shrink_at:
                shrink_at = time.monotonic() + SHRINK_EVERY
                self.groups.shrink()
            self.on_survey()
            if not self._caught_up:
                self._note_catching_up()

    def _check_restored_replicas(self) -> dict[str, str]:
        """An alarm that blocks publishers while a restored node with peers would confirm on one disk."""
        if not self._directory.identity.awaits_replicas or not (catalog := self.catalog):
            return {}
        replicated = [
            CATALOG_GROUP,
            *(vhost.group for vhost in catalog.vhosts.values() if vhost.replicas > 1),
        ]
        groups = [self.groups.running[number] for number in replicated if number in self.groups.running]
        if self._settings.peers and any(len(group.replica.voters) == 1 for group in groups):
            return {"replicas": "has the only copy of the restored data: start the other nodes in `peers`"}
        self._directory.update_identity(awaits_replicas=False)
        return {}

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self._fail(error)


async def _wait(condition: Callable[[], bool], patience: float) -> bool:
    deadline = time.monotonic() + patience
    while not (met := condition()) and time.monotonic() < deadline:
        await asyncio.sleep(TICK / 2)
    return met
