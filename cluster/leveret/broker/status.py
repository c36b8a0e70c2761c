"""The cluster as one node sees it."""

from msgspec import Struct
from msgspec.structs import replace

from leveret.broker.inquiry import Inquiry
from leveret.machine.catalog import CATALOG_GROUP
from leveret.machine.virtual_host import VirtualHost
from leveret.node.addresses import format_address
from leveret.node.group import Group
from leveret.node.node import Node
from leveret.node.peers import NodeState
from leveret.storage.directory import node_of

_PEER_PATIENCE = 0.3


class NodeStatus(Struct, frozen=True):
    name: str
    member: str  # Empty if it has never been seen.
    peer_address: str  # Where the answering node dials it.
    up: bool
    version: str
    addresses: dict[str, str]  # Where clients reach it, by protocol.
    alarms: dict[str, str]  # The reason, by resource.


class VhostStatus(Struct, frozen=True):
    name: str
    leader: str  # A node's name; empty if none is known.
    term: int
    members: list[str]  # The nodes that hold a voting replica. One that lost its data is left out.
    applied: int
    replicas: dict[str, int]  # The last index that each answering node has applied.
    digests: dict[int, dict[str, str]]  # Of its state at the last few audits, by log index and node.
    problem: str  # Why this node does not serve it; empty if it does.
    unroutable: int  # Published messages that reached no queue.
    stopped_replicas: dict[str, str]  # The error on which each has stopped, by node.


class ClusterStatus(Struct, frozen=True):
    node: str
    version: str
    cluster: str  # Its id; empty until it has formed.
    nodes: list[NodeStatus]
    catalog: VhostStatus
    vhosts: list[VhostStatus]


class _Replica(Struct, array_like=True):
    """What one node knows of a group that it runs."""

    applied: int
    leader: str
    term: int
    voters: tuple[str, ...]
    unroutable: int = 0
    stop_reason: str = ""  # If it is set, the replica has stopped and the other fields are empty.


_UNKNOWN = _Replica(0, "", 0, ())


def _replica(group: Group) -> _Replica:
    replica, machine = group.replica, group.machine
    unroutable = machine.step.host.unroutable if isinstance(machine, VirtualHost) else 0
    return _Replica(replica.applied_index, replica.leader or "", replica.term, replica.voters, unroutable)


class StatusReporter:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._inquiry = Inquiry(
            node, "replicas", (type(None), dict[int, _Replica]), self._replicas, _PEER_PATIENCE
        )

    async def report(self) -> ClusterStatus:
        node, peers = self._node, self._node.peers
        known = await self._inquiry.ask(None)
        vhosts = node.catalog.vhosts if node.catalog else {}
        return ClusterStatus(
            node=node.name,
            version=peers.state.version,
            cluster=peers.state.founding.cluster if peers.state.founding else "",
            nodes=[self._node_status(name) for name in peers.state.peers],
            catalog=self._group_status("catalog", CATALOG_GROUP, known),
            vhosts=[self._group_status(name, vhosts[name].group, known) for name in sorted(vhosts)],
        )

    def _replicas(self, _: None) -> dict[int, _Replica]:
        groups = self._node.groups
        stopped = {number: replace(_UNKNOWN, stop_reason=reason) for number, reason in groups.failed.items()}
        return stopped | {number: _replica(group) for number, group in groups.running.items()}

    def _node_status(self, name: str) -> NodeStatus:
        peers, catalog = self._node.peers, self._node.catalog
        state = peers.states().get(name, NodeState())
        dialled = peers.addresses.get(name)
        return NodeStatus(
            name=name,
            member=catalog.roster.members.get(name, "") if catalog else "",
            peer_address=format_address(*dialled) if dialled else state.addresses.get("peer", ""),
            up=bool(state.peers),
            version=state.version,
            addresses=state.addresses,
            alarms=state.alarms,
        )

    def _group_status(self, name: str, number: int, known: dict[str, dict[int, _Replica]]) -> VhostStatus:
        node, group = self._node, self._node.groups.running.get(number)
        reports = {each: replicas[number] for each, replicas in sorted(known.items()) if number in replicas}
        views = {each: report for each, report in reports.items() if not report.stop_reason}
        view = views.get(node.name) or max(views.values(), key=lambda view: view.term, default=_UNKNOWN)
        current = {
            peer.name: peer.state.seats.get(number, peer.member) for peer in node.peers.linked.values()
        }
        current[node.name] = node.groups.replica_id(number)
        retired = tuple(node.catalog.roster.retired) if node.catalog else ()
        return VhostStatus(
            name=name,
            leader=node_of(view.leader),
            term=view.term,
            members=[
                node_of(voter)
                for voter in view.voters
                if current.get(node_of(voter), voter) == voter and not voter.startswith(retired)
            ],
            applied=group.replica.applied_index if group else 0,
            replicas={each: view.applied for each, view in views.items()},
            digests={
                index: {node_of(member): digest for member, digest in found.items()}
                for index, found in (group.audits.digests.items() if group else ())
            },
            problem="" if group is None and node.elsewhere(number) else node.problem(number),
            unroutable=view.unroutable,
            stopped_replicas={each: one.stop_reason for each, one in reports.items() if one.stop_reason},
        )
