"""Routes to one binding, chosen by a hash of the key, a header or a property. Binding keys are weights."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

from xxhash import xxh3_64_intdigest

from leveret.machine.exchanges.matcher import Matcher
from leveret.model.commands import Binding
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Field, plain, read_number, read_text
from leveret.model.properties import Properties


def _jump(value: int, buckets: int) -> int:
    """Lamping and Veach's jump hash: a new bucket takes keys from the others, and no other key moves."""
    bucket, following = 0, 0
    while following < buckets:
        bucket = following
        value = (value * 2862933555777941757 + 1) & (1 << 64) - 1
        following = ((bucket + 1) << 31) // ((value >> 33) + 1)
    return bucket


def _format_key(field: Field) -> str:
    """One text for 1500, 1500.0, "1500.0" and b"1500". An id such as "007" or "1e5" stays as it is."""
    text = read_text(field)
    if (text is None or "." in text) and (number := read_number(field)) is not None:
        return str(number) if isinstance(number, int) else str(float(number))
    return str(plain(field)) if text is None else text


class ConsistentHash(Matcher):
    def __init__(self, arguments: Mapping[str, Any], exact_types: bool = False) -> None:
        self._exact_types = exact_types
        self._header, self._property = arguments.get("hash-header"), arguments.get("hash-property")
        if self._header and self._property:
            raise BrokerError(Code.INVALID, "hash-header and hash-property cannot both be set")
        self.reads_properties = bool(self._header or self._property)
        self._bindings: list[Binding] = []
        self._ring: tuple[list[Binding], list[int]] | None = None

    def add(self, binding: Binding) -> None:
        if not (binding.key.isascii() and binding.key.isdigit() and 0 < int(binding.key) < 1 << 31):
            raise BrokerError(Code.INVALID, f"the binding key must be a positive weight, not {binding.key!r}")
        self._bindings.append(binding)
        self._ring = None

    def remove(self, binding: Binding) -> None:
        self._bindings.remove(binding)
        self._ring = None

    def match(self, key: str, properties: Properties) -> Iterable[Binding]:
        if self._ring is None:
            firsts: dict[tuple[str, bool], Binding] = {}
            for binding in self._bindings:
                firsts.setdefault((binding.destination, binding.to_exchange), binding)
            self._ring = list(firsts.values()), list(accumulate(int(one.key) for one in firsts.values()))
        bindings, ends = self._ring
        if not bindings:
            return ()
        if self._header:
            field = (properties.headers or {}).get(self._header)
            key = str(field and plain(field)) if self._exact_types or not field else _format_key(field)
        elif self._property:
            key = str(getattr(properties, self._property))
        value = xxh3_64_intdigest(key.encode(errors="surrogateescape"))
        return [bindings[bisect_right(ends, _jump(value, ends[-1]))]]
