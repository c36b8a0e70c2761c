"""Adding, draining, removing and replacing nodes, in one user's name."""

import logging
import re
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from leveret.broker.operator import Operator
from leveret.machine import catalog_commands as commands
from leveret.machine.catalog import CATALOG_GROUP
from leveret.machine.catalog_layout import MAX_NODES, Layout
from leveret.model.errors import BrokerError, Code
from leveret.node.addresses import NODE_NAME, format_address, parse_address
from leveret.node.balance import next_move
from leveret.node.placement import get_admission_obstacle
from leveret.storage.directory import node_of

log = logging.getLogger(__name__)

_LONGEST_ADDRESS = 300

Step = Literal["drain", "remove", "replace"]


class NodeInfo(Struct, frozen=True):
    name: str
    state: str
    up: bool
    address: str
    replicas: int
    leading: int


class PlacementInfo(Struct, frozen=True):
    name: str
    replicas: int
    nodes: list[str]
    leaving: list[str]
    moving: bool


class NodeList(Struct, frozen=True):
    nodes: list[NodeInfo]
    vhosts: list[PlacementInfo]
    pending: list[str]


class Membership:
    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self._node = operator.node

    async def list_nodes(self) -> NodeList:
        self._operator.require("monitoring")
        await self._operator.catch_up()
        layout, states = self._operator.catalog.layout, self._node.peers.states()
        # A removed node hears of that from its peers, and its own catalog may never say so.
        removed = self._node.name not in self._node.peers.state.peers
        if removed:
            raise BrokerError(Code.NOT_FOUND, self._node.problem(CATALOG_GROUP))
        nodes = [
            NodeInfo(
                name,
                self._state(layout, name),
                name in states,
                self._address(name),
                sum(name in vhost.nodes or name in vhost.leaving for vhost in layout.vhosts.values()),
                states[name].leading if name in states else 0,
            )
            for name in sorted(layout.roster.addresses)
        ]
        vhosts = [
            PlacementInfo(name, vhost.replicas, vhost.nodes, vhost.leaving, not vhost.settled)
            for name, vhost in sorted(layout.vhosts.items())
        ]
        return NodeList(nodes, vhosts, list(self._pending(layout, nodes)))

    async def add(self, name: str, address: str, instead_of: str = "") -> None:
        layout = await self._prepare()
        if not re.fullmatch(NODE_NAME, name):
            text = (
                f"a node's name has up to 63 letters, digits, dots, dashes and underscores, not {name!r:.80}"
            )
            raise BrokerError(Code.INVALID, text)
        try:
            if len(address) > _LONGEST_ADDRESS:
                raise ValueError(f"an address has at most {_LONGEST_ADDRESS} characters")
            parse_address(address)
        except ValueError as error:
            raise BrokerError(Code.INVALID, str(error)) from None
        if not self._node.can_grow:
            text = f"{self._node.name} has no secret to share with peers: set secret_file, and restart it"
            raise BrokerError(Code.CONFLICT, text)
        if name == instead_of:
            text = f"to replace {name} under the same name, start it with an empty data directory"
            raise BrokerError(Code.INVALID, text)
        if instead_of:
            layout.check_node(instead_of)
            self._keep_majorities(layout, "replace", instead_of)
        deed = f"invited node {name} at {address!r}" + f" in place of {instead_of}" * bool(instead_of)
        await self._change(commands.AddNode(name, address, instead_of), deed)

    async def drain(self, name: str) -> None:
        layout = await self._prepare()
        layout.check_node(name)
        self._keep_majorities(layout, "drain", name)
        await self._change(commands.DrainNode(name, True), f"drains node {name}")

    async def resume(self, name: str) -> None:
        (await self._prepare()).check_node(name)
        await self._change(commands.DrainNode(name, False), f"resumed node {name}")

    async def remove(self, name: str) -> None:
        layout = await self._prepare()
        layout.check_node(name)
        if name in layout.roster.members:
            self._keep_majorities(layout, "remove", name)
        await self._change(commands.RemoveNode(name), f"removes node {name}")

    async def set_replicas(self, vhost: str, count: int) -> None:
        (await self._prepare()).vhost(vhost)
        if not 1 <= count <= MAX_NODES:
            raise BrokerError(Code.INVALID, f"a virtual host has from 1 to {MAX_NODES} replicas, not {count}")
        await self._change(commands.SetReplicas(vhost, count), f"set {vhost!r} to {count} replicas")

    async def _prepare(self) -> Layout:
        self._operator.require("administrator")
        await self._node.change_catalog(commands.Barrier())
        return self._operator.catalog.layout

    async def _change(self, command: commands.CatalogCommand, deed: str) -> None:
        await self._node.change_catalog(command)
        log.info("%r %s", self._operator.user, deed)

    def _keep_majorities(self, layout: Layout, step: Step, name: str) -> None:
        """Each of the node's logs needs a majority to change its members, and again when it has stopped."""
        roster, up = layout.roster, set(self._node.peers.states())
        gone = {name, *roster.departing}
        kept = {name} if step == "drain" else set()
        running = up - gone - set(roster.draining if step == "drain" else ())

        def require(what: str, nodes: set[str], running: set[str]) -> None:
            if nodes and 2 * len(nodes & running) <= len(nodes):
                voters = ", ".join(sorted(nodes))
                missing = ", ".join(sorted(nodes - running - {name} or nodes - up))
                raise BrokerError(
                    Code.CONFLICT,
                    f"refusing to {step} {name}: {what} would have no majority of {voters}; "
                    + (f"first bring back {missing}" if missing else "add a node first"),
                )

        if step != "replace":
            require("the cluster", roster.members.keys() - gone | kept, running)
        for vhost in layout.vhosts.values():
            if name in vhost.nodes:
                what, nodes = f"virtual host {vhost.name!r}", set(vhost.nodes)
                require(what, nodes, up)
                spare = sorted(running.intersection(roster.active) - nodes)
                if step != "replace":
                    require(what, nodes - gone | (set(spare[:1]) or kept), running)

    def _address(self, name: str) -> str:
        if dialled := self._node.peers.addresses.get(name):
            return format_address(*dialled)
        # A node dials neither itself nor a founder that its configuration leaves out.
        state = self._node.peers.states().get(name)
        return state.addresses.get("peer", "") if state else ""

    def _state(self, layout: Layout, name: str) -> str:
        roster, state = layout.roster, self._node.peers.states().get(name)
        if name not in roster.members:
            return "invited"
        if name in roster.removing:
            return "removing"
        if name not in roster.draining:
            return "active"
        others = set(roster.active)
        busy = any(
            (name in (*vhost.nodes, *vhost.leaving) and not vhost.settled)
            or (name in vhost.nodes and others - {*vhost.nodes})
            for vhost in layout.vhosts.values()
        )
        leads = node_of(self._node.groups.running[CATALOG_GROUP].replica.leader or "") == name
        return "draining" if busy or leads or (state and state.leading) else "drained"

    def _pending(self, layout: Layout, nodes: list[NodeInfo]) -> Iterator[str]:
        voters = self._node.groups.running[CATALOG_GROUP].replica.voters
        for node in nodes:
            if node.state == "invited":
                yield f"waiting for {node.name} to be started"
            elif node.state in ("draining", "removing"):
                yield f"{node.state} {node.name}"
            elif layout.roster.members[node.name] not in voters:
                yield f"{node.name} is copying the catalog"
            elif obstacle := get_admission_obstacle(layout, self._node.peers, node.name):
                yield obstacle
        moving = [vhost for vhost in layout.vhosts.values() if not vhost.settled]
        for vhost in moving:
            yield f"moving {vhost.name!r} to {', '.join(vhost.nodes)}"
        if not moving and next_move(layout, [node.name for node in nodes if node.up]):
            yield "replicas are about to move"
