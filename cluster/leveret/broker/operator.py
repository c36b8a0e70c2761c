"""A user who watches or steers the cluster, and what the user's tags allow, as RabbitMQ defines them."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Literal, TypeVar, cast

from leveret.broker.access import Access, Resource, Right
from leveret.broker.line import Line
from leveret.machine.catalog import CATALOG_GROUP, Catalog
from leveret.machine.catalog_commands import Placement
from leveret.machine.virtual_host import VirtualHost
from leveret.model.commands import Barrier
from leveret.model.errors import BrokerError, Code
from leveret.node.node import REFRESH_PATIENCE, Node

T = TypeVar("T")
Role = Literal["management", "policymaker", "monitoring", "administrator"]

_TAGS: dict[Role, set[str]] = {
    "management": {"management", "policymaker", "monitoring", "administrator"},
    "policymaker": {"policymaker", "administrator"},
    "monitoring": {"monitoring", "administrator"},
    "administrator": {"administrator"},
}


def has_role(tags: Iterable[str], role: Role) -> bool:
    return not _TAGS[role].isdisjoint(tags)


class Unchecked(Access):
    """For work that a tag allows, whatever the user's permissions."""

    def __init__(self, user: str, vhost: str) -> None:
        super().__init__(user, vhost, lambda _: None)

    def check(self, right: Right, kind: Resource, name: str) -> None:
        pass


class Operator:
    """It reads this node's own replicas, which needs no majority, and keeps in `stale` why they may lag."""

    def __init__(self, node: Node, user: str) -> None:
        self.node = node
        self.user = user
        self.stale = ""

    def has(self, role: Role) -> bool:
        account = self.node.account(self.user)
        return account is not None and has_role(account.tags, role)

    def may_see_user(self, name: str) -> bool:
        return name == self.user or self.has("monitoring")

    def require(self, role: Role) -> None:
        if not self.has(role):
            raise BrokerError(Code.FORBIDDEN, f"user {self.user!r} does not have the tag {role!r}")

    @property
    def catalog(self) -> Catalog:
        self._in_touch(CATALOG_GROUP)
        if self.node.catalog is None:
            raise BrokerError(Code.UNAVAILABLE, f"the cluster is unavailable: {self.stale}")
        return self.node.catalog

    def vhosts(self) -> list[str]:
        """Those that the user may see and this node can answer for, sorted."""
        return self.spread().get(self.node.name, [])

    def spread(self) -> dict[str | None, list[str]]:
        """All that the user may see, by the node to ask; under None if no replica is in reach."""
        spread: dict[str | None, list[str]] = {}
        for vhost in self.visible_vhosts():
            holders = self.holders(vhost)
            holder = min(holders, key=lambda name: name not in spread, default=None)
            spread.setdefault(holder, []).append(vhost)
        return spread

    def holders(self, vhost: str) -> list[str]:
        """The nodes to ask about it: this one alone if it can answer."""
        node, number = self.node, self.catalog.vhost(vhost).group
        if serving := node.elsewhere(number):
            return serving
        if number in node.groups.running:
            return [node.name]
        return sorted(name for name, peer in node.peers.linked.items() if number in peer.state.groups)

    def visible_vhosts(self) -> list[str]:
        return sorted(self.catalog.vhosts if self.has("monitoring") else self._permitted())

    def _permitted(self) -> list[str]:
        account = self.node.account(self.user)
        return list(account.permissions) if account else []

    def placement(self, vhost: str, despite_permissions: Role = "monitoring") -> Placement:
        # The refusal comes first, so that the names of other teams' virtual hosts stay unknown.
        if not self.has(despite_permissions) and vhost not in self._permitted():
            raise BrokerError(Code.FORBIDDEN, f"user {self.user!r} has no access to virtual host {vhost!r}")
        return self.catalog.vhost(vhost)

    def host(self, vhost: str) -> VirtualHost:
        """For what the machine keeps in memory. What may touch the disk goes through `read`."""
        return self.read(vhost, lambda host, _: host)

    def read(self, vhost: str, query: Callable[[VirtualHost, int], T]) -> T:
        """`query` gets the machine and its time."""
        number = self.placement(vhost).group
        self._in_touch(number)
        group = self.node.groups.running.get(number)
        if group is None:
            text = f"virtual host {vhost!r} is unavailable: {self.node.problem(number)}"
            raise BrokerError(Code.UNAVAILABLE, text)
        return cast(T, group.read(query, group.machine, group.now_ms()))

    async def catch_up(self, vhost: str | None = None) -> None:
        """Wait a moment for what was confirmed through other nodes: in the catalog, or a virtual host."""
        if (vhost is None or vhost not in self.visible_vhosts()) and self._in_touch(CATALOG_GROUP):
            await self.node.refresh_catalog()
        if vhost is not None:
            try:
                async with asyncio.timeout(REFRESH_PATIENCE):
                    await (await self._line(self.placement(vhost))).call(Barrier())
            except TimeoutError:
                self.stale = self.node.problem(self.placement(vhost).group) or "no majority has answered"
            except BrokerError as error:
                if error.code != Code.UNAVAILABLE:
                    raise
                self.stale = error.text

    async def line(self, vhost: str, role: Role) -> Line:
        """To change a virtual host in that role. Only an administrator needs no access to it."""
        self.require(role)
        if vhost not in self.visible_vhosts():
            await self.node.refresh_catalog()
        return await self._line(self.placement(vhost, "administrator"))

    async def _line(self, placement: Placement) -> Line:
        group = await self.node.serving(placement.group, f"virtual host {placement.name!r}")
        return Line(group, Unchecked(self.user, placement.name))

    def _in_touch(self, number: int) -> bool:
        problem = self.node.problem(number)
        if not problem and self.node.groups.running[number].replica.leader is None:
            problem = "there is no leader"
        self.stale = self.stale or problem
        return not problem
