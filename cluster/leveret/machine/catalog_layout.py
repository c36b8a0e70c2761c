"""The part of the catalog that says which nodes there are, and which of them hold each virtual host."""

from collections import Counter
from collections.abc import Collection

from msgspec import Struct
from msgspec.structs import replace

from leveret.machine import catalog_commands as commands
from leveret.machine.catalog_commands import Placement
from leveret.machine.rows import Kind, Numbered, Rows, codec, numbered_key
from leveret.model.errors import BrokerError, Code

CATALOG_GROUP = 0
DEFAULT_REPLICAS = 3
MAX_NODES = 15  # Each votes in the catalog, and has a link to every other.


class Roster(Struct, array_like=True):
    members: dict[str, str] = {}  # By node name. Empty until the cluster is founded.
    retired: list[str] = []
    last_group: int = CATALOG_GROUP
    addresses: dict[str, str] = {}  # Of the members and of those invited. A founder's is empty.
    edition: int = 0  # Of `addresses`.
    draining: list[str] = []
    removing: dict[str, str] = {}  # With the node that must join first, if any.
    inherited_by: str = ""  # The id of the cluster that last began from a backup or a survivor.

    @property
    def departing(self) -> set[str]:
        """Those being removed that no longer wait for a successor."""
        return {node for node, heir in self.removing.items() if not heir or heir in self.members}

    @property
    def active(self) -> list[str]:
        """The members that may be given replicas and leadership."""
        return [node for node in self.members if node not in self.draining and node not in self.removing]


def placed_group(stored_key: bytes) -> int | None:
    """The group that this row of a checkpoint places, if any."""
    return numbered_key(stored_key, Kind.CATALOG, owner=2)


class Layout:
    def __init__(self, rows: Rows) -> None:
        self._roster_row = Numbered[Roster](rows, Kind.CATALOG, codec(Roster), owner=0)
        self._vhost_rows = Numbered[Placement](rows, Kind.CATALOG, codec(Placement), owner=2)
        self.roster = self._roster_row.get(0) or Roster()
        self.by_group = dict(self._vhost_rows.items())
        self.vhosts = {vhost.name: vhost for vhost in self.by_group.values()}

    def replica_id(self, vhost: Placement, node: str) -> str:
        """The Raft member that is the node's replica. One that was given up never gets its id back."""
        member, seat = self.roster.members[node], vhost.seats.get(node)
        return f"{member}.{seat}" if seat else member

    def load(self) -> Counter[str]:
        """How many voting replicas each node is meant to hold."""
        return Counter(node for vhost in self.vhosts.values() for node in vhost.nodes)

    def execute(self, command: commands.LayoutCommand) -> None:
        match command:
            case commands.Admit():
                self._admit(command.node, command.member)
            case commands.AddNode():
                self._add_node(command)
            case commands.DrainNode():
                self._drain(command.node, command.draining)
            case commands.RemoveNode():
                self._remove(command.node)
            case commands.Retire():
                if command.node in self.roster.departing and not self.load()[command.node]:
                    self._forget(command.node)
            case commands.Inherit():
                self._inherit(command)
            case commands.SkipEntry():
                vhost = self.vhost(command.vhost)
                self.put(replace(vhost, skipped=[*vhost.skipped, command.index]))
            case commands.SetReplicas():
                self.put(replace(self.vhost(command.vhost), replicas=command.count))
            case _:
                self._step(command)
        self.save_roster()

    def vhost(self, name: str) -> Placement:
        if name not in self.vhosts:
            raise BrokerError(Code.NOT_FOUND, f"there is no virtual host {name!r}")
        return self.vhosts[name]

    def check_node(self, name: str) -> None:
        if name not in self.roster.addresses:
            nodes = ", ".join(self.roster.addresses)
            raise BrokerError(Code.NOT_FOUND, f"there is no node {name!r}: the cluster has {nodes}")

    def found(self, members: dict[str, str]) -> None:
        self.roster.members = dict(sorted(members.items()))
        self.roster.addresses, self.roster.edition = dict.fromkeys(self.roster.members, ""), 1
        self.save_roster()

    def create(self, name: str, down: Collection[str]) -> None:
        roster, load = self.roster, self.load()
        staying = [node for node in roster.members if node not in roster.departing]
        staying.sort(key=lambda node: (node in down, node not in roster.active, load[node], node))
        nodes = sorted(staying[:DEFAULT_REPLICAS])
        roster.last_group += 1
        self.save_roster()
        founders = [roster.members[node] for node in nodes]
        self.put(Placement(name, roster.last_group, nodes, founders, replicas=DEFAULT_REPLICAS))

    def delete(self, vhost: Placement) -> None:
        del self.vhosts[vhost.name], self.by_group[vhost.group]
        self._vhost_rows.remove(vhost.group)

    def put(self, vhost: Placement) -> None:
        self.vhosts[vhost.name] = self.by_group[vhost.group] = vhost
        self._vhost_rows.put(vhost.group, vhost)

    def save_roster(self) -> None:
        self._roster_row.put(0, self.roster)

    def _inherit(self, command: commands.Inherit) -> None:
        roster, node = self.roster, command.node
        if roster.inherited_by == command.cluster:
            return
        roster.inherited_by, roster.edition = command.cluster, roster.edition + 1
        roster.members, roster.addresses = {node: command.member}, {node: ""} | command.invited
        roster.retired, roster.draining, roster.removing = [], [], {}
        for vhost in list(self.vhosts.values()):
            alone = replace(
                vhost, nodes=[node], founders=[command.member], leaving=[], seats={}, settled=True
            )
            # The log that goes on from here may be shorter, and put a good entry at a skipped index.
            self.put(replace(alone, version=vhost.version + 1, skipped=[]))

    def _admit(self, node: str, member: str) -> None:
        roster = self.roster
        earlier = roster.members.get(node)
        if node not in roster.addresses or member == earlier or member in roster.retired:
            return
        roster.members[node] = member
        if earlier:
            roster.retired.append(earlier)
            self._unseat(node)

    def _add_node(self, command: commands.AddNode) -> None:
        roster, node = self.roster, command.node
        if node in roster.removing:
            raise BrokerError(Code.CONFLICT, f"{node} is being removed: wait until it has gone")
        if node not in roster.addresses and len(roster.addresses) >= MAX_NODES:
            raise BrokerError(Code.LIMIT, f"a cluster has at most {MAX_NODES} nodes")
        if old := command.instead_of:
            self.check_node(old)
            if old not in roster.members or roster.removing.get(old, node) != node:
                raise BrokerError(Code.CONFLICT, f"{old} has yet to join, or is being removed already")
            roster.removing[old] = node
        roster.addresses[node] = command.address
        roster.edition += 1

    def _drain(self, node: str, draining: bool) -> None:
        roster = self.roster
        self.check_node(node)
        if draining:
            self._keep_an_active_node(node)
        else:
            roster.removing.pop(node, None)
        roster.draining = sorted({*roster.draining, node} if draining else set(roster.draining) - {node})

    def _remove(self, node: str) -> None:
        self.check_node(node)
        if node in self.roster.members:
            self._keep_an_active_node(node)
            self.roster.removing[node] = ""
        else:
            self._forget(node)

    def _keep_an_active_node(self, leaving: str) -> None:
        if not set(self.roster.active) - {leaving}:
            raise BrokerError(Code.CONFLICT, f"no active node would be left without {leaving}: add one first")

    def _forget(self, node: str) -> None:
        roster = self.roster
        self._unseat(node)
        if member := roster.members.pop(node, None):
            roster.retired.append(member)
        else:  # It never came, so whoever waited for it stays.
            roster.removing = {old: heir for old, heir in roster.removing.items() if heir != node}
        roster.removing = {
            old: "" if heir == node else heir for old, heir in roster.removing.items() if old != node
        }
        roster.draining = [each for each in roster.draining if each != node]
        del roster.addresses[node]
        roster.edition += 1

    def _unseat(self, node: str) -> None:
        """The node's replicas are gone."""
        for vhost in list(self.vhosts.values()):
            if node in vhost.nodes or node in vhost.leaving:
                self._change(vhost, vhost.nodes, set(vhost.leaving) - {node})

    def _step(self, command: commands.Place | commands.Settled | commands.Release) -> None:
        vhost = self.by_group.get(command.group)
        if vhost is None or vhost.version != command.version:
            return
        if isinstance(command, commands.Settled):
            self.put(replace(vhost, settled=True))
        elif isinstance(command, commands.Release):
            self._change(vhost, vhost.nodes, set(vhost.leaving) - {command.node})
        elif command.nodes and set(command.nodes) <= self.roster.members.keys():
            self._change(vhost, command.nodes, {*vhost.nodes, *vhost.leaving} - {*command.nodes})

    def _change(self, vhost: Placement, nodes: list[str], leaving: set[str]) -> None:
        version, holders = vhost.version + 1, {*vhost.nodes, *vhost.leaving}
        seats = {
            node: vhost.seats.get(node, 0) if node in holders else version
            for node in sorted({*nodes, *leaving})
        }
        self.put(
            replace(
                vhost,
                nodes=sorted(nodes),
                leaving=sorted(leaving),
                seats=seats,
                version=version,
                settled=False,
            )
        )
