"""A dry run: commands go to a scratch machine, so it finds what the real one would refuse."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec import msgpack

from leveret.broker.line import Line, resolve
from leveret.broker.operator import Unchecked
from leveret.broker.pacing import paced
from leveret.machine.entries import TIME_BYTES, Upgrade
from leveret.machine.machine import Machine
from leveret.machine.rows import Rows
from leveret.machine.virtual_host import VirtualHost
from leveret.model import commands
from leveret.model.errors import BrokerError

T = TypeVar("T")
M = TypeVar("M", bound=Machine)

_NOBODY = -1


class _NoRows:
    def get(self, key: bytes) -> None:
        return None

    def scan(self, start: bytes, stop: bytes, rows: int, size: int) -> list[tuple[bytes, bytes]]:
        return []


def create_scratch_machine(machine_type: type[M]) -> M:
    """An empty machine at the current version, whose rows are never stored."""
    machine = machine_type(Rows(_NoRows()), lambda *_: [])
    machine.apply(0, bytes(TIME_BYTES) + msgpack.encode(Upgrade(machine_type.base_version, [])))
    return machine


class Rehearsal(Line):
    def __init__(self, user: str, vhost: str) -> None:
        self.access = Unchecked(user, vhost)
        self.id = 0
        self._host = create_scratch_machine(VirtualHost)

    @property
    def host(self) -> VirtualHost:
        return self._host

    async def copy(self, original: VirtualHost) -> None:
        """Begin with its policies, exchanges, queues and limit."""
        for policy in original.policies.all:
            self._run(commands.SetPolicy(policy))
        for exchange in original.topology.exchanges.values():
            row = exchange.row
            self._run(
                commands.DeclareExchange(
                    row.name, row.type, False, row.durable, row.auto_delete, row.internal, row.arguments
                )
            )
        async for queue in paced([queue.row for queue in original.queues.by_name.values()]):
            self._run(
                commands.DeclareQueue(
                    *(_NOBODY, queue.name, False, queue.durable, bool(queue.owner)),
                    *(queue.auto_delete, queue.arguments),
                )
            )
        self._run(commands.LimitQueues(original.step.host.queue_limit))
        self._host.step.host.default_type = original.step.host.default_type

    def call(self, command: Any) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        resolve(future, self._run(command))
        return future

    async def when_free(self, attempt: Callable[[], Awaitable[T]]) -> T:
        return await attempt()

    def _run(self, command: commands.Command) -> Any:
        try:
            return self._host.execute(0, command)
        except BrokerError as error:
            return error
