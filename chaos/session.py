"""One connection of one client. A workload acts through it, and it records everything in the history."""

import asyncio
import hashlib
import itertools
import random
import time
import zlib
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from chaos import history
from chaos.protocols import Access, Connection, Incoming, Outgoing

PATIENCE = 15.0  # Seconds, after which a request's outcome counts as unknown.
BODY_MARK = b"<chaos>"  # Starts every body, so that a fault can find bodies in a file.


class Route(NamedTuple):
    exchange: str
    key: str
    queues: tuple[str, ...]  # Where a message that takes it must arrive.

    @classmethod
    def to(cls, queue: str) -> "Route":
        return cls("", queue, (queue,))

    @classmethod
    def fanout(cls, exchange: str, nodes: list[int]) -> "Route":
        """To a queue for each node, named like "news-1"."""
        return cls(exchange, "", tuple(f"{exchange}-{node}" for node in nodes))


class Draft(NamedTuple):
    route: Route
    size: int
    headers: Mapping[str, Any] = {}


class Held(NamedTuple):
    copy: history.Copy
    incoming: Incoming


@dataclass
class Client:
    """What outlives a session."""

    name: str
    rng: random.Random
    record: history.Recorder
    pace: float
    drain_signal: Path
    access: Access
    node: int
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def new_id(self, kind: str = "") -> str:
        return f"{self.name}/{kind}{next(self._numbers)}"

    @property
    def draining(self) -> bool:
        """The faults are over: publishers stop, and consumers take what is left."""
        return self.drain_signal.exists()


def _digest(body: bytes, headers: Mapping[str, Any]) -> int:
    """Headers that start with "x-" are the broker's to change."""
    own = sorted((name, str(value)) for name, value in headers.items() if not name.startswith("x-"))
    return zlib.crc32(body, zlib.crc32(repr(own).encode()))


def receipt(body: bytes, headers: Mapping[str, Any], redelivered: bool) -> history.Receipt:
    return history.Receipt(str(headers.get("id")), _digest(body, headers), redelivered)


class Session:
    def __init__(self, client: Client, name: str, connection: Connection) -> None:
        self.client = client
        self.rng = client.rng
        self._name = name
        self._connection = connection
        self._ends = time.monotonic() + self.rng.uniform(5, 40)
        self._queue = ""

    @property
    def young(self) -> bool:
        """An old session should end, so that opening and closing meet the faults too."""
        return time.monotonic() < self._ends

    async def rest(self, seconds: float) -> None:
        await asyncio.sleep(seconds * self.rng.uniform(0.5, 1.5) / self.client.pace)

    def publish(self, drafts: Sequence[Draft]) -> Awaitable[None]:
        """Sends at once. Await the result for the confirms."""
        request, outgoing = self._request(drafts)
        return self._await_confirms(request, self._connection.publish(outgoing))

    async def subscribe(self, queue: str, prefetch: int) -> None:
        self._queue = queue
        await asyncio.wait_for(self._connection.subscribe(queue, prefetch), PATIENCE)

    async def receive(self) -> list[Held]:
        """Waits for deliveries; returns none once the session is old."""
        try:
            async with asyncio.timeout(max(self._ends - time.monotonic(), 1)):
                arrived = await self._connection.receive()
        except TimeoutError:
            return []
        receipts = [receipt(each.body, each.headers, each.redelivered) for each in arrived]
        self.client.record(history.Delivered(self._name, self._queue, receipts))
        copies = (history.Copy(self._queue, each.message) for each in receipts)
        return list(map(Held, copies, arrived))

    async def settle(self, acks: Sequence[Held], requeues: Sequence[Held] = ()) -> None:
        request, _ = self._request((), acks, requeues)
        settling = self._connection.settle(_incoming(acks), _incoming(requeues))
        if await asyncio.wait_for(settling, PATIENCE):
            self.client.record(history.Confirmed(request.request, []))

    async def transact(self, drafts: Sequence[Draft], acks: Sequence[Held] = (), commit: bool = True) -> None:
        request, outgoing = self._request(drafts, acks, transaction=True)
        if not commit:
            self.client.record(history.RolledBack(request.request))
        await asyncio.wait_for(self._connection.transact(outgoing, _incoming(acks), commit), PATIENCE)
        if commit:
            self.client.record(history.Confirmed(request.request, [each.id for each in request.publishes]))

    def _request(
        self,
        drafts: Sequence[Draft],
        acks: Sequence[Held] = (),
        requeues: Sequence[Held] = (),
        transaction: bool = False,
    ) -> tuple[history.Requested, list[Outgoing]]:
        messages, outgoing = [], []
        for route, size, extra in drafts:
            headers = {**extra, "id": (name := self.client.new_id())}
            body = BODY_MARK + hashlib.shake_128(name.encode()).digest(size)
            messages.append(history.Message(name, _digest(body, headers), route.queues))
            outgoing.append(Outgoing(route.exchange, route.key, body, headers))
        settled = [each.copy for each in acks], [each.copy for each in requeues]
        request = history.Requested(self.client.new_id("r"), self._name, messages, *settled, transaction)
        self.client.record(request)
        return request, outgoing

    async def _await_confirms(
        self, request: history.Requested, confirms: Sequence[asyncio.Future[Any]]
    ) -> None:
        try:
            async with asyncio.timeout(PATIENCE):
                await asyncio.gather(*confirms)
        finally:
            confirmed = [
                message.id
                for message, confirm in zip(request.publishes, confirms, strict=True)
                if confirm.done() and not confirm.cancelled() and not confirm.exception()
            ]
            if confirmed:
                self.client.record(history.Confirmed(request.request, confirmed))


def _incoming(held: Sequence[Held]) -> list[Incoming]:
    return [each.incoming for each in held]
