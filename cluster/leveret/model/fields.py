"""Typed tables, for headers and arguments, in the AMQP 0-9-1 encoding with RabbitMQ's type letters.

An encoded table here is its entries alone, without the length that precedes them in a frame.
"""

import re
import struct
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from leveret.model import limits
from leveret.model.errors import BrokerError, Code
from leveret.model.times import keep_subsecond_precision


class Field(NamedTuple):
    """A value with its exact type.

    t bool · b B s u I i l L integers (int8, uint8, int16, uint16, int32, uint32, int64, int64) ·
    f d floats · D (scale, unscaled int32) · T seconds · S str, or bytes where it is not UTF-8 ·
    x bytes · A list[Field] · F Table · V None
    """

    kind: str
    value: Any


Table = dict[str, Field]

_LENGTH = struct.Struct(">I")
_DECIMAL = struct.Struct(">Bi")
_FIXED = {kind: struct.Struct(">" + code) for kind, code in zip("tbBsuIilLfdT", "?bBhHiIqqfdQ", strict=True)}
INTEGER_KINDS = frozenset("bBsuIilL")
# The digit counts are bounded, so that no text is expensive to convert to an integer.
_NUMBER = re.compile(r"[+-]?([0-9]{1,64}(\.[0-9]{0,64})?|\.[0-9]{1,64})([eE][+-]?[0-9]{1,3})?")


_VOID = Field("V", None)
_field: Callable[[tuple[str, Any]], Field] = partial(tuple.__new__, Field)  # Half the cost of Field(...).


def decode_table(data: bytes) -> Table:
    try:
        return _read_table(data, 1)
    except (struct.error, IndexError):
        raise BrokerError(Code.INVALID, "a field table ends in the middle of a field") from None
    except UnicodeDecodeError:
        raise BrokerError(Code.INVALID, "a field's name is not valid UTF-8") from None


def _read_table(data: bytes, depth: int) -> Table:
    table: Table = {}
    at = 0
    while at < len(data):
        end = at + 1 + data[at]
        table[data[at + 1 : end].decode()], at = _read_field(data, end, depth)
    return table


def _read_field(data: bytes, at: int, depth: int) -> tuple[Field, int]:
    kind = chr(data[at])
    at += 1
    if fixed := _FIXED.get(kind):
        return _field((kind, fixed.unpack_from(data, at)[0])), at + fixed.size
    if kind == "V":
        return _VOID, at
    if kind == "D":
        return Field(kind, _DECIMAL.unpack_from(data, at)), at + _DECIMAL.size
    if kind not in "SxAF":
        raise BrokerError(Code.INVALID, f"a field has the unknown type {kind!r}")
    end = at + 4 + _LENGTH.unpack_from(data, at)[0]
    if end > len(data):
        raise IndexError
    content = data[at + 4 : end]
    if kind == "S":
        try:
            return _field((kind, content.decode())), end
        except UnicodeDecodeError:
            return Field(kind, content), end
    if kind == "x":
        return Field(kind, content), end
    _check_depth(depth)
    if kind == "F":
        return Field(kind, _read_table(content, depth + 1)), end
    items, at = [], 0
    while at < len(content):
        item, at = _read_field(content, at, depth + 1)
        items.append(item)
    return Field(kind, items), end


def _check_depth(depth: int) -> None:
    if depth >= limits.TABLE_DEPTH:
        raise BrokerError(Code.INVALID, f"tables and arrays nest deeper than {limits.TABLE_DEPTH}")


def encode_table(table: Mapping[str, Field], depth: int = 1) -> bytes:
    parts = []
    for name, field in table.items():
        try:
            key = name.encode()
            parts += [bytes([len(key)]), key, _write_field(field, depth)]
        except (struct.error, OverflowError, ValueError) as error:
            raise BrokerError(
                Code.INVALID, f"the field {name[:80]!r} does not fit its type: {error}"
            ) from None
    return b"".join(parts)


def _write_field(field: Field, depth: int) -> bytes:
    kind, value = field
    letter = kind.encode()
    if fixed := _FIXED.get(kind):
        return letter + fixed.pack(value)
    if kind == "V":
        return letter
    if kind == "D":
        return letter + _DECIMAL.pack(*value)
    if kind in "AF":
        _check_depth(depth)
    if kind == "F":
        content = encode_table(value, depth + 1)
    elif kind == "A":
        content = b"".join(_write_field(item, depth + 1) for item in value)
    else:
        content = value.encode() if isinstance(value, str) else value
    return letter + _LENGTH.pack(len(content)) + content


def count_values(fields: Iterable[Field]) -> int:
    """With those inside arrays and tables. Each costs about as much to decode, whatever its size."""
    count = 0
    for kind, value in fields:
        count += 1
        if kind in "AF":
            count += count_values(value if kind == "A" else value.values())
    return count


def plain(field: Field) -> Any:
    """The value without its exact type."""
    kind, value = field
    if kind == "F":
        return plain_table(value)
    if kind == "A":
        return [plain(item) for item in value]
    return Decimal(value[1]).scaleb(-value[0]) if kind == "D" else value


def plain_table(table: Mapping[str, Field]) -> dict[str, Any]:
    return {name: plain(field) for name, field in table.items()}


def typed(value: object, depth: int = 1) -> Field:
    """The natural field for a Python value. A `Field` stays as it is."""
    match value:
        case Field():
            return value
        case None:
            return Field("V", None)
        case bool():
            return Field("t", value)
        case int():
            return Field("l", value)
        case float():
            return Field("d", value)
        case str():
            return Field("S", value)
        case bytes():
            return Field("x", value)
        case datetime():
            return Field("T", int(value.timestamp()))
        case Decimal() if value.is_finite():
            scale = max(0, -int(value.as_tuple().exponent))
            return Field("D", (scale, int(value.scaleb(scale))))
        case list() | tuple():
            _check_depth(depth)
            return Field("A", [typed(item, depth + 1) for item in value])
        case Mapping():
            _check_depth(depth)
            return Field("F", typed_table(value, depth + 1))
    raise BrokerError(Code.INVALID, f"a table cannot hold the {type(value).__name__} {value!r:.80}")


def typed_table(values: Mapping[str, object], depth: int = 1) -> Table:
    return {
        name: typed(keep_subsecond_precision(name, value) if isinstance(value, datetime) else value, depth)
        for name, value in values.items()
    }


def comparable(field: Field) -> Hashable:
    """Equal for equal values of any field type. A number equals neither a boolean nor a text."""
    kind, value = field
    if kind in "fdD":
        # An integral float is exact, where its shortest text is not.
        number = int(value) if kind != "D" and value.is_integer() else read_number(field)
        return ("d", str(value)) if number is None else number
    if kind == "x":
        return value if (text := read_text(field)) is None else text
    if kind == "A":
        return kind, tuple(map(comparable, value))
    if kind == "F":
        return frozenset((name, comparable(item)) for name, item in value.items())
    return (kind, value) if kind in "tV" else value


def read_text(field: Field) -> str | None:
    """The text of a string, or of a byte array in UTF-8. None for any other value."""
    if field.kind == "x":
        with suppress(UnicodeDecodeError):
            return str(field.value, "utf-8")
    return field.value if isinstance(field.value, str) else None


def read_number(field: Field) -> int | Decimal | None:
    """The value of an integer, a float, a decimal, or text or bytes such as "1500.0" and "6e4".

    A whole number is an `int`. None for a boolean, a timestamp, NaN, infinity and any other value.
    """
    if field.kind in INTEGER_KINDS:
        return int(field.value)
    # The shortest text of a float, so that 0.1 equals "0.1".
    text = str(plain(field)) if field.kind in "fdD" else read_text(field)
    if text is None or not _NUMBER.fullmatch(text := text.strip()):
        return None
    number = Decimal(text)
    return int(number) if number == number.to_integral_value() else number
