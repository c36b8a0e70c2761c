"""Spares decoding the properties of every message when only their ids, times and such differ.

Properties of one shape have the same names, types and lengths in the same places, which a mask
checks in one step. If one of them is well formed, all are; and they ask the same of the broker if
they also agree in the values that it reads.
"""

from collections.abc import Callable

from msgspec import structs

from leveret.model.fields import Field, count_values
from leveret.model.message import (
    DEDUPLICATION_ID,
    DEDUPLICATION_SOURCE,
    ORDER_KEY,
    SHORT_ID,
    TRAIT_HEADERS,
    Traits,
)
from leveret.model.names import REPLY_TO
from leveret.model.properties import Properties, decode_properties, encode_properties

_READ = ("priority", "expiration", "reply_to", "user_id")
_IDS = (DEDUPLICATION_ID, ORDER_KEY)
_NUMBER_BITS = {"B": 0xFF, "u": 0xFFFF, "i": 0xFFFF_FFFF, "T": (1 << 64) - 1} | dict.fromkeys("bsIlL", -1)
_LARGEST = 2048
_KEPT = 256
_LEARNED_AT_ONCE = 4  # Learning a shape costs as much as ten messages.
_WORTH_LEARNING = 8


def _inverted(field: Field) -> Field:
    """The field with every bit of its value flipped, as far as that is simple."""
    kind, value = field
    if kind in "Sx":
        return Field(
            kind, bytes(byte ^ 0xFF for byte in (value.encode() if isinstance(value, str) else value))
        )
    if kind == "F":
        return Field(kind, {name: _inverted(item) for name, item in value.items()})
    if kind == "A":
        return Field(kind, list(map(_inverted, value)))
    return Field(kind, value ^ _NUMBER_BITS[kind]) if kind in _NUMBER_BITS else field


def _bits(properties: Properties, chosen: Callable[[str], bool]) -> int:
    """The bits that hold the values of the chosen properties and headers. Header names start with a dot."""
    changes: dict[str, object] = {}
    for name, value in structs.asdict(properties).items():
        if isinstance(value, dict):
            changes[name] = {key: _inverted(one) if chosen("." + key) else one for key, one in value.items()}
        elif isinstance(value, str) and chosen(name):
            flipped = _inverted(Field("x", value.encode(errors="surrogateescape"))).value
            changes[name] = flipped.decode(errors="surrogateescape")
        elif isinstance(value, int) and chosen(name):
            changes[name] = value ^ _NUMBER_BITS["T" if name == "timestamp" else "B"]
    changed = encode_properties(structs.replace(properties, **changes))
    return int.from_bytes(changed) ^ int.from_bytes(encode_properties(properties))


class _Shape:
    def __init__(self, data: bytes, properties: Properties) -> None:
        headers = properties.headers or {}
        self.values = count_values(headers.values())
        self.mask = ((1 << 8 * len(data)) - 1) ^ _bits(properties, lambda _: True)
        self.fixed = int.from_bytes(data) & self.mask
        self.ids: list[slice] = []  # Where the deduplication id and the order key are, if short text.
        read = {*_READ, *("." + name for name in TRAIT_HEADERS)}
        for name in _IDS:
            # A source is checked against its id, so that id is read with the other values.
            is_checked = name == DEDUPLICATION_ID and DEDUPLICATION_SOURCE in headers
            bits = (
                _bits(properties, ("." + name).__eq__)
                if name in headers and headers[name].kind in "Sx" and not is_checked
                else 0
            )
            start, size = len(data) - bits.bit_length() // 8, bits.bit_count() // 8
            if 0 < size < SHORT_ID:
                read.remove("." + name)
            self.ids.append(slice(start, start + size) if 0 < size < SHORT_ID else slice(0))
        self.has_ids = self.ids != [slice(0), slice(0)]
        self.read = _bits(properties, read.__contains__)


class Shapes:
    def __init__(self) -> None:
        self._by_length: dict[int, _Shape] = {}

    def traits(
        self, column: list[bytes], examine: Callable[[bytes], Traits], values: dict[bytes, int]
    ) -> list[Traits]:
        """`examine` gives the traits of one, or raises. It is skipped only where it would say the same.

        `values` is told how many header values each of those has.
        """
        shapes, learning = self._by_length, _LEARNED_AT_ONCE if len(column) >= _WORTH_LEARNING else 0
        known: dict[object, Traits] = {}
        found = []
        for data in column:
            shape = shapes.get(len(data))
            if shape and (bits := int.from_bytes(data)) & shape.mask == shape.fixed:
                key = shape, bits & shape.read
                traits = known.get(key) or known.setdefault(key, examine(data))
                values[data] = shape.values
                if shape.has_ids:
                    dedup = data[shape.ids[0]] or traits.deduplication_id
                    order = data[shape.ids[1]] or traits.order_key
                    traits = Traits(
                        traits.priority,
                        traits.ttl,
                        traits.delay,
                        dedup,
                        order,
                        traits.extra_keys,
                        traits.deliver_at,
                        traits.deduplication_source,
                    )
            elif data in known:
                traits = known[data]
            else:
                traits = known[data] = examine(data)
                if learning and len(data) <= _LARGEST:
                    learning -= 1
                    self._learn(data)
            found.append(traits)
        return found

    def _learn(self, data: bytes) -> None:
        properties = decode_properties(data)
        # Properties that the broker may rewrite must each be examined.
        reply_to = (properties.reply_to or "").encode(errors="surrogateescape")
        if len(reply_to) != len(REPLY_TO) and encode_properties(properties) == data:
            if len(self._by_length) >= _KEPT:
                self._by_length.clear()
            self._by_length[len(data)] = _Shape(data, properties)
