"""Writes the frames that carry messages, and confirms. The results are pieces for the caller to join."""

import struct
from collections.abc import Iterable

from leveret.model.message import Message
from leveret.wire.amqp import methods
from leveret.wire.amqp.frames import BASIC_CLASS, BODY, END, HEAD, HEADER, METHOD, OVERHEAD

Pieces = list[bytes | memoryview]

_DELIVER = methods.IDS["basic.deliver"]
_TAG = struct.Struct(">Q")
_HEADER_HEAD = struct.Struct(">BHIHxxQ")
_METHOD_HEAD = struct.Struct(">BHIHH")
_SEAM = struct.Struct(">cBHI")
_CONFIRM = struct.Struct(">BHIHHQ?c")
_ANSWERS = {True: methods.IDS["basic.ack"], False: methods.IDS["basic.nack"]}
_LENGTHS = [bytes([length]) for length in range(256)]


def confirm(channel: int, tag: int, *, multiple: bool, accepted: bool) -> bytes:
    return _CONFIRM.pack(METHOD, channel, 13, *_ANSWERS[accepted], tag, multiple, END)


def content(channel: int, message: Message, frame_max: int) -> Pieces:
    """The header and body frames that follow a `basic.get-ok` or a `basic.return`."""
    body, step = memoryview(message.body), frame_max - OVERHEAD
    pieces: Pieces = [
        _HEADER_HEAD.pack(HEADER, channel, 12 + len(message.properties), BASIC_CLASS, len(body))
    ]
    pieces += (message.properties, END)
    for at in range(0, len(body), step):
        part = body[at : at + step]
        pieces += (HEAD.pack(BODY, channel, len(part)), part, END)
    return pieces


def deliveries(
    channel: int,
    consumer: str,
    first_tag: int,
    redelivered: bool,
    messages: Iterable[Message],
    frame_max: int,
) -> Pieces:
    """A `basic.deliver` with its content for each message, with tags counting up from `first_tag`."""
    pieces: Pieces = []
    name = _short(consumer)
    flag, step, pack_tag = _LENGTHS[redelivered], frame_max - OVERHEAD, _TAG.pack
    exchange = key = properties = None
    size = -1
    before_key = before_tag = route = after_tag = b""
    for tag, message in enumerate(messages, first_tag):
        body = message.body
        if message.key != key or message.exchange != exchange:
            if message.exchange != exchange:
                exchange = message.exchange
                before_key = flag + _short(exchange)
            key, size = message.key, -1
            encoded = key.encode()
            length = len(route)
            route = b"".join((before_key, _LENGTHS[len(encoded)], encoded, END))
            if len(route) != length:
                before_tag = _METHOD_HEAD.pack(METHOD, channel, 11 + len(name) + len(route), *_DELIVER) + name
        if len(body) != size or message.properties != properties:
            if not 0 < len(body) <= step:
                pieces += (before_tag, pack_tag(tag), route, *content(channel, message, frame_max))
                continue
            size, properties = len(body), message.properties
            header = _HEADER_HEAD.pack(HEADER, channel, 12 + len(properties), BASIC_CLASS, size)
            after_tag = b"".join((route, header, properties, _SEAM.pack(END, BODY, channel, size)))
        pieces += (before_tag, pack_tag(tag), after_tag, body, END)
    return pieces


def _short(text: str) -> bytes:
    encoded = text.encode()
    return _LENGTHS[len(encoded)] + encoded
