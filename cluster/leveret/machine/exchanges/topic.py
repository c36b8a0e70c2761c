"""Routes by dotted words, where `*` in a binding stands for one word and `#` for any number."""

from collections.abc import Iterable, Mapping
from typing import Any

from leveret.machine.exchanges.matcher import Matcher
from leveret.model.commands import Binding
from leveret.model.properties import Properties


class _Node:
    __slots__ = ("bindings", "children")

    def __init__(self) -> None:
        self.children: dict[str, _Node] = {}
        self.bindings: set[Binding] = set()


def _words(key: str) -> list[str]:
    return key.split(".") if key else []


class Topic(Matcher):
    def __init__(self, arguments: Mapping[str, Any], exact_types: bool = False) -> None:
        self._root = _Node()

    def _path(self, words: list[str]) -> list[_Node]:
        path = [self._root]
        for word in words:
            path.append(path[-1].children.setdefault(word, _Node()))
        return path

    def add(self, binding: Binding) -> None:
        self._path(_words(binding.key))[-1].bindings.add(binding)

    def remove(self, binding: Binding) -> None:
        words = _words(binding.key)
        path = self._path(words)
        path[-1].bindings.remove(binding)
        while words and not path[-1].bindings and not path[-1].children:
            path.pop()
            del path[-1].children[words.pop()]

    def match(self, key: str, properties: Properties) -> Iterable[Binding]:
        words = _words(key)
        end = len(words)
        found: list[Binding] = []
        pending = [(self._root, 0)]
        # The earliest word at which each `#` was entered. Trying each place once keeps `#.#.#` cheap.
        entered: dict[_Node, int] = {}
        while pending:
            node, at = pending.pop()
            children = node.children
            if at == end:
                found += node.bindings
            elif children:
                word = words[at]
                if word in children and word != "*" and word != "#":
                    pending.append((children[word], at + 1))
                if "*" in children:
                    pending.append((children["*"], at + 1))
            if "#" in children:
                child = children["#"]
                if not child.children:
                    found += child.bindings
                elif at < (tried := entered.get(child, end + 1)):
                    entered[child] = at
                    pending += [(child, place) for place in range(at, tried)]
        return found
