"""What all the channels of one open connection share."""

import asyncio

from leveret.amqp.transaction import Uncommitted
from leveret.broker.connection import Connection
from leveret.broker.link import Link
from leveret.wire.amqp import methods


class Client:
    def __init__(
        self, link: Link, connection: Connection, frame_max: int, capabilities: frozenset[str]
    ) -> None:
        self.link = link
        self.connection = connection
        self.frame_max = frame_max
        self.capabilities = capabilities
        self.uncommitted = Uncommitted()
        self._unblocked: asyncio.Event | None = None  # Made when a publish first meets an alarm.
        connection.on_blocked = self._on_blocked

    async def wait_unblocked(self) -> None:
        """Returns when the alarm is over, or the client has gone."""
        while self.connection.blocked and self.link.open:
            if self._unblocked is None:
                self._unblocked = asyncio.Event()
                self._notify("connection.blocked", reason=methods.shorten(self.connection.blocked))
            await self._unblocked.wait()

    def release(self) -> None:
        if self._unblocked:
            self._notify("connection.unblocked")
            self._unblocked.set()
            self._unblocked = None

    def _on_blocked(self, reason: str) -> None:
        if not reason:
            self.release()

    def _notify(self, name: str, **fields: str) -> None:
        if "connection.blocked" in self.capabilities:
            self.link.reply(methods.encode(0, name, **fields))
