"""How a client speaks to the broker. Each module registers one way to connect."""

from asyncio import Future
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from chaos.registry import Registry


class Access(Struct):
    """How to reach the nodes, which all listen on loopback."""

    user: str
    password: str
    ports: dict[int, dict[str, int]]  # By node, then by listener.


class Outgoing(NamedTuple):
    exchange: str
    key: str
    body: bytes
    headers: Mapping[str, Any]


class Incoming(NamedTuple):
    body: bytes
    headers: Mapping[str, Any]
    redelivered: bool
    handle: Any  # Whatever the protocol needs to settle it.


class Connection(Protocol):
    """Any exception leaves the outcome unknown, and ends the connection's use."""

    def publish(self, messages: Sequence[Outgoing]) -> Sequence[Future[Any]]:
        """Sends at once, in order. Each future is done when its message is confirmed."""

    async def subscribe(self, queue: str, prefetch: int) -> None: ...

    async def listen(self, exchange: str, key: str) -> None:
        """Subscribes to a new queue that is bound to the exchange, and that goes away by itself."""

    async def receive(self) -> list[Incoming]:
        """Waits for a delivery, and returns all that have come."""

    async def settle(self, acks: Sequence[Incoming], requeues: Sequence[Incoming]) -> bool:
        """Returns whether the broker confirmed the acks."""

    async def transact(self, messages: Sequence[Outgoing], acks: Sequence[Incoming], commit: bool) -> None:
        """Without `commit`, gets as far as the protocol allows and then has the transaction undone."""


class Dialler(NamedTuple):
    # Takes the node to use. A client that can fail over may go on to the others.
    connect: Callable[[Access, int], AbstractAsyncContextManager[Connection]]
    whole: bool = True  # It has transactions and competing consumers, so it can play any role.


PROTOCOLS = Registry[Dialler](__name__)
