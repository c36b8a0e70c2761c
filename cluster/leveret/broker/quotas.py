"""Limits on connections and channels. Where one is set, every node is asked for its count."""

from collections.abc import Awaitable
from typing import Literal, NamedTuple

from leveret.broker.connection import Connection
from leveret.broker.inquiry import Inquiry
from leveret.machine.catalog_commands import MAX_CHANNELS, MAX_CONNECTIONS
from leveret.model.errors import BrokerError, Code
from leveret.node.node import Node

Owner = Literal["user", "virtual host"]


class _Quota(NamedTuple):
    owner: Owner
    name: str
    limit: str


class Quotas:
    """A newcomer is counted before it is judged, so two that race cannot both take the last place."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._open: dict[tuple[Owner, str], set[Connection]] = {}
        self._inquiry = Inquiry(node, "quotas", (list[_Quota], list[int]), self._count)

    def add(self, connection: Connection) -> None:
        for owner in _owners(connection):
            self._open.setdefault(owner, set()).add(connection)

    def discard(self, connection: Connection) -> None:
        for owner in _owners(connection):
            self._open.get(owner, set()).discard(connection)
            if not self._open.get(owner):
                self._open.pop(owner, None)

    def check_connection(self, connection: Connection) -> Awaitable[None] | None:
        return self._check(self._limits(connection, MAX_CONNECTIONS))

    def check_request(self, connection: Connection) -> None:
        """A single request takes no place, and is refused only where there are none."""
        for quota, most in self._limits(connection, MAX_CONNECTIONS).items():
            _judge(quota, most, 1)

    def check_channel(self, connection: Connection) -> Awaitable[None] | None:
        return self._check(self._limits(connection, MAX_CHANNELS))

    def _limits(self, connection: Connection, limit: str) -> dict[_Quota, int]:
        access, catalog = connection.line.access, self._node.catalog
        if catalog is None or (account := catalog.accounts.get(access.user)) is None:
            return {}
        tables = (account.limits, catalog.vhost_limits.get(access.vhost, {}))
        return {
            _Quota(*owner, limit): table[limit]
            for owner, table in zip(_owners(connection), tables, strict=True)
            if limit in table
        }

    def _check(self, limits: dict[_Quota, int]) -> Awaitable[None] | None:
        # Counted now, so that of a burst on this node the first ones get in.
        return self._add_others(limits, self._count(list(limits))) if limits else None

    async def _add_others(self, limits: dict[_Quota, int], here: list[int]) -> None:
        for (quota, most), count in zip(limits.items(), here, strict=True):
            _judge(quota, most, count)
        answers = await self._inquiry.ask(list(limits)) | {self._node.name: here}
        for (quota, most), *counts in zip(limits.items(), *answers.values(), strict=True):
            _judge(quota, most, sum(counts))

    def _count(self, quotas: list[_Quota]) -> list[int]:
        def used(quota: _Quota) -> int:
            connections = self._open.get((quota.owner, quota.name), ())
            if quota.limit == MAX_CONNECTIONS:
                return len(connections)
            return sum(len(each.sessions) for each in connections if each.client.protocol.startswith("AMQP"))

        return list(map(used, quotas))


def _owners(connection: Connection) -> list[tuple[Owner, str]]:
    return [("user", connection.line.access.user), ("virtual host", connection.line.access.vhost)]


def _judge(quota: _Quota, most: int, count: int) -> None:
    if count > most:
        raise BrokerError(Code.LIMIT, f"{quota.owner} {quota.name!r} has reached its {quota.limit}, {most}")
