"""The exchanges of a virtual host, and the bindings between them and its queues."""

from leveret.machine.exchanges.exchange import DELAYED, TYPES, Exchange, ExchangeRow
from leveret.machine.rows import Kind, Numbered, Table, codec
from leveret.machine.step import Step
from leveret.model.arguments import difference
from leveret.model.commands import Binding, DeclareExchange, DeleteExchange
from leveret.model.errors import BrokerError, Code
from leveret.model.names import BUILT_IN_EXCHANGES, RESERVED_PREFIX


class Topology:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._exchange_rows = Table[ExchangeRow](step.rows, Kind.EXCHANGE, codec(ExchangeRow))
        self._binding_rows = Numbered[Binding](step.rows, Kind.BINDING, codec(Binding))
        self.load()

    def load(self) -> None:
        """Build the exchanges from their rows, for the machine's current version."""
        rows = [
            ExchangeRow(name, kind, internal=name.endswith(".trace"))
            for name, kind in BUILT_IN_EXCHANGES.items()
        ]
        rows += [row for _, row in self._exchange_rows.items()]
        self.exchanges = {row.name: Exchange(row, self._step.version < 2) for row in rows}
        self.incoming: dict[tuple[str, bool], dict[Binding, None]] = {}  # By destination and `to_exchange`.
        for number, binding in self._binding_rows.items():
            self.exchanges[binding.source].matcher.add(binding)
            self._index(binding, number)

    def find(self, name: str) -> Exchange:
        if name not in self.exchanges:
            raise BrokerError(Code.NOT_FOUND, f"no exchange {name!r}")
        return self.exchanges[name]

    def declare(self, command: DeclareExchange) -> bool:
        """True if it is new."""
        name = command.name
        if command.passive:
            self.find(name)
            return False
        # An unknown type is refused below, and comes first, as in RabbitMQ.
        if (
            name.startswith(RESERVED_PREFIX)
            and name not in self.exchanges
            and command.type in (*TYPES, DELAYED)
        ):
            raise BrokerError(Code.FORBIDDEN, f"exchange name {name!r} has the reserved prefix 'amq.'")
        wanted = Exchange(
            ExchangeRow(
                name, command.type, command.durable, command.auto_delete, command.internal, command.arguments
            ),
            self._step.version < 2,
        )
        if name in self.exchanges:
            _check_equivalent(self.exchanges[name], wanted)
            return False
        self.exchanges[name] = wanted
        self._exchange_rows.add(name.encode(), wanted.row)
        return True

    def delete(self, command: DeleteExchange) -> bool:
        """False if there was none."""
        if command.name in BUILT_IN_EXCHANGES:  # It has no row, so it would be back after a restart.
            raise BrokerError(Code.FORBIDDEN, f"the built-in exchange {command.name!r} cannot be deleted")
        exchange = self.exchanges.get(command.name)
        if exchange and command.if_unused and exchange.bindings:
            raise BrokerError(Code.CONFLICT, f"exchange {command.name!r} in use: it has bindings")
        if exchange:
            self._unbind_all(self._remove(exchange))
        return exchange is not None

    def _remove(self, exchange: Exchange) -> list[Binding]:
        """Returns the bindings that lead to it."""
        for binding in list(exchange.bindings):
            self._unindex(exchange, binding)
        del self.exchanges[exchange.row.name]
        self._exchange_rows.remove(exchange.row.name.encode())
        return list(self.incoming.get((exchange.row.name, True), ()))

    def bind(self, binding: Binding) -> None:
        source = self.find(binding.source)
        if binding.to_exchange:
            self.find(binding.destination)
        if not source.find_bindings(binding):
            source.matcher.add(binding)
            number = self._step.new_number()
            self._binding_rows.add(number, binding)
            self._index(binding, number)

    def find_bindings(self, binding: Binding) -> list[Binding]:
        source = self.exchanges.get(binding.source)
        return source.find_bindings(binding) if source else []

    def unbind(self, binding: Binding) -> None:
        self._unbind_all(self.find_bindings(binding))

    def unbind_queue(self, name: str) -> None:
        self._unbind_all(list(self.incoming.get((name, False), ())))

    def _unbind_all(self, bindings: list[Binding]) -> None:
        while bindings:
            binding = bindings.pop()
            source = self.exchanges.get(binding.source)
            if source and binding in source.bindings:
                source.matcher.remove(binding)
                self._unindex(source, binding)
                if source.row.auto_delete and not source.bindings:
                    bindings += self._remove(source)

    def _index(self, binding: Binding, number: int) -> None:
        self.exchanges[binding.source].index_binding(binding, number)
        self.incoming.setdefault((binding.destination, binding.to_exchange), {})[binding] = None

    def _unindex(self, source: Exchange, binding: Binding) -> None:
        self._binding_rows.remove(source.unindex_binding(binding))
        destination = binding.destination, binding.to_exchange
        del self.incoming[destination][binding]
        if not self.incoming[destination]:
            del self.incoming[destination]


def _check_equivalent(current: Exchange, wanted: Exchange) -> None:
    if (has := _compared(current)) != (wants := _compared(wanted)):
        raise BrokerError(Code.CONFLICT, difference(f"exchange {current.row.name!r}", has, wants))


def _compared(exchange: Exchange) -> dict[str, object]:
    flags = {name: getattr(exchange.row, name) for name in ("type", "durable", "auto_delete", "internal")}
    return flags | {name: exchange.arguments.get(name) for name in ("alternate-exchange", "x-delayed-type")}
