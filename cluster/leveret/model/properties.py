"""A message's properties. They are stored as AMQP 0-9-1 sends them: two bytes of flags, then values."""

import struct
from typing import Any

from msgspec import Struct, structs

from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Table, decode_table, encode_table

NO_PROPERTIES = b"\0\0"


class Properties(Struct, gc=False):
    """AMQP clients may put any bytes in the text fields: those that are not UTF-8 are surrogate-escaped."""

    content_type: str | None = None
    content_encoding: str | None = None
    headers: Table | None = None
    delivery_mode: int | None = None
    priority: int | None = None
    correlation_id: str | None = None
    reply_to: str | None = None
    expiration: str | None = None
    message_id: str | None = None
    timestamp: int | None = None
    type: str | None = None
    user_id: str | None = None
    app_id: str | None = None
    cluster_id: str | None = None


_TEXT, _TABLE, _OCTET, _TIME = range(4)
_KINDS = {"headers": _TABLE, "delivery_mode": _OCTET, "priority": _OCTET, "timestamp": _TIME}
_LAYOUT = [
    (0x8000 >> n, name, _KINDS.get(name, _TEXT)) for n, name in enumerate(Properties.__struct_fields__)
]


def decode_properties(data: bytes) -> Properties:
    flags, at = int.from_bytes(data[:2]), 2
    values: dict[str, Any] = {}
    try:
        for flag, name, kind in _LAYOUT:
            if not flags & flag:
                continue
            if kind == _TEXT:
                start, at = at + 1, at + 1 + data[at]
                values[name] = data[start:at].decode(errors="surrogateescape")
            elif kind == _TABLE:
                start, at = at + 4, at + 4 + int.from_bytes(data[at : at + 4])
                values[name] = decode_table(data[start:at])
            else:
                start, at = at, at + (1 if kind == _OCTET else 8)
                values[name] = int.from_bytes(data[start:at])
    except IndexError:
        at = -1
    if at != len(data) or flags & 3:
        raise BrokerError(Code.INVALID, "the message's properties do not match their flags")
    return Properties(**values)


def append_header(data: bytes, entry: bytes) -> bytes:
    """Add an encoded table entry to encoded properties, without decoding them, if they have headers."""
    flags, at = data[0], 2
    if not flags & 0x20:
        return data
    if flags & 0x80:  # content_type and content_encoding precede the headers.
        at += 1 + data[at]
    if flags & 0x40:
        at += 1 + data[at]
    size = int.from_bytes(data[at : at + 4])
    end = at + 4 + size
    return b"".join((data[:at], (size + len(entry)).to_bytes(4), data[at + 4 : end], entry, data[end:]))


def encode_properties(properties: Properties) -> bytes:
    flags, parts = 0, []
    for (flag, name, kind), value in zip(_LAYOUT, structs.astuple(properties), strict=True):
        if value is None:
            continue
        flags |= flag
        try:
            if kind == _TEXT:
                text = value.encode(errors="surrogateescape")
                parts += [bytes([len(text)]), text]
            elif kind == _TABLE:
                table = encode_table(value)
                parts += [len(table).to_bytes(4), table]
            else:
                parts.append(struct.pack(">B" if kind == _OCTET else ">Q", value))
        except (ValueError, struct.error):
            allowed = {_TEXT: "text of 255 bytes at most", _OCTET: "from 0 to 255", _TIME: "0 or more"}[kind]
            raise BrokerError(Code.INVALID, f"the property {name} must be {allowed}") from None
    return flags.to_bytes(2) + b"".join(parts)
