"""Queues, exchanges and bindings, as a connection declares, deletes and lists them."""

from collections.abc import Sequence

from leveret.broker.declared_queues import list_declared_queues, refuse_reply_queue
from leveret.broker.line import Line
from leveret.machine.inspection import exchange_info, queue_info
from leveret.machine.virtual_host import VirtualHost
from leveret.model import commands, limits
from leveret.model.commands import Binding
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Field, Table, encode_table, read_text
from leveret.model.info import Declared, ExchangeInfo, QueueInfo
from leveret.model.names import REPLY_TO, RESERVED_PREFIX, check_name, fresh_name, is_reply_queue
from leveret.model.spelling import check_queue_update_spelling


def _widen_integer(field: Field) -> Field:
    """JSON can write "never" as 2**64 - 1, which only a float field holds."""
    return Field("d", float(field.value)) if field.kind == "l" and 2**63 <= field.value < 2**64 else field


def _get_exchange_name(arguments: Table, name: str) -> str | None:
    return read_text(arguments[name]) if name in arguments else None


def encode_arguments(arguments: Table | None) -> bytes:
    data = encode_table({name: _widen_integer(field) for name, field in sorted((arguments or {}).items())})
    if len(data) > limits.PROPERTIES_BYTES:
        raise BrokerError(
            Code.INVALID, f"arguments have {len(data)} bytes; the limit is {limits.PROPERTIES_BYTES}"
        )
    return data


def _cleaned(what: str, name: str) -> str:
    """Line ends come from files and terminals by accident, so they are dropped, as RabbitMQ does."""
    check_name(what, name)
    return name.replace("\n", "").replace("\r", "")


class Topology:
    def __init__(self, line: Line) -> None:
        self._line = line
        self._check = line.access.check
        self.owns_queues = False

    async def declare_queue(
        self,
        name: str = "",
        *,
        passive: bool = False,
        durable: bool = True,
        exclusive: bool = False,
        auto_delete: bool = False,
        arguments: Table | None = None,
    ) -> Declared:
        """With no name, the broker makes one."""
        name = _cleaned("queue name", name)
        if name.startswith(REPLY_TO):
            if name != REPLY_TO and not await self.find_first_queue([name]):
                raise BrokerError(Code.NOT_FOUND, f"no queue {name!r}: its reply consumer has ended")
            return Declared(name, 0, 1)
        if not passive:
            if name.startswith(RESERVED_PREFIX):
                raise BrokerError(Code.FORBIDDEN, f"queue name {name!r} has the reserved prefix 'amq.'")
            name = name or fresh_name("amq.gen-")
            self._check("configure", "queue", name)
            self._check_queue_arguments(name, arguments or {})
            if _sets_only_the_key(arguments or {}):
                raise BrokerError(Code.INVALID, "x-dead-letter-routing-key needs x-dead-letter-exchange")
            self.owns_queues |= exclusive
        encoded = b"" if passive else encode_arguments(arguments)
        command = commands.DeclareQueue(
            self._line.id, name, passive, durable, exclusive, auto_delete, encoded
        )
        declared: Declared = await self._line.when_free(lambda: self._line.call(command))
        return declared

    def _check_queue_arguments(self, name: str, arguments: Table) -> None:
        """Dead-lettering reads the queue and writes to the exchange, on behalf of whoever sets it up."""
        if (exchange := _get_exchange_name(arguments, "x-dead-letter-exchange")) is not None:
            self._check_dead_lettering(name, exchange)

    def _check_dead_lettering(self, queue: str, exchange: str) -> None:
        self._check("read", "queue", queue)
        self._check("write", "exchange", exchange)

    def declare_reply_queue(self) -> str:
        name = fresh_name(REPLY_TO + ".")
        self.owns_queues = True
        self._line.submit(commands.DeclareQueue(self._line.id, name, exclusive=True, auto_delete=True))
        return name

    async def delete_queue(self, name: str, *, if_unused: bool = False, if_empty: bool = False) -> int | None:
        """How many messages it had; None if there was no such queue, which is no error."""
        name = _cleaned("queue name", name)
        self._check("configure", "queue", name)
        if is_reply_queue(name):
            return None
        count: int | None = await self._line.call(
            commands.DeleteQueue(self._line.id, name, if_unused, if_empty)
        )
        return count

    async def purge_queue(self, name: str, *, keeps_scheduled: bool = False) -> int:
        """Remove every message that no consumer holds, and return how many."""
        check_name("queue name", name)
        self._check("read", "queue", name)
        if is_reply_queue(name):
            return 0
        count: int = await self._line.call(commands.Purge(self._line.id, name, keeps_scheduled))
        return count

    async def update_queue(
        self, name: str, changes: Table | None = None, *, paused: bool | None = None
    ) -> None:
        """Change arguments in place, where a void value removes one; or pause or resume deliveries."""
        check_name("queue name", name)
        self._check("configure", "queue", name)
        refuse_reply_queue(name)
        check_queue_update_spelling(changes or {})
        self._check_queue_arguments(name, changes or {})
        if _sets_only_the_key(changes or {}):
            settings = await self._line.read(lambda host: host.queues.find(name).settings)
            if settings.dead_letter_exchange is not None:  # A new key sends the dead letters elsewhere.
                self._check_dead_lettering(name, settings.dead_letter_exchange)
        await self._line.call(commands.UpdateQueue(name, encode_arguments(changes), paused, self._line.id))

    async def declare_exchange(
        self,
        name: str,
        type: str = "direct",
        *,
        passive: bool = False,
        durable: bool = True,
        auto_delete: bool = False,
        internal: bool = False,
        arguments: Table | None = None,
    ) -> bool:
        """True if it is new."""
        name = _cleaned("exchange name", name)
        check_name("exchange type", type)
        _refuse_default(name)
        if not passive:
            self._check("configure", "exchange", name)
            if (alternate := _get_exchange_name(arguments or {}, "alternate-exchange")) is not None:
                self._check("read", "exchange", name)
                self._check("write", "exchange", alternate)
        encoded = b"" if passive else encode_arguments(arguments)
        command = commands.DeclareExchange(name, type, passive, durable, auto_delete, internal, encoded)
        return bool(await self._line.call(command))

    def knows_queue(self, name: str) -> bool:
        """Whether this node has seen it."""
        return name in self._line.host.queues.by_name

    async def find_first_queue(self, names: Sequence[str]) -> str | None:
        """The first of `names` that exists, including queues just declared through other nodes."""
        return await self._line.read(lambda host: next(filter(host.queues.by_name.__contains__, names), None))

    def knows_exchange(self, name: str) -> bool:
        """Whether this node has seen it, open to publishers. If not, a passive declare has the last word."""
        exchange = self._line.host.topology.exchanges.get(name)
        return exchange is not None and not exchange.row.internal

    async def delete_exchange(self, name: str, *, if_unused: bool = False) -> bool:
        """False if there was no such exchange, which is no error."""
        name = _cleaned("exchange name", name)
        _refuse_default(name)
        if name.startswith(RESERVED_PREFIX):
            raise BrokerError(Code.FORBIDDEN, f"the built-in exchange {name!r} cannot be deleted")
        self._check("configure", "exchange", name)
        return bool(await self._line.call(commands.DeleteExchange(name, if_unused)))

    async def bind(
        self,
        source: str,
        destination: str,
        key: str = "",
        arguments: Table | None = None,
        *,
        to_exchange: bool = False,
    ) -> None:
        binding = self._binding(source, destination, key, arguments, to_exchange)
        await self._line.call(commands.Bind(self._line.id, binding))

    async def unbind(
        self,
        source: str,
        destination: str,
        key: str = "",
        arguments: Table | None = None,
        *,
        to_exchange: bool = False,
    ) -> None:
        binding = self._binding(source, destination, key, arguments, to_exchange)
        await self._line.call(commands.Unbind(self._line.id, binding))

    def _binding(
        self, source: str, destination: str, key: str, arguments: Table | None, to_exchange: bool
    ) -> Binding:
        source, destination = _cleaned("exchange name", source), _cleaned("destination's name", destination)
        check_name("binding key", key)
        _refuse_default(source)
        if to_exchange:
            _refuse_default(destination)
        self._check("write", "exchange" if to_exchange else "queue", destination)
        self._check("read", "exchange", source)
        if self._line.guards_topics(source):
            self._line.access.check_topic("read", source, [key])
        return Binding(source, destination, to_exchange, key, encode_arguments(arguments))

    async def queue(self, name: str, fresh: bool = True) -> QueueInfo:
        """With `fresh=False` it is this node's own view, which needs no majority."""
        refuse_reply_queue(name)
        now = self._line.group.now_ms
        return await self._line.read(lambda host: queue_info(host, host.queues.find(name), now()), fresh)

    async def queue_names(self) -> list[str]:
        return await self._line.read(lambda host: sorted(one.row.name for one in list_declared_queues(host)))

    async def queues(self, names: Sequence[str]) -> list[QueueInfo]:
        """Those that this node has, of names that `queue_names` gave."""

        def describe(host: VirtualHost) -> list[QueueInfo]:
            found, now = host.queues.by_name, self._line.group.now_ms()
            return [queue_info(host, found[name], now) for name in names if name in found]

        return await self._line.read(describe, fresh=False)

    async def exchanges(self) -> list[ExchangeInfo]:
        return await self._line.read(
            lambda host: [exchange_info(host, one) for _, one in sorted(host.topology.exchanges.items())]
        )

    async def bindings(self) -> list[Binding]:
        """Without the default exchange's, which has one to every queue."""
        return await self._line.read(
            lambda host: [
                one for _, source in sorted(host.topology.exchanges.items()) for one in source.bindings
            ]
        )


def _refuse_default(exchange: str) -> None:
    if not exchange:
        raise BrokerError(Code.FORBIDDEN, "operation not permitted on the default exchange")


def _sets_only_the_key(arguments: Table) -> bool:
    return "x-dead-letter-routing-key" in arguments and "x-dead-letter-exchange" not in arguments
