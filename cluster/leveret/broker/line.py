"""One connection's line to its virtual host: who is asking, and whether it may still ask."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from leveret.broker.access import Access
from leveret.broker.shapes import Shapes
from leveret.machine.deferred_work import TryAgain
from leveret.machine.virtual_host import VirtualHost
from leveret.model.commands import Barrier
from leveret.model.errors import BrokerError, Code
from leveret.model.properties import NO_PROPERTIES
from leveret.node.group import Group
from leveret.node.leader import GRACE
from leveret.node.lease import Lease, OnResult

log = logging.getLogger(__name__)

T = TypeVar("T")

_RESUBMIT_DELAY_SECONDS = 0.02


def isolated(callback: Callable[..., object], *arguments: Any) -> None:
    """Call a front end from inside the group's work, which a fault in the front end must not stop."""
    try:
        callback(*arguments)
    except Exception:
        log.exception("a front end failed")


def resolve(future: asyncio.Future[Any], result: Any) -> None:
    if future.done():
        return
    if isinstance(result, BrokerError):
        future.set_exception(result)
    else:
        future.set_result(result)


class Line:
    def __init__(self, group: Group, access: Access) -> None:
        self.group = group
        self.access = access
        self.shapes = Shapes()
        self.plain_properties = NO_PROPERTIES  # The last that were valid, and asked nothing of the broker.
        self.id = group.lease.new_id()
        self.error: BrokerError | None = None  # Set once it is closed.

    @property
    def host(self) -> VirtualHost:
        """This node's replica. It may lag what was done through other nodes: see `read`."""
        return cast(VirtualHost, self.group.machine)

    @property
    def lease(self) -> Lease:
        if self.error:
            raise BrokerError(self.error.code, self.error.text)
        return self.group.lease

    def guards_topics(self, exchange: str) -> bool:
        """Whether topic permissions apply to it. One that this replica has yet to see may be a topic."""
        if exchange not in self.access.topics():
            return False
        known = self.host.topology.exchanges.get(exchange)
        return known is None or known.routes_as == "topic"

    def submit(self, command: Any, on_result: OnResult | None = None) -> None:
        self.lease.submit(command, on_result)

    def call(self, command: Any) -> asyncio.Future[Any]:
        """Submitted at once, so it keeps its order whenever it is awaited, unless it gets `TryAgain`."""
        loop = asyncio.get_running_loop()
        future = loop.create_future()

        def resubmit() -> None:
            try:
                self.lease.submit(command, handle_result)
            except BrokerError as error:
                resolve(future, error)

        def handle_result(result: Any) -> None:
            if isinstance(result, TryAgain):
                loop.call_later(_RESUBMIT_DELAY_SECONDS, resubmit)
            else:
                resolve(future, result)

        self.lease.submit(command, handle_result)
        return future

    async def when_free(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Retry a call that an exclusive queue or consumer may block only because its node has died.

        That owner is often the caller itself, which has come back through another node.
        """
        give_up_at = self.group.host.monotonic() + 2 * GRACE
        while True:
            absent = self.group.has_absent_lease
            try:
                return await attempt()
            except BrokerError as error:
                blocked = error.code in (Code.LOCKED, Code.FORBIDDEN) and (
                    absent or self.group.has_absent_lease
                )
                if not blocked or self.group.host.monotonic() > give_up_at:
                    raise
            await asyncio.sleep(0.1)

    async def read(self, query: Callable[[VirtualHost], T], fresh: bool = True) -> T:
        """A fresh read sees all that was confirmed before it, through any node."""
        if fresh:
            await self.call(Barrier())
        return cast(T, self.group.read(query, self.host))
