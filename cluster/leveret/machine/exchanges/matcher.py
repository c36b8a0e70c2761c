"""What an exchange type is."""

from collections.abc import Iterable, Mapping
from typing import Any

from leveret.model.commands import Binding
from leveret.model.properties import Properties


class Matcher:
    reads_properties = False  # If not, its answers are remembered by routing key.

    def __init__(self, arguments: Mapping[str, Any], exact_types: bool = False) -> None:
        """Machine version 1 has `exact_types`: bytes differ from equal text, and 1.0 hashes unlike 1."""

    def check(self, binding: Binding) -> None:
        """Raise `BrokerError` for arguments that are wrong whatever the binding leads to."""

    def add(self, binding: Binding) -> None:
        """Raise `BrokerError`, having changed nothing, for a binding that makes no sense here."""
        raise NotImplementedError

    def remove(self, binding: Binding) -> None:
        raise NotImplementedError

    def match(self, key: str, properties: Properties) -> Iterable[Binding]:
        raise NotImplementedError
