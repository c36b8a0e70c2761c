"""Every method of AMQP 0-9-1 and of RabbitMQ's extensions, read and written from one table."""

import struct
from typing import Any, NamedTuple

from leveret.wire.amqp.frames import METHOD, AmqpError, Reply, frame

# A field is name:type, and a bare name is a bit. Names that start with _ are reserved: unread, and
# written as zero. A table stays as its bytes, without the length, for leveret.model.fields to read.
_CLOSE = "code:short text:text class_id:short method_id:short"
_TUNE = "channel_max:short frame_max:long heartbeat:short"
_ROUTE = "exchange:text key:text"
_EXCHANGE_BINDING = "_:short destination:text source:text key:text no_wait arguments:table"
_TABLE = {
    "connection.start": (10, 10, "major:octet minor:octet properties:table mechanisms:bytes locales:bytes"),
    "connection.start-ok": (10, 11, "properties:table mechanism:text response:bytes _locale:text"),
    "connection.secure": (10, 20, "challenge:bytes"),
    "connection.secure-ok": (10, 21, "response:bytes"),
    "connection.tune": (10, 30, _TUNE),
    "connection.tune-ok": (10, 31, _TUNE),
    "connection.open": (10, 40, "vhost:text _:text _"),
    "connection.open-ok": (10, 41, "_:text"),
    "connection.close": (10, 50, _CLOSE),
    "connection.close-ok": (10, 51, ""),
    "connection.blocked": (10, 60, "reason:text"),
    "connection.unblocked": (10, 61, ""),
    "connection.update-secret": (10, 70, "secret:bytes reason:text"),
    "connection.update-secret-ok": (10, 71, ""),
    "channel.open": (20, 10, "_:text"),
    "channel.open-ok": (20, 11, "_:bytes"),
    "channel.flow": (20, 20, "active"),
    "channel.flow-ok": (20, 21, "active"),
    "channel.close": (20, 40, _CLOSE),
    "channel.close-ok": (20, 41, ""),
    "access.request": (30, 10, "_realm:text _exclusive _passive _active _write _read"),
    "access.request-ok": (30, 11, "ticket:short"),
    "exchange.declare": (
        40,
        10,
        "_:short name:text kind:text passive durable auto_delete internal no_wait arguments:table",
    ),
    "exchange.declare-ok": (40, 11, ""),
    "exchange.delete": (40, 20, "_:short name:text if_unused no_wait"),
    "exchange.delete-ok": (40, 21, ""),
    "exchange.bind": (40, 30, _EXCHANGE_BINDING),
    "exchange.bind-ok": (40, 31, ""),
    "exchange.unbind": (40, 40, _EXCHANGE_BINDING),
    "exchange.unbind-ok": (40, 51, ""),
    "queue.declare": (
        50,
        10,
        "_:short queue:text passive durable exclusive auto_delete no_wait arguments:table",
    ),
    "queue.declare-ok": (50, 11, "queue:text messages:long consumers:long"),
    "queue.bind": (50, 20, f"_:short queue:text {_ROUTE} no_wait arguments:table"),
    "queue.bind-ok": (50, 21, ""),
    "queue.purge": (50, 30, "_:short queue:text no_wait"),
    "queue.purge-ok": (50, 31, "messages:long"),
    "queue.delete": (50, 40, "_:short queue:text if_unused if_empty no_wait"),
    "queue.delete-ok": (50, 41, "messages:long"),
    "queue.unbind": (50, 50, f"_:short queue:text {_ROUTE} arguments:table"),
    "queue.unbind-ok": (50, 51, ""),
    "basic.qos": (60, 10, "size:long count:short shared"),
    "basic.qos-ok": (60, 11, ""),
    "basic.consume": (
        60,
        20,
        "_:short queue:text consumer:text _no_local no_ack exclusive no_wait arguments:table",
    ),
    "basic.consume-ok": (60, 21, "consumer:text"),
    "basic.cancel": (60, 30, "consumer:text no_wait"),
    "basic.cancel-ok": (60, 31, "consumer:text"),
    "basic.publish": (60, 40, f"_:short {_ROUTE} mandatory immediate"),
    "basic.return": (60, 50, f"code:short text:text {_ROUTE}"),
    "basic.deliver": (60, 60, f"consumer:text tag:longlong redelivered {_ROUTE}"),
    "basic.get": (60, 70, "_:short queue:text no_ack"),
    "basic.get-ok": (60, 71, f"tag:longlong redelivered {_ROUTE} messages:long"),
    "basic.get-empty": (60, 72, "_:text"),
    "basic.ack": (60, 80, "tag:longlong multiple"),
    "basic.reject": (60, 90, "tag:longlong requeue"),
    "basic.recover-async": (60, 100, "requeue"),
    "basic.recover": (60, 110, "requeue"),
    "basic.recover-ok": (60, 111, ""),
    "basic.nack": (60, 120, "tag:longlong multiple requeue"),
    "confirm.select": (85, 10, "no_wait"),
    "confirm.select-ok": (85, 11, ""),
    "tx.select": (90, 10, ""),
    "tx.select-ok": (90, 11, ""),
    "tx.commit": (90, 20, ""),
    "tx.commit-ok": (90, 21, ""),
    "tx.rollback": (90, 30, ""),
    "tx.rollback-ok": (90, 31, ""),
}

_ID = struct.Struct(">HH")
# Each type starts with a number: the value itself, or the length of what follows.
_LETTERS = {"octet": "B", "short": "H", "long": "I", "longlong": "Q", "text": "B", "bytes": "I", "table": "I"}
_NUMBERS = {kind: struct.Struct(">" + letter) for kind, letter in _LETTERS.items()}
_EMPTY: dict[str, Any] = {"text": "", "bytes": b"", "table": b""}
_FIELDS = {
    name: [(field.partition(":")[0], field.partition(":")[2] or "bit") for field in fields.split()]
    for name, (_, _, fields) in _TABLE.items()
}
IDS = {name: (class_id, method_id) for name, (class_id, method_id, _) in _TABLE.items()}
_NAMES = {_ID.pack(*ids): name for name, ids in IDS.items()}


class Method(NamedTuple):
    channel: int
    name: str
    fields: dict[str, Any]


def decode(channel: int, payload: bytes) -> Method:
    """Read the payload of a method frame."""
    name = _NAMES.get(payload[: _ID.size])
    if name is None:
        raise AmqpError(Reply.FRAME_ERROR, f"unknown method {payload[: _ID.size].hex()}")
    fields: dict[str, Any] = {}
    at, bit = _ID.size, 0
    try:
        for field, kind in _FIELDS[name]:
            value: Any
            if kind == "bit":
                at += bit == 0
                value, bit = bool(payload[at - 1] >> bit & 1), bit + 1
            else:
                (value,) = _NUMBERS[kind].unpack_from(payload, at)
                at, bit = at + _NUMBERS[kind].size, 0
                if kind in _EMPTY:
                    value, at = payload[at : at + value], at + value
            if not field.startswith("_"):
                fields[field] = value.decode() if kind == "text" else value
    except (struct.error, IndexError):
        at = -1
    except UnicodeDecodeError:
        raise AmqpError(Reply.SYNTAX_ERROR, f"the {field} of {name} is not UTF-8", name) from None
    if at != len(payload):
        raise AmqpError(Reply.FRAME_ERROR, f"the fields of {name} do not fit its frame", name)
    return Method(channel, name, fields)


def encode(channel: int, name: str, /, **fields: Any) -> bytes:
    """Write a method frame. A field that is left out is zero or empty."""
    payload = bytearray(_ID.pack(*IDS[name]))
    bit = 0
    for field, kind in _FIELDS[name]:
        value = fields.pop(field, _EMPTY.get(kind, 0))
        if kind == "bit":
            if bit == 0:
                payload.append(0)
            payload[-1] |= bool(value) << bit
            bit += 1
            continue
        bit = 0
        if kind in _EMPTY:
            data = value.encode() if kind == "text" else value
            payload += _NUMBERS[kind].pack(len(data)) + data
        else:
            payload += _NUMBERS[kind].pack(value)
    if fields:
        raise TypeError(f"{name} has no field {', '.join(fields)}")
    return frame(METHOD, channel, bytes(payload))


def encode_close(channel: int, error: AmqpError) -> bytes:
    """Write the frame that closes a channel, or on channel 0 the connection."""
    class_id, method_id = IDS.get(error.method, (0, 0))
    name = "channel.close" if channel else "connection.close"
    return encode(
        channel, name, code=error.reply, text=shorten(str(error)), class_id=class_id, method_id=method_id
    )


def shorten(text: str) -> str:
    """Cut text to the 255 bytes that a short string holds."""
    return text.encode(errors="replace")[:255].decode(errors="ignore")
