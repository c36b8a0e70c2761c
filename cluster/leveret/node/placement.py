"""Keeps the catalog true to the nodes that are there, and this node's groups true to the catalog.

A replica moves in four steps. The catalog's leader changes the placement (`Place`). The group's leader
changes the voters to match, and says so (`Settled`). The node that lost its vote waits for its clients to
leave (`Release`). Then it deletes its copy.
"""

import logging
import time
from collections.abc import Iterator

from leveret.machine import catalog_commands as commands
from leveret.machine.catalog import CATALOG_GROUP, Catalog
from leveret.machine.catalog_commands import ADMINISTRATOR, Account, CatalogCommand, Placement
from leveret.machine.catalog_layout import Layout
from leveret.node.addresses import Addresses
from leveret.node.balance import next_move
from leveret.node.group import Group
from leveret.node.groups import Groups
from leveret.node.leaders import LeaderSpreader
from leveret.node.peers import Peers
from leveret.storage.directory import Directory

log = logging.getLogger(__name__)

REPLACED_ADVICE = "move its data directory away, and start it with an empty one"

_STARTING_TIME = 0.02  # Making a store waits for the disk, so only this much goes to it in one turn.
_COPIES_AT_ONCE = 8  # Each has a window of its own in the links, and in this node's memory.
_FIRST_WORD = 1.0  # A new replica that has heard from no leader by then holds up no other.


class Placer:
    def __init__(self, directory: Directory, peers: Peers, groups: Groups, addresses: Addresses) -> None:
        self._addresses = addresses
        self._directory = directory
        self._peers = peers
        self._groups = groups
        self._leaders = LeaderSpreader(peers, groups)
        self._unanswered = 0
        self._copying: dict[int, float] = {}  # When each began, by group.
        self._held_at = 0  # The catalog's index when this node last had exactly its replicas.
        self._even_at: tuple[int, set[str]] | None = None  # The index, and who was up, with nothing to move.

    def follow_catalog(self) -> None:
        group, catalog = self._groups.running.get(CATALOG_GROUP), self._groups.catalog
        # Until its lease opens, a restarted replica may be replaying a state that is long gone.
        if group is None or catalog is None or not group.lease.is_open:
            return
        proposals: list[CatalogCommand] = []
        founding = self._directory.identity.founding
        if founding and self._addresses.is_of_old_cluster(catalog.roster):
            # Until then the catalog describes the old cluster, and following it would delete replicas.
            heir = self._peers.name, group.replica.member
            self._propose(group, [commands.Inherit(founding.cluster, *heir, self._addresses.configured())])
            return
        if catalog.roster.members.get(self._peers.name) == group.replica.member:
            if self._held_at != group.replica.applied_index and self._hold_groups(catalog.layout):
                self._held_at = group.replica.applied_index
            if self._held_at == group.replica.applied_index:
                self._groups.rollback_guard.note_groups_match_catalog()
            self._skip_entries(catalog.layout)
            proposals += self._reconcile(catalog.layout)
            self._leaders.spread(catalog.roster.active)
        if group.replica.is_leader and (command := self._govern(group, catalog)):
            proposals.append(command)
        self._propose(group, proposals)

    def _propose(self, group: Group, proposals: list[CatalogCommand]) -> None:
        if not self._unanswered:
            self._unanswered = len(proposals)
            for command in proposals:
                if isinstance(command, commands.Admit):
                    log.info("admitting %s as member %s", command.node, command.member)
                elif isinstance(command, commands.Place) and (catalog := self._groups.catalog):
                    name = catalog.layout.by_group[command.group].name
                    log.info("placing virtual host %r on %s", name, ", ".join(command.nodes))
                group.lease.submit(command, self._answered)

    def _answered(self, _: object) -> None:
        self._unanswered -= 1

    def _govern(self, group: Group, catalog: Catalog) -> CatalogCommand | None:
        """What the catalog's leader does next."""
        founding, roster = self._directory.identity.founding, catalog.roster
        assert founding
        if not roster.members:
            user = Account(founding.user, founding.password_hash, (ADMINISTRATOR,), founding.loopback_only)
            return commands.Found(founding.members, user)
        departing = roster.departing
        staying = {member for node, member in roster.members.items() if node not in departing}
        settled = _reach(group, staying, {roster.members[node] for node in departing})
        if admission := self._admission(catalog) or self._addresses.invitation(roster):
            return admission
        states = self._peers.states()
        up = {name for name, state in states.items() if CATALOG_GROUP in state.serving}
        for node in sorted(departing) if settled else ():
            if not any(_needs(vhost, node, node in up) for vhost in catalog.vhosts.values()):
                return commands.Retire(node)
        if self._even_at == (group.replica.applied_index, up):
            return None
        move = next_move(catalog.layout, up)
        self._even_at = None if move else (group.replica.applied_index, up)
        return move

    def _admission(self, catalog: Catalog) -> commands.Admit | None:
        roster = catalog.roster
        for peer in self._peers.linked.values():
            known = peer.name in roster.addresses
            if peer.member in roster.retired:
                if known:
                    self._peers.complain(
                        f"{peer.name} runs on the data of a replaced member: {REPLACED_ADVICE}"
                    )
            elif known and peer.state.founding and roster.members.get(peer.name) != peer.member:
                if not (obstacle := get_admission_obstacle(catalog.layout, self._peers, peer.name)):
                    return commands.Admit(peer.name, peer.member)
                self._peers.complain(obstacle)
        return None

    def _hold_groups(self, layout: Layout) -> bool:
        """Start and delete replicas. False if some must wait."""
        directory, name = self._directory, self._peers.name
        wanted = {
            number: layout.replica_id(vhost, name)
            for number, vhost in layout.by_group.items()
            if name in vhost.nodes or name in vhost.leaving
        }
        deadline = time.monotonic() + _STARTING_TIME
        for number in directory.identity.groups.keys() - {CATALOG_GROUP}:
            if number <= layout.roster.last_group and wanted.get(number) != self._groups.replica_id(number):
                moved = number in layout.by_group
                self._groups.delete(
                    number, f"the virtual host {f'has left {name}' if moved else 'was deleted'}"
                )
                if time.monotonic() > deadline:
                    return False
        missing = wanted.keys() - directory.identity.groups.keys()
        for number in sorted(missing - self._groups.erasing):
            founders = layout.by_group[number].founders
            if wanted[number] not in founders:
                if not self._has_room_to_copy():
                    continue
                self._copying[number] = time.monotonic()
            self._groups.start(number, founders, wanted[number])
            if time.monotonic() > deadline:
                return False
        return missing <= directory.identity.groups.keys()

    def _has_room_to_copy(self) -> bool:
        now, running = time.monotonic(), self._groups.running
        self._copying = {
            number: began
            for number, began in self._copying.items()
            if (group := running.get(number))
            and not group.lease.is_open
            and (group.replica.leader or now - began < _FIRST_WORD)
        }
        return len(self._copying) < _COPIES_AT_ONCE

    def _skip_entries(self, layout: Layout) -> None:
        for number, vhost in layout.by_group.items():
            if vhost.skipped and number in self._directory.identity.groups:
                self._groups.skip(number, vhost.skipped)

    def _reconcile(self, layout: Layout) -> Iterator[CatalogCommand]:
        name = self._peers.name
        for number, vhost in layout.by_group.items():
            group = self._groups.running.get(number)
            if group and group.replica.is_leader:
                voters = {layout.replica_id(vhost, node) for node in vhost.nodes}
                learners = {layout.replica_id(vhost, node) for node in vhost.leaving}
                if _reach(group, voters, learners) and not vhost.settled:
                    yield commands.Settled(number, vhost.version)
            elif vhost.settled and name in vhost.leaving:
                in_use = group and (group.lease.clients or not group.lease.is_idle)
                if not in_use or name in layout.roster.departing:
                    yield commands.Release(number, vhost.version, name)


def get_admission_obstacle(layout: Layout, peers: Peers, node_name: str) -> str:
    """Why the node may not join with new data in place of its old; empty if it may.

    Admission shuts the old data out for good, although its volume may only have failed to mount.
    """
    peer = peers.linked.get(node_name)
    if peer is None or layout.roster.members.get(node_name, peer.member) == peer.member:
        return ""
    served = {group for state in peers.states().values() for group in state.serving}
    dependent = [
        repr(vhost.name)
        for vhost in layout.vhosts.values()
        if node_name in vhost.nodes
        and (len(vhost.nodes) <= 2 or not (vhost.settled or vhost.group in served))
    ]
    if not dependent:
        return ""
    return (
        f"{node_name} has lost its data directory, without which virtual host {', '.join(dependent)} has no "
        f"majority: start {node_name} on that directory again or, if it is gone for good, copy another "
        "replica's data directory for `leveret recover messages`, and then delete the virtual host"
    )


def _reach(group: Group, voters: set[str], learners: set[str]) -> bool:
    """Have the leader step towards these members. True once they are committed."""
    replica = group.replica
    if set(replica.voters) == voters and set(replica.learners) == learners:
        return replica.members_settled
    group.reconcile(voters, learners)
    return False


def _needs(vhost: Placement, node: str, up: bool) -> bool:
    """The node may still vote in it, or is about to close its clients."""
    return node in vhost.nodes or (node in vhost.leaving and (up or not vhost.settled))
