"""An AMQP client on raw frames."""

import asyncio
import struct
import time
from collections.abc import Callable, Iterable
from typing import Any, Self

from benchmarks.link import Link, Script
from benchmarks.stage import Stage
from leveret.model.properties import Properties, encode_properties
from leveret.wire.amqp import frames, methods

PERSISTENT = encode_properties(Properties(delivery_mode=2))

_HEAD = struct.Struct(">BHIHH")
_TAG = struct.Struct(">Q?")
_FRAME_MAX = 131_072
_CARRY_CONTENT = {(60, 60), (60, 71)}


def envelope(exchange: str, key: str, properties: bytes, size: int) -> bytes:
    """The frames that come before a body."""
    header = frames.frame(frames.HEADER, 1, struct.pack(">HHQ", 60, 0, size) + properties)
    return methods.encode(1, "basic.publish", exchange=exchange, key=key) + header


def content(body: bytes) -> bytes:
    step = _FRAME_MAX - 8
    return b"".join([frames.frame(frames.BODY, 1, body[at : at + step]) for at in range(0, len(body), step)])


def publications(queue: str, bodies: list[bytes]) -> Script:
    """The bodies are of one size."""
    start = envelope("", queue, PERSISTENT, len(bodies[0]))
    return [piece for body in bodies for piece in (start, content(body))]


def settlements(name: str, tags: Iterable[int], requeue: bool = False) -> bytes:
    """One frame for each tag, as most programs send them."""
    start, end = _SETTLEMENTS[name], bytes([requeue, 0xCE])
    return b"".join([start + tag.to_bytes(8) + end for tag in tags])


_SETTLEMENTS = {name: methods.encode(1, name)[:11] for name in ("basic.ack", "basic.reject")}


class Wire(Link):
    """One connection with one channel. Deliveries are taken to have the tags 1, 2, 3 and so on."""

    _fatal = frozenset({"basic.nack", "basic.get-empty", "channel.close", "connection.close"})

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.on_bodies: Callable[[range, list[bytes]], None] = lambda tags, bodies: None
        self._parts: list[bytes] = []
        self._missing = self._delivered = self._confirmed = 0

    @classmethod
    async def open(cls, stage: Stage, node: int, confirms: bool = False) -> Self:
        wire = await cls.dial(stage, stage.port("amqps" if stage.tls else "amqp", node))
        wire.write(frames.PROTOCOL_HEADER)
        await wire.replies.get()
        wire.write(methods.encode(0, "connection.start-ok", mechanism="PLAIN", response=b"\0guest\0guest"))
        tune = (await wire.replies.get()).fields | {"frame_max": _FRAME_MAX, "heartbeat": 0}
        wire.write(methods.encode(0, "connection.tune-ok", **tune))
        await wire.call("connection.open", vhost="/")
        await wire.call("channel.open")
        if confirms:
            await wire.call("confirm.select")
        return wire

    async def call(self, method: str, /, **fields: Any) -> methods.Method:
        self.write(methods.encode(0 if method.startswith("connection") else 1, method, **fields))
        return await self.replies.get()

    async def close(self) -> None:
        self._closed = True
        await self.call("connection.close", code=200)
        self.abort()

    def read(self, data: bytes) -> bytes:
        bodies, confirms, at = [], [], 0
        data, end = data + bytes(4), len(data)  # So that a short frame still unpacks.
        while at + 8 <= end:
            kind, channel, size, group, number = _HEAD.unpack_from(data, at)
            start, following = at + 7, at + size + 8
            if following > end:
                break
            at = following
            if kind == frames.BODY:
                self._parts.append(data[start : at - 1])
                self._missing -= size
                if not self._missing:
                    bodies.append(b"".join(self._parts))
                    self._parts.clear()
            elif kind == frames.HEADER:
                self._missing = int.from_bytes(data[start + 4 : start + 12])
            elif (group, number) == (60, 80):
                tag, multiple = _TAG.unpack_from(data, start + 4)
                if multiple:
                    confirms += range(self._confirmed + 1, tag + 1)
                    self._confirmed = tag
                else:
                    confirms.append(tag)
            elif (group, number) not in _CARRY_CONTENT:
                method = methods.decode(channel, data[start : at - 1])
                if method.name in self._fatal:
                    raise RuntimeError(f"the broker sent {method.name} {method.fields}")
                self.replies.put_nowait(method)
        if confirms:
            self.confirmed(confirms)
        if bodies:
            self._delivered += len(bodies)
            self.on_bodies(range(self._delivered - len(bodies) + 1, self._delivered + 1), bodies)
        return data[at:end]


class Probe(Wire):
    """A connection that may be refused without failing the row."""

    _fatal = Wire._fatal - {"channel.close"}

    async def wait_for_stream(self, queue: str, patience: float = 20) -> None:
        """RabbitMQ refuses a stream's consumer until the replica on the consumer's node has started."""
        deadline = time.monotonic() + patience
        while True:
            await self.call("basic.qos", count=1)
            reply = await self.call("basic.consume", queue=queue, consumer=queue)
            if reply.name != "channel.close":
                await self.call("basic.cancel", consumer=queue)
                return
            if time.monotonic() > deadline:
                raise RuntimeError(f"the broker still refuses a consumer: {reply.fields['text']}")
            self.write(methods.encode(1, "channel.close-ok"))
            await asyncio.sleep(0.05)
            await self.call("channel.open")
