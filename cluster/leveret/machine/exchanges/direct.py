"""Routes to the bindings with the message's key."""

from collections.abc import Iterable, Mapping
from typing import Any

from leveret.machine.exchanges.matcher import Matcher
from leveret.model.commands import Binding
from leveret.model.properties import Properties


class Direct(Matcher):
    def __init__(self, arguments: Mapping[str, Any], exact_types: bool = False) -> None:
        self._by_key: dict[str, set[Binding]] = {}

    def add(self, binding: Binding) -> None:
        self._by_key.setdefault(binding.key, set()).add(binding)

    def remove(self, binding: Binding) -> None:
        self._by_key[binding.key].remove(binding)
        if not self._by_key[binding.key]:
            del self._by_key[binding.key]

    def match(self, key: str, properties: Properties) -> Iterable[Binding]:
        return self._by_key.get(key, ())
