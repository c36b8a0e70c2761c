"""The groups that run on this node, each with its store and its channel to the peers."""

import asyncio
import logging
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol, cast

from leveret.consensus import DivergenceError, Tuning
from leveret.machine.catalog import CATALOG_GROUP, Catalog
from leveret.machine.virtual_host import VirtualHost
from leveret.node import peer_progress, timers, uptime
from leveret.node.group import Group, HeldError
from leveret.node.peers import NodeState, Peer, Peers
from leveret.node.rollback_guard import RollbackGuard
from leveret.storage.directory import Directory, node_of
from leveret.storage.lmdb_store import LmdbStore
from leveret.storage.store import TABLES, DamagedError

log = logging.getLogger(__name__)

_SEARCH_ROWS = 1000
_SEARCH_PAUSE = 0.01


class Channel(Protocol):
    def receive(self, member: str, data: bytes) -> None: ...

    def peer_lost(self, member: str) -> None: ...


class _Host:
    """All that a group sees of the world."""

    def __init__(self, group: int, peers: Peers) -> None:
        loop = asyncio.get_running_loop()
        self.routes: dict[str, str] = {}  # The node's member id, for each replica that is linked.
        self.senders: dict[str, str] = {}  # The same, the other way round.
        self._send = partial(peers.send, group)
        self.soon: Callable[..., object] = loop.call_soon
        self.after = timers.after
        self.monotonic: Callable[[], float] = time.monotonic
        self.boot_id = uptime.read_boot_id()
        self.get_uptime = uptime.get_uptime
        self.wall: Callable[[], float] = peers.time.now

    def send(self, member: str, data: Any) -> None:
        if node := self.routes.get(member):
            self._send(node, data)


class Groups:
    def __init__(
        self,
        directory: Directory,
        peers: Peers,
        fail_node: Callable[[Exception], None],
    ) -> None:
        self.running: dict[int, Group] = {}
        self.failed: dict[int, str] = {}  # Why each stopped.
        self.stopped_at: dict[int, int] = {}  # The entry that each of those could not apply, if that is why.
        self.erasing: set[int] = set()  # Deleted, but their folders are not yet free.
        self.channels: dict[int, Channel] = {}  # For what travels between nodes outside any group.
        self._hosts: dict[int, _Host] = {}
        self._directory = directory
        self._peers = peers
        self._fail_node = fail_node
        self._stores: dict[int, LmdbStore] = {}
        self.rollback_guard = RollbackGuard(directory, peers, self.running)
        self.channels[peer_progress.CHANNEL] = self.rollback_guard.peer_progress

    @property
    def catalog(self) -> Catalog | None:
        group = self.running.get(CATALOG_GROUP)
        return cast(Catalog, group.machine) if group else None

    def replica_id(self, number: int) -> str:
        identity = self._directory.identity
        return identity.seats.get(number, identity.member)

    def start_stored_groups(self) -> None:
        for number, founders in self._directory.identity.groups.items():
            self.start(number, founders)
        if not self._directory.identity.has_stamps:
            self._directory.update_identity(has_stamps=True)

    def start(self, number: int, founders: list[str], member: str = "") -> None:
        """Open the group's store, making it if the directory does not hold it yet."""
        directory, member = self._directory, member or self.replica_id(number)
        new = number not in directory.identity.groups
        path = directory.prepare_group(number) if new else directory.group_path(number)
        loop = asyncio.get_running_loop()
        store = self._stores[number] = LmdbStore(path, loop.call_soon_threadsafe, self._fail_node)
        if new:
            self.rollback_guard.prepare_group(number)
            catalog = self.running.get(CATALOG_GROUP)
            directory.add_group(number, founders, member, catalog.replica.applied_index if catalog else 0)
        if number in directory.identity.diverged_groups:
            self._report_divergence(number)
            return
        host = self._hosts[number] = _Host(number, self._peers)
        try:
            group = Group(
                member,
                founders if member in founders else [],
                store,
                Catalog if number == CATALOG_GROUP else VirtualHost,
                host,
                partial(self._group_failed, number),
                # Every node reads rights from its own catalog, so no follower of that may rest.
                tuning=Tuning(rest=0) if number == CATALOG_GROUP else None,
            )
        except Exception as error:
            self._group_failed(number, error)
            return
        self.rollback_guard.watch_group(number, group)
        group.held = directory.identity.held.get(number, ())
        self.running[number] = group
        self._announce()
        for peer in self._peers.linked.values():
            self._relink(number, peer)

    def skip(self, number: int, entries: list[int]) -> None:
        """Pass over these entries, starting again a replica that has stopped on one."""
        if self.stopped_at.get(number) in entries:
            self._start_again(number)
        if group := self.running.get(number):
            group.skipped = entries

    def hold(self, number: int, index: int, holding: bool) -> None:
        """Promise not to apply an entry, in this release or the next; or take that back."""
        before = self._directory.identity.held.get(number, [])
        if holding != (index in before):
            entries = sorted({*before} ^ {index})
            self._directory.keep_held(number, entries)
            if group := self.running.get(number):
                group.held = entries
            elif not holding and self.stopped_at.get(number) == index:
                self._start_again(number)

    def _start_again(self, number: int) -> None:
        del self.stopped_at[number], self.failed[number]
        self._stores.pop(number).close()
        self.start(number, self._directory.identity.groups[number])

    def delete(self, number: int, reason: str) -> None:
        if number in self._directory.identity.diverged_groups:  # It may be the only copy of its messages.
            return
        if group := self._withdraw(number):
            group.lease.lose(reason)
            group.stop()
        self.failed.pop(number, None)
        self.stopped_at.pop(number, None)
        self._directory.forget_group(number)
        self.erasing.add(number)
        asyncio.get_running_loop().run_in_executor(
            None, _erase, self._stores.pop(number), self._directory.group_path(number)
        ).add_done_callback(lambda _: self.erasing.discard(number))

    def close(self) -> None:
        for group in self.running.values():
            group.stop()
        self.running.clear()
        self.rollback_guard.close()
        while self._stores:
            self._stores.popitem()[1].close()

    def shrink(self) -> None:
        for store in self._stores.values():
            store.shrink_if_mostly_spare()

    def spare_bytes(self) -> int:
        return sum(store.spare_bytes() for store in self._stores.values())

    def receive(self, member: str, group: int, data: bytes) -> None:
        if running := self.running.get(group):
            if sender := self._hosts[group].senders.get(member):
                running.receive(sender, data)
        elif channel := self.channels.get(group):
            channel.receive(member, data)

    def peer_changed(self, peer: Peer, before: NodeState) -> None:
        if peer.state.peers and not before.peers:
            self.rollback_guard.peer_progress.peer_connected(peer.member)
        if (before.groups, before.seats) != (peer.state.groups, peer.state.seats):
            for number in list(self.running):
                self._relink(number, peer)
        if not peer.state.peers:
            for channel in self.channels.values():
                channel.peer_lost(peer.member)

    def _relink(self, number: int, peer: Peer) -> None:
        group, host = self.running[number], self._hosts[number]
        old, new = host.senders.get(peer.member), peer.state.replica_id(number, peer.member)
        if old and old != new:
            del host.senders[peer.member], host.routes[old]
            group.peer_lost(old)
        if new and old != new:
            host.senders[peer.member], host.routes[new] = new, peer.member
            group.peer_connected(new)

    def _announce(self) -> None:
        self._peers.announce(groups=frozenset(self.running), seats=self._directory.identity.seats)

    def _group_failed(self, number: int, error: Exception) -> None:
        if isinstance(error, DivergenceError):
            self._stop_diverged(number, error)
            return
        group = self._withdraw(number)
        self.failed[number] = f"it stopped on an internal error: {error!r}"
        if group and group.applying:
            self.stopped_at[number] = group.applying
            self.failed[number] = f"it stopped at entry {group.applying}: {error!r}"
        if isinstance(error, DamagedError):
            self._fail_node(error)
        elif isinstance(error, HeldError):
            log.warning("group %d: %s", number, self.failed[number])
        else:
            log.error("group %d has stopped; the others go on: %r", number, error)
            self._search_for_damage(self._stores[number], error, list(TABLES), b"")

    def _stop_diverged(self, number: int, error: DivergenceError) -> None:
        identity, leader = self._directory.identity, node_of(error.leader)
        log.error("group %d: the log of %s differs from entry %d on", number, leader, error.first_index)
        diverged = {number: error.first_index}
        if number == CATALOG_GROUP:  # The cluster does not know the replicas that those entries created.
            diverged = {
                each: 1 for each, index in identity.started_at.items() if index >= error.first_index
            } | diverged
        self._directory.update_identity(diverged_groups=diverged | identity.diverged_groups)
        for each in diverged:
            if group := self._withdraw(each):
                group.stop()
            self._report_divergence(each)

    def _report_divergence(self, number: int) -> None:
        index = self._directory.identity.diverged_groups[number]
        self.failed[number] = (
            f"its history on {self._peers.name} has diverged from the cluster's at entry {index}, "
            "which happens when a node votes after its disk was rolled back. Keep this node's data "
            "directory, which may have the only copy of confirmed messages: stop the node, and run "
            "`leveret recover diverged`"
        )
        log.error("group %d has stopped: %s", number, self.failed[number])

    def _search_for_damage(self, store: LmdbStore, cause: Exception, tables: list[str], start: bytes) -> None:
        """A flipped bit in a key hides its row from lookups, which looks like a bug. A scan sees it."""
        if not tables or store not in self._stores.values():
            log.error("no damage to its data was found, so this is a fault in Leveret", exc_info=cause)
            return
        try:
            rows = store.scan(tables[0], start, None, _SEARCH_ROWS)
        except DamagedError as error:
            self._fail_node(error)
            return
        rest = (tables, rows[-1][0] + b"\0") if rows else (tables[1:], b"")
        asyncio.get_running_loop().call_later(_SEARCH_PAUSE, self._search_for_damage, store, cause, *rest)

    def _withdraw(self, number: int) -> Group | None:
        group = self.running.pop(number, None)
        self._hosts.pop(number, None)
        self.rollback_guard.forget_group(number)
        self._announce()
        return group


def _erase(store: LmdbStore, path: Path) -> None:
    store.close()
    shutil.rmtree(path)
