"""The connections of the whole cluster: listing them, and closing one from any node."""

import logging
from collections.abc import Iterator, Mapping

from msgspec import Struct, json

from leveret.broker.connection import Connection
from leveret.broker.inquiry import Inquiry
from leveret.broker.operator import Operator
from leveret.broker.session import Session
from leveret.machine.catalog_commands import Placement
from leveret.model.errors import BrokerError, Code
from leveret.node.node import Node

log = logging.getLogger(__name__)

ONE_REQUEST = "http"  # The protocol of connections that last for one request, which are not listed.
_PROPERTIES_BYTES = 4096
_REASON_LENGTH = 200


class SessionInfo(Struct, frozen=True, array_like=True):
    id: int
    consumers: int
    held: int
    prefetch: int  # The largest of its consumers'.
    shared_prefetch: int


class ConnectionInfo(Struct, frozen=True, array_like=True):
    name: str
    node: str
    vhost: str
    user: str
    protocol: str
    properties: bytes  # What the client says of itself, as a JSON object; left empty past 4 KiB.
    opened_at: int
    blocked: str
    sessions: list[SessionInfo]  # Oldest first.


class _Choice(Struct, frozen=True):
    user: str | None = None
    vhost: str | None = None
    name: str | None = None
    reason: str = ""


class Clients:
    """Users see and close their own. The tag monitoring shows all, and administrator closes any."""

    def __init__(self, node: Node, connections: Mapping[Connection, Placement]) -> None:
        self._node = node
        self._connections = connections
        self._listing = Inquiry(node, "connections", (_Choice, list[ConnectionInfo]), self._describe)
        self._closing = Inquiry(node, "close connections", (_Choice, int), self._close)

    async def find(
        self,
        operator: Operator,
        *,
        user: str | None = None,
        vhost: str | None = None,
        name: str | None = None,
    ) -> list[ConnectionInfo]:
        operator.require("management")
        if not operator.has("monitoring"):
            if user not in (None, operator.user):
                return []
            user = operator.user
        answers = await self._listing.ask(_Choice(user, vhost, name))
        if silent := sorted(self._node.peers.linked.keys() - answers.keys()):
            operator.stale = f"the connections of {', '.join(silent)} are left out, for want of an answer"
        return [info for infos in answers.values() for info in infos]

    async def close(
        self, operator: Operator, reason: str, *, user: str | None = None, name: str | None = None
    ) -> int:
        """Close those of a user, or the one with a name, and return how many."""
        operator.require("management")
        if user is None and name is None:
            raise BrokerError(Code.INVALID, "name a connection or a user")
        if not operator.has("administrator"):
            if user not in (None, operator.user):
                operator.require("administrator")
            user = operator.user
        reason = f"closed by {operator.user}: {reason}"[:_REASON_LENGTH].encode(errors="replace").decode()
        closed = sum((await self._closing.ask(_Choice(user, None, name, reason))).values())
        log.info("%r closed %d connections of %r", operator.user, closed, name or user)
        return closed

    def _chosen(self, choice: _Choice) -> Iterator[tuple[Connection, str]]:
        for connection, placement in list(self._connections.items()):
            if (
                connection.client.protocol != ONE_REQUEST
                and choice.user in (None, connection.line.access.user)
                and choice.vhost in (None, placement.name)
                and choice.name in (None, connection.client.name)
            ):
                yield connection, placement.name

    def _describe(self, choice: _Choice) -> list[ConnectionInfo]:
        return [
            ConnectionInfo(
                name=connection.client.name,
                node=self._node.name,
                vhost=vhost,
                user=connection.line.access.user,
                protocol=connection.client.protocol,
                properties=_properties(connection),
                opened_at=connection.opened_at,
                blocked=connection.blocked,
                sessions=[_session_info(connection, session) for session in connection.sessions],
            )
            for connection, vhost in self._chosen(choice)
        ]

    def _close(self, choice: _Choice) -> int:
        chosen = list(self._chosen(choice))
        for connection, _ in chosen:
            connection.shut(BrokerError(Code.UNAVAILABLE, choice.reason))
        return len(chosen)


def _properties(connection: Connection) -> bytes:
    try:
        text = json.encode(connection.client.properties)
    except UnicodeEncodeError:  # One client's odd bytes must not hide the list.
        return b"{}"
    return text if len(text) <= _PROPERTIES_BYTES else b"{}"


def _session_info(connection: Connection, session: Session) -> SessionInfo:
    row = connection.line.host.sessions.all.get(session.id)
    if row is None:  # The machine hears of a session when it first consumes.
        return SessionInfo(session.id, 0, 0, 0, 0)
    held = sum(len(one.span.ids) for one in row.held)
    prefetch = max((consumer.prefetch for consumer in row.consumers.values()), default=0)
    return SessionInfo(session.id, len(row.consumers), held, prefetch, row.prefetch)
