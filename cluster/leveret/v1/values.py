"""Tables and properties, between the API's messages and the model. Every field type survives both ways."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.internal.containers import MessageMap
from msgspec import structs

from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Field, Table
from leveret.model.properties import Properties
from leveret.v1 import message_pb2

_KINDS = {
    "string_value": "S",
    "int_value": "l",
    "bool_value": "t",
    "double_value": "d",
    "bytes_value": "x",
    "timestamp_value": "T",
    "float_value": "f",
    "int8_value": "b",
    "uint8_value": "B",
    "int16_value": "s",
    "uint16_value": "u",
    "int32_value": "I",
    "uint32_value": "i",
    "raw_string_value": "S",
}
_NAMES = {kind: name for name, kind in _KINDS.items()} | {"S": "string_value", "L": "int_value"}
_NUMBERS = ("delivery_mode", "priority", "timestamp")
_TEXTS = frozenset(Properties.__struct_fields__) - {"headers", *_NUMBERS}


def read_table(values: Mapping[str, message_pb2.Value]) -> Table:
    # A protobuf map has no order, and equal tables should be equal bytes.
    return {name: read_value(values[name]) for name in sorted(values)}


def read_value(value: message_pb2.Value) -> Field:
    match name := value.WhichOneof("kind"):
        case None:
            return Field("V", None)
        case "array_value":
            return Field("A", [read_value(item) for item in value.array_value.values])
        case "table_value":
            return Field("F", read_table(value.table_value.fields))
        case "decimal_value":
            return Field("D", (value.decimal_value.scale, value.decimal_value.unscaled))
    return Field(_KINDS[name], getattr(value, name))


def write_table(table: Table, into: "MessageMap[str, message_pb2.Value]") -> None:
    for name, field in table.items():
        write_value(name, field, into[name])


def write_value(name: str, field: Field, into: message_pb2.Value) -> None:
    try:
        _write_value(field, into)
    except (ValueError, TypeError) as error:
        raise BrokerError(Code.INVALID, f"{name!r:.80} does not fit its type: {error}") from None


def _write_value(field: Field, into: message_pb2.Value) -> None:
    kind, value = field
    if kind == "S" and isinstance(value, bytes):
        into.raw_string_value = value
    elif kind == "A":
        into.array_value.SetInParent()
        for item in value:
            _write_value(item, into.array_value.values.add())
    elif kind == "F":
        into.table_value.SetInParent()
        write_table(value, into.table_value.fields)
    elif kind == "D":
        into.decimal_value.scale, into.decimal_value.unscaled = value
    elif kind != "V":
        setattr(into, _NAMES[kind], value)


def parse_properties(data: bytes) -> Properties:
    """From a serialized `Properties` message. Raises protobuf's DecodeError if it is not one."""
    values: dict[str, Any] = {
        field.name: value for field, value in message_pb2.Properties.FromString(data).ListFields()
    }
    if "headers" in values:
        values["headers"] = read_table(values["headers"])
    for name, text in values.pop("raw_text", {}).items():
        if name not in _TEXTS:
            raise BrokerError(Code.INVALID, f"raw_text holds {name!r:.80}, which is not a text property")
        values[name] = text.decode(errors="surrogateescape")
    return Properties(**values)


def serialize_properties(properties: Properties) -> bytes:
    message = message_pb2.Properties()
    for name, value in zip(Properties.__struct_fields__, structs.astuple(properties), strict=True):
        if value is None:
            continue
        if name == "headers":
            write_table(value, message.headers)
            continue
        try:
            setattr(message, name, value)
        except UnicodeEncodeError:
            message.raw_text[name] = value.encode(errors="surrogateescape")
        except (ValueError, TypeError) as error:
            raise BrokerError(Code.INVALID, f"the property {name} cannot be {value!r:.80}: {error}") from None
    return message.SerializeToString()
