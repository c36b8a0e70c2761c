"""Which deliveries have left for their client. The log does not know: only the session's own node does."""

from typing import NamedTuple

from leveret.broker.connection import Connection
from leveret.broker.inquiry import Inquiry
from leveret.model.commands import Barrier
from leveret.model.errors import BrokerError, Code
from leveret.node.node import Node
from leveret.storage.directory import node_of


class _Question(NamedTuple):
    vhost: str
    connection: int
    session: int


class Sent:
    def __init__(self, node: Node) -> None:
        self._open: dict[tuple[str, int], Connection] = {}
        self._inquiry = Inquiry(node, "last sent", (_Question, int), self._answer)

    def add(self, connection: Connection) -> None:
        self._open[connection.line.access.vhost, connection.line.id] = connection

    def discard(self, connection: Connection) -> None:
        self._open.pop((connection.line.access.vhost, connection.line.id), None)

    async def last_tag(self, asking: Connection, session: int) -> int:
        """The highest tag of a session, on any node, that its client may have seen. 0 if it has ended."""
        line = asking.line
        if session not in line.host.sessions.all:  # This replica may be a step behind.
            await line.call(Barrier())
        row = line.host.sessions.all.get(session)
        if row is None or not row.lease:  # A pull's response holds all of its deliveries.
            return row.last_tag if row else 0
        node = node_of(line.host.leases[row.lease].member)
        answer = await self._inquiry.ask_one(
            node, _Question(line.access.vhost, row.holder.connection, session)
        )
        if answer is None:
            raise BrokerError(Code.UNAVAILABLE, f"{node}, which made these deliveries, does not answer")
        return answer

    def _answer(self, question: _Question) -> int:
        connection = self._open.get((question.vhost, question.connection))
        sessions = connection.sessions if connection else ()
        return next((one.last_sent for one in sessions if one.id == question.session), 0)
