"""Turns a client's bytes into methods, whole messages and runs of acks.

Publishes and acks are nearly all of the traffic, so each has a direct path that takes many frames at
once. A direct path only skips work: whatever it declines, right or wrong, goes frame by frame.
"""

import re
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from leveret.model import limits
from leveret.model.commands import Outcome
from leveret.model.message import Message
from leveret.wire.amqp import frames, methods
from leveret.wire.amqp.frames import BASIC_CLASS, BODY, HEAD, HEADER, METHOD, OVERHEAD, AmqpError, Reply
from leveret.wire.amqp.methods import Method

HANDSHAKE_FRAME_MAX = 32 * 1024
UNFINISHED_BYTES = 64 * limits.MiB  # Over all channels, beyond one message of the largest size.

_END = frames.END[0]
_PUBLISH_ID = struct.pack(">HH", *methods.IDS["basic.publish"])
# Frames of the basic class that differ only in the eight bytes of a delivery tag.
# Not `*+`: Debian's Python 3.11.2 then keeps part of a repeat that failed.
_TAG_RUN = re.compile(rb"(\x01..\0\0\0\x0d\0\x3c\0.).{8}(.)\xce(?:\1.{8}\2\xce)*", re.DOTALL)
_TAG = struct.Struct(">11xQxx")
_SETTLING = {  # By method id and flags. None has `multiple`.
    (b"\x50", 0): ("basic.ack", Outcome.ACK),
    (b"\x5a", 0): ("basic.reject", Outcome.REJECT),
    (b"\x5a", 1): ("basic.reject", Outcome.REQUEUE),
    (b"\x78", 0): ("basic.nack", Outcome.REJECT),
    (b"\x78", 2): ("basic.nack", Outcome.REQUEUE),
}
# A seam is the end of one frame with the kind and channel of the next, read as one number.
_METHOD_TO_EXCHANGE = struct.Struct(">BHI4sxxB")
_SMALLEST_PART = 1024  # Smaller ones would cost more memory than they hold.
_FLAGS_TO_BODY_SIZE = struct.Struct(">BIIHxxQ")  # Flags, seam, header size, class, body size.
_SEAM_AND_SIZE = struct.Struct(">II")
_CONTENT_HEAD = struct.Struct(">HxxQ")


class Publishes(NamedTuple):
    """Consecutive messages of one channel. `size` is about the bytes that they took."""

    channel: int
    mandatory: bool
    messages: list[Message]
    size: int


class Settlements(NamedTuple):
    """Consecutive acks, rejects or nacks of one channel, each for one delivery."""

    channel: int
    name: str
    outcome: Outcome
    tags: list[int]


class Fault(NamedTuple):
    """After a fault that closes the connection, the reader must not be fed again."""

    channel: int
    error: AmqpError


Event = Method | Publishes | Settlements | Fault


@dataclass(slots=True)
class _Unfinished:
    method: Method
    properties: bytes | None = None
    missing: int = 0
    parts: list[bytes] = field(default_factory=list)  # Joined once: a growing buffer is copied many times.
    refusal: str = ""  # If set, the body is skipped. Clients expect the error once they have sent it all.

    def add(self, payload: bytes) -> None:
        if self.parts and len(self.parts[-1]) < _SMALLEST_PART:
            self.parts[-1] += payload
        else:
            self.parts.append(payload)


class Reader:
    def __init__(self, max_body: int) -> None:
        self.frame_max = HANDSHAKE_FRAME_MAX
        self._max_body = max_body
        self._rest = bytearray()
        self._wanted = 0  # Bytes that `_rest` must reach before it is worth another look.
        self._unfinished: dict[int, _Unfinished] = {}
        self._unfinished_bytes = 0

    def feed(self, data: bytes) -> list[Event]:
        if self._rest:
            if len(self._rest) + len(data) < self._wanted:
                self._rest += data
                return []
            data = b"".join((self._rest, data))
        events: list[Event] = []
        try:
            self._rest[:] = memoryview(data)[self._read(data, events) :]
        except AmqpError as error:
            events.append(Fault(0, error))
        return events

    def _read(self, data: bytes, events: list[Event]) -> int:
        at, self._wanted = 0, 0
        while len(data) - at >= HEAD.size:
            kind, channel, size = HEAD.unpack_from(data, at)
            # The frame's own eight bytes should count too, but some clients forget them.
            if size > self.frame_max:
                text = f"a frame has {size} bytes, and the agreed limit is {self.frame_max}"
                raise AmqpError(Reply.FRAME_ERROR, text)
            end = at + size + OVERHEAD
            if end > len(data):
                self._wanted = size + OVERHEAD
                break
            if kind == METHOD and channel and channel not in self._unfinished:
                if data.startswith(_PUBLISH_ID, at + HEAD.size):
                    if (after := self._read_publishes(data, at, channel, events)) > at:
                        at = after
                        continue
                elif (settling := _SETTLING.get((data[at + 10 : at + 11], data[end - 2]))) and (
                    run := _TAG_RUN.match(data, at)
                ):
                    tags = [tag for (tag,) in _TAG.iter_unpack(run[0])]
                    events.append(Settlements(channel, *settling, tags))
                    at = run.end()
                    continue
            if data[end - 1] != _END:
                raise AmqpError(Reply.FRAME_ERROR, "a frame does not end where its size says")
            self._read_frame(kind, channel, data[at + HEAD.size : end - 1], events)
            at = end
        return at

    def _read_publishes(self, data: bytes, start: int, channel: int, events: list[Event]) -> int:
        """Take the publishes that lie whole at `start`, each with one body frame. Return where they end."""
        messages: list[Message] = []
        header_seam, body_seam = (_END << 24 | kind << 16 | channel for kind in (HEADER, BODY))
        frame_max, max_body = self.frame_max, min(self.frame_max, self._max_body)
        at, run_flags, last_size, last_properties = start, -1, -1, b""
        try:
            while True:
                kind, number, size, method, exchange_size = _METHOD_TO_EXCHANGE.unpack_from(data, at)
                if method != _PUBLISH_ID or kind != METHOD or number != channel:
                    break
                key_at, flags_at = at + 15 + exchange_size, at + 6 + size
                flags, seam, header_size, class_id, body_size = _FLAGS_TO_BODY_SIZE.unpack_from(
                    data, flags_at
                )
                header_end = flags_at + 9 + header_size
                body_at = header_end + 8
                end = body_at + body_size
                if (
                    key_at + data[key_at - 1] != flags_at
                    or seam != header_seam
                    or class_id != BASIC_CLASS
                    or not 14 <= header_size <= frame_max
                    or not 0 < body_size <= max_body
                    or _SEAM_AND_SIZE.unpack_from(data, header_end) != (body_seam, body_size)
                    or data[end] != _END
                ):
                    break
                if flags != run_flags:
                    if messages or flags > 1:
                        break
                    run_flags = flags
                exchange, key = data[at + 14 : key_at - 1].decode(), data[key_at:flags_at].decode()
                properties = data[flags_at + 21 : header_end]
                messages.append(Message(exchange, key, properties, data[body_at:end]))
                if body_size == last_size and properties == last_properties and key == messages[-2].key:
                    at = _read_repeats(data, end + 1, data[at:body_at], messages)
                else:
                    at, last_size, last_properties = end + 1, body_size, properties
        except (struct.error, IndexError, UnicodeDecodeError):
            pass
        if messages:
            _add(events, Publishes(channel, run_flags == 1, messages, at - start))
        return at

    def _read_frame(self, kind: int, channel: int, payload: bytes, events: list[Event]) -> None:
        if kind == frames.HEARTBEAT and not channel:
            return
        if kind not in (METHOD, HEADER, BODY, frames.HEARTBEAT):
            raise AmqpError(Reply.FRAME_ERROR, f"unknown frame type {kind}")
        unfinished = self._unfinished.get(channel)
        expected = METHOD if unfinished is None else HEADER if unfinished.properties is None else BODY
        if kind != expected:
            wanted = {METHOD: "a method", HEADER: "a content header", BODY: "a content body"}[expected]
            text = f"expected {wanted} on channel {channel}, not a frame of type {kind}"
            raise AmqpError(Reply.UNEXPECTED_FRAME, text, "basic.publish" if unfinished else "")
        if unfinished is None:
            method = methods.decode(channel, payload)
            if method.name == "basic.publish" and channel:
                self._unfinished[channel] = _Unfinished(method)
            else:
                events.append(method)
            return
        if kind == HEADER:
            self._read_header(unfinished, payload)
        else:
            unfinished.missing -= len(payload)
            if unfinished.missing < 0:
                raise AmqpError(Reply.FRAME_ERROR, "a body is longer than its header says", "basic.publish")
            if not unfinished.refusal:
                unfinished.add(payload)
                self._unfinished_bytes += len(payload)
        if not unfinished.missing:
            self._finish(self._unfinished.pop(channel), events)
        elif self._unfinished_bytes > UNFINISHED_BYTES + self._max_body:
            text = f"the unfinished messages of all channels pass {UNFINISHED_BYTES + self._max_body} bytes"
            raise AmqpError(Reply.RESOURCE_ERROR, text, "basic.publish")

    def _read_header(self, unfinished: _Unfinished, payload: bytes) -> None:
        if len(payload) < _CONTENT_HEAD.size + 2:
            raise AmqpError(Reply.FRAME_ERROR, "a content header is too short", "basic.publish")
        class_id, unfinished.missing = _CONTENT_HEAD.unpack_from(payload)
        if class_id != BASIC_CLASS:
            raise AmqpError(
                Reply.UNEXPECTED_FRAME, f"a content header is of class {class_id}", "basic.publish"
            )
        unfinished.properties = payload[_CONTENT_HEAD.size :]
        self._unfinished_bytes += len(unfinished.properties)
        if unfinished.missing > self._max_body:
            unfinished.refusal = (
                f"message size {unfinished.missing} is larger than configured max size {self._max_body}"
            )

    def _finish(self, unfinished: _Unfinished, events: list[Event]) -> None:
        (channel, name, fields), properties = unfinished.method, unfinished.properties
        body = b"".join(unfinished.parts)
        assert properties is not None
        size = len(properties) + len(body)
        self._unfinished_bytes -= size
        if fields["immediate"]:
            raise AmqpError(Reply.NOT_IMPLEMENTED, "immediate=true", name)
        if unfinished.refusal:
            events.append(Fault(channel, AmqpError(Reply.PRECONDITION_FAILED, unfinished.refusal, name)))
        else:
            message = Message(fields["exchange"], fields["key"], properties, body)
            size += len(message.exchange) + len(message.key) + 4 * OVERHEAD
            _add(events, Publishes(channel, fields["mandatory"], [message], size))


def _read_repeats(data: bytes, at: int, prefix: bytes, messages: list[Message]) -> int:
    """Take the publishes that differ from the last of `messages` in the bytes of their bodies alone."""
    like, before = messages[-1], len(messages)
    exchange, key, properties = like.exchange, like.key, like.properties
    stride = len(prefix) + len(like.body) + 1
    whole = memoryview(data)[at : len(data) - (len(data) - at) % stride]
    for head, body, end in struct.iter_unpack(f"{len(prefix)}s{len(like.body)}sB", whole):
        if head != prefix or end != _END:
            break
        messages.append(Message(exchange, key, properties, body))
    return at + (len(messages) - before) * stride


def _add(events: list[Event], run: Publishes) -> None:
    last = events[-1] if events else None
    if isinstance(last, Publishes) and last[:2] == run[:2]:
        last.messages.extend(run.messages)
        events[-1] = Publishes(run.channel, run.mandatory, last.messages, last.size + run.size)
    else:
        events.append(run)


def weight(event: Event) -> int:
    """About the memory that an event takes."""
    if isinstance(event, Publishes):
        return event.size + 200 * len(event.messages)
    if isinstance(event, Settlements):
        return 200 + 40 * len(event.tags)
    fields = event.fields.values() if isinstance(event, Method) else ()
    return 500 + sum(len(value) for value in fields if isinstance(value, str | bytes))
