"""An exchange, and the table of its types."""

from collections.abc import Hashable

from msgspec import Struct

from leveret.machine.exchanges.consistent_hash import ConsistentHash
from leveret.machine.exchanges.direct import Direct
from leveret.machine.exchanges.fanout import Fanout
from leveret.machine.exchanges.headers import Headers
from leveret.machine.exchanges.matcher import Matcher
from leveret.machine.exchanges.topic import Topic
from leveret.model.arguments import EXCHANGE_ARGUMENTS, parse_arguments
from leveret.model.commands import Binding
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Field, comparable, decode_table

TYPES: dict[str, type[Matcher]] = {
    "direct": Direct,
    "fanout": Fanout,
    "topic": Topic,
    "headers": Headers,
    "x-consistent-hash": ConsistentHash,
}
DELAYED = "x-delayed-message"  # Every exchange delays, so this is only a name for its x-delayed-type.


class ExchangeRow(Struct, array_like=True, frozen=True):
    name: str
    type: str
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    arguments: bytes = b""


class Exchange:
    def __init__(self, row: ExchangeRow, exact_types: bool) -> None:
        self._exact_types = exact_types
        self.row = row
        self.arguments = parse_arguments(EXCHANGE_ARGUMENTS, decode_table(row.arguments), exact_types)
        if row.type == DELAYED and "x-delayed-type" not in self.arguments:
            raise BrokerError(Code.INVALID, f"an {DELAYED} exchange needs the argument x-delayed-type")
        self.routes_as: str = self.arguments["x-delayed-type"] if row.type == DELAYED else row.type
        if self.routes_as not in TYPES:
            raise BrokerError(
                Code.INVALID, f"unknown exchange type {row.type!r}: use one of {', '.join(TYPES)}"
            )
        self.matcher = TYPES[self.routes_as](self.arguments, exact_types)
        self.bindings: dict[Binding, int] = {}  # Those from it, with their rows' numbers.
        # Those with arguments. Machine version 1 may have stored several with equal values.
        self._equal_bindings: dict[Hashable, list[Binding]] = {}

    def find_bindings(self, binding: Binding) -> list[Binding]:
        """The bindings that equal `binding`, whatever the field types of their arguments."""
        if self._exact_types or not binding.arguments:
            return [binding] if binding in self.bindings else []
        return list(self._equal_bindings.get(_get_identity(binding), ()))

    def index_binding(self, binding: Binding, number: int) -> None:
        self.bindings[binding] = number
        if binding.arguments and not self._exact_types:
            self._equal_bindings.setdefault(_get_identity(binding), []).append(binding)

    def unindex_binding(self, binding: Binding) -> int:
        """Returns its row's number."""
        if binding.arguments and not self._exact_types:
            identity = _get_identity(binding)
            self._equal_bindings[identity].remove(binding)
            if not self._equal_bindings[identity]:
                del self._equal_bindings[identity]
        return self.bindings.pop(binding)


def _get_identity(binding: Binding) -> Hashable:
    arguments = comparable(Field("F", decode_table(binding.arguments)))
    return binding.destination, binding.to_exchange, binding.key, arguments
