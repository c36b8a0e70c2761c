"""Routes by headers: all or any of a binding's arguments must be there with an equal value."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from leveret.machine.exchanges.matcher import Matcher
from leveret.model.commands import Binding
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Field, Table, comparable, decode_table, plain, read_text
from leveret.model.properties import Properties

_MODES = ("all", "any", "all-with-x", "any-with-x")
_Rule = tuple[Callable[[Iterable[bool]], bool], dict[str, object]]  # None asks only that it is there.


def _take_mode(arguments: Table, exact_types: bool) -> str:
    field = arguments.pop("x-match", Field("S", "all"))
    mode: str = plain(field) if exact_types else read_text(field) or plain(field)
    if mode not in _MODES:
        raise BrokerError(Code.INVALID, f"x-match must be one of {', '.join(_MODES)}, not {mode!r:.80}")
    return mode


def _get_exact_value(field: Field) -> object:
    return field.kind == "t", plain(field)


class Headers(Matcher):
    reads_properties = True

    def __init__(self, arguments: Mapping[str, Any], exact_types: bool = False) -> None:
        self._exact_types = exact_types
        self._get_value: Callable[[Field], object] = _get_exact_value if exact_types else comparable
        self._rules: dict[Binding, _Rule] = {}
        self._names: Counter[str] = Counter()  # The headers that some rule asks for.

    def check(self, binding: Binding) -> None:
        _take_mode(decode_table(binding.arguments), self._exact_types)

    def add(self, binding: Binding) -> None:
        arguments = decode_table(binding.arguments)
        mode = _take_mode(arguments, self._exact_types)
        wanted: dict[str, object] = {
            name: None if field.kind == "V" else self._get_value(field)
            for name, field in arguments.items()
            if mode.endswith("-with-x") or not name.startswith("x-")
        }
        self._rules[binding] = all if mode.startswith("all") else any, wanted
        self._names.update(wanted.keys())

    def remove(self, binding: Binding) -> None:
        for name in self._rules.pop(binding)[1]:
            self._names[name] -= 1
            if not self._names[name]:
                del self._names[name]

    def match(self, key: str, properties: Properties) -> Iterable[Binding]:
        given = {
            name: self._get_value(field)
            for name, field in (properties.headers or {}).items()
            if name in self._names
        }
        return [
            binding
            for binding, (enough, wanted) in self._rules.items()
            if enough(name in given and value in (None, given[name]) for name, value in wanted.items())
        ]
