"""A user's connection to one virtual host: all that a front end does, it does through one of these."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from msgspec import Struct

from leveret.broker import pulling
from leveret.broker.access import Access
from leveret.broker.contents import Contents
from leveret.broker.deliveries import Deliveries
from leveret.broker.line import Line, isolated
from leveret.broker.outbox import Receiver
from leveret.broker.publishing import Failures, OnPublished, Publishing
from leveret.broker.session import Session
from leveret.broker.tags import merged
from leveret.broker.topology import Topology
from leveret.model import commands, limits
from leveret.model.commands import Holder, Outcome, TagRange
from leveret.model.errors import BrokerError, Code
from leveret.model.message import Message
from leveret.node.group import Group


class ClientInfo(Struct, frozen=True):
    protocol: str
    name: str  # For people, such as "127.0.0.1:50312 -> 127.0.0.1:5672".
    properties: dict[str, Any] = {}  # What the client says of itself.


class Settlement(Struct, frozen=True):
    """For deliveries of any session of the same user, on any node. Check a client's against `last_sent`."""

    session: int
    tags: list[TagRange]
    outcome: Outcome = Outcome.ACK


class Connection:
    """The front end sets `on_shut` and `on_blocked`, and must end with `close` or `abort`."""

    def __init__(
        self,
        group: Group,
        access: Access,
        client: ClientInfo,
        body_limit: int = limits.DEFAULT_BODY_BYTES,
        on_closed: Callable[["Connection"], object] = lambda _: None,
    ) -> None:
        self.line = line = Line(group, access)
        self.client = client
        self.opened_at = int(group.host.wall() * 1000)
        self.topology = Topology(line)
        self.contents = Contents(line)
        self.sessions: dict[Session, None] = {}
        self.blocked = ""  # Why publishers must wait: the front end holds them back, or refuses them.
        self.on_shut: Callable[[BrokerError], object] = lambda _: None
        self.on_blocked: Callable[[str], object] = lambda _: None
        # For AMQP, after it opens a session. What it returns, if anything, raises when that is one too many.
        self.check_channels: Callable[[], Awaitable[None] | None] = lambda: None
        self.last_sent: Callable[[int], Awaitable[int]]  # See `Sent.last_tag`. The broker sets it.
        # A gRPC publish that has no route fails, so nothing of it may be delivered later.
        self._publishing = Publishing(line, body_limit, awaits_bindings=client.protocol != "grpc")
        self._on_closed = on_closed
        group.lease.clients[self] = None

    @property
    def error(self) -> BrokerError | None:
        """Why it is closed, if it is."""
        return self.line.error

    @property
    def congested(self) -> bool:
        """The log is behind. Read no more from the client until `when_relieved` calls back."""
        return self.line.group.lease.congested

    def when_relieved(self, callback: Callable[[], object]) -> None:
        self.line.group.lease.when_relieved(lambda: isolated(callback))

    async def relief(self) -> None:
        while self.congested:
            relieved = asyncio.Event()
            self.when_relieved(relieved.set)
            await relieved.wait()

    def set_blocked(self, reason: str) -> None:
        if reason != self.blocked:
            self.blocked = reason
            isolated(self.on_blocked, reason)

    def open_session(self, receiver: Receiver, checks_tags: bool = True) -> Session:
        session = Session(
            self.line,
            self._new_holder(),
            self._publishing,
            self.topology,
            receiver,
            checks_tags,
            self.sessions.pop,
        )
        self.sessions[session] = None
        return session

    def check_consumers(self) -> None:
        """Raise if the user may no longer read a queue that is being consumed."""
        for session in self.sessions:
            session.check_consumers()

    def _new_holder(self) -> Holder:
        return Holder(self.line.lease.new_id(), self.line.id, self.line.access.user, self.client.name)

    def publish(
        self, messages: Sequence[Message], done: OnPublished, sequence: commands.Sequence | None = None
    ) -> None:
        """One bad message does not fail the others. `done` is called once, in the order of the calls.

        If this raises, nothing was submitted and the sequence number is not used.
        """
        self._publishing.publish(self._publishing.screen(messages), done, sequence)

    def transact(
        self,
        messages: Sequence[Message],
        settlements: Iterable[Settlement],
        sequence: commands.Sequence | None = None,
        allow_unroutable: bool = False,
        must_route: Sequence[int] = (),
    ) -> asyncio.Future[Failures]:
        """All or nothing, submitted at once. Its result is the unroutable messages, if allowed.

        `allow_unroutable` does not apply to the messages whose indexes are in `must_route`.
        """
        settles = list(map(self._command, settlements))
        return self._publishing.transact(
            self._publishing.screen(messages), settles, allow_unroutable, sequence, must_route
        )

    def _command(self, settlement: Settlement) -> commands.Settle:
        return commands.Settle(
            settlement.session, settlement.outcome, merged(settlement.tags), self.line.access.user
        )

    def settle(self, settlement: Settlement) -> asyncio.Future[int]:
        """Its result is how many of the tags were no longer held."""
        return self.line.call(self._command(settlement))

    def extend(self, session: int, tags: list[TagRange], timeout_ms: int) -> asyncio.Future[int]:
        """Give deliveries a new deadline. Its result is how many were no longer held."""
        return self.line.call(
            commands.Extend(session, merged(tags), _check_timeout(timeout_ms), self.line.access.user)
        )

    async def pull(
        self, queue: str, count: int, timeout_ms: int, size: int = 2 * limits.MiB
    ) -> tuple[list[Deliveries], int]:
        """Hold up to `count` messages in a new session of no node. Also returns how many remain."""
        self.contents.check_read(queue)
        if not 0 < count <= limits.REQUEST_MESSAGES:
            raise BrokerError(
                Code.INVALID, f"a pull takes from 1 to {limits.REQUEST_MESSAGES} messages, not {count}"
            )
        command = commands.Pull(self._new_holder(), queue, count, size, _check_timeout(timeout_ms))
        return await pulling.pull(self.line, command)

    async def close(self) -> None:
        """Returns once all that it sent is committed, its deliveries requeued and exclusive queues gone."""
        if self.error:
            raise BrokerError(self.error.code, self.error.text)
        self._end_sessions(Outcome.REQUEUE)
        committed = None if self.line.lease.is_idle else self.line.call(commands.Barrier())
        self._end(BrokerError(Code.UNAVAILABLE, "the connection is closed"))
        if committed:
            await committed

    def abort(self) -> None:
        """Close without waiting."""
        if not self.error:
            self._end_sessions(Outcome.REQUEUE)
            self._end(BrokerError(Code.UNAVAILABLE, "the connection is closed"))

    def shut(self, error: BrokerError) -> None:
        """The broker closes it. What it held does not count against the messages."""
        if not self.error:
            self._end_sessions(Outcome.RELEASE)
            self._end(error)
            isolated(self.on_shut, error)

    def _end_sessions(self, outcome: Outcome) -> None:
        for session in list(self.sessions):
            session.abort(outcome)
        if self.topology.owns_queues and self.line.group.lease.is_open:
            self.line.submit(commands.Disconnect(self.line.id))

    def _end(self, error: BrokerError) -> None:
        self.line.error = error
        del self.line.group.lease.clients[self]
        self._on_closed(self)


def _check_timeout(timeout_ms: int) -> int:
    if timeout_ms <= 0:
        raise BrokerError(Code.INVALID, f"a timeout must be at least 1 ms, not {timeout_ms} ms")
    return min(timeout_ms, limits.MAX_DURATION_MS)
