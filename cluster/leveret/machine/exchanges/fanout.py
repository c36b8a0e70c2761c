"""Routes to every binding."""

from collections.abc import Iterable, Mapping
from typing import Any

from leveret.machine.exchanges.matcher import Matcher
from leveret.model.commands import Binding
from leveret.model.properties import Properties


class Fanout(Matcher):
    def __init__(self, arguments: Mapping[str, Any], exact_types: bool = False) -> None:
        self._bindings: set[Binding] = set()

    def add(self, binding: Binding) -> None:
        self._bindings.add(binding)

    def remove(self, binding: Binding) -> None:
        self._bindings.remove(binding)

    def match(self, key: str, properties: Properties) -> Iterable[Binding]:
        return self._bindings
