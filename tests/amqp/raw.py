"""An AMQP client that sends exactly what a test says, right or wrong."""

import socket
import struct
import uuid
from collections import deque
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from leveret.model.fields import encode_table, typed_table
from leveret.model.properties import NO_PROPERTIES, Properties, encode_properties
from leveret.wire.amqp import frames, methods

PATIENCE = 60
CAPABILITIES = ("consumer_cancel_notify", "connection.blocked", "authentication_failure_close")


def table(values):
    return encode_table(typed_table(values))


def properties(headers=None, **others):
    return encode_properties(Properties(headers=None if headers is None else typed_table(headers), **others))


def header(channel, size, properties=NO_PROPERTIES):
    return frames.frame(frames.HEADER, channel, struct.pack(">HHQ", 60, 0, size) + properties)


def publication(channel, body=b"", properties=NO_PROPERTIES, step=4088, **fields):
    parts = [frames.frame(frames.BODY, channel, body[at : at + step]) for at in range(0, len(body), step)]
    method = methods.encode(channel, "basic.publish", **fields)
    return b"".join([method, header(channel, len(body), properties), *parts])


@dataclass
class Received:
    channel: int
    name: str
    fields: dict
    properties: bytes | None = None
    body: bytes | None = None

    def __getitem__(self, field):
        return self.fields[field]


class Raw:
    def __init__(self, url):
        self.url = urlsplit(url)
        self.socket = socket.create_connection((self.url.hostname, self.url.port), timeout=PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.inbox = bytearray()
        self.skipped = deque()
        self.largest_frame = self.heartbeats = 0

    def log_in(self, password=None, capabilities=CAPABILITIES):
        self.write(frames.PROTOCOL_HEADER)
        self.start = self.expect("connection.start")
        self.send(
            0,
            "connection.start-ok",
            properties=table({"capabilities": dict.fromkeys(capabilities, True)}),
            mechanism="PLAIN",
            response=f"\0{unquote(self.url.username)}\0{password or unquote(self.url.password)}".encode(),
        )

    def open(self, channels=(1,), capabilities=CAPABILITIES, **tuning):
        self.log_in(capabilities=capabilities)
        self.send(
            0, "connection.tune-ok", **self.expect("connection.tune").fields | {"heartbeat": 0} | tuning
        )
        self.call(0, "connection.open", vhost=unquote(self.url.path[1:]))
        for channel in channels:
            self.call(channel, "channel.open")
        return self

    def write(self, data):
        self.socket.sendall(data)

    def send(self, channel, name, /, **fields):
        self.write(methods.encode(channel, name, **fields))

    def publish(self, channel, body=b"", **fields):
        self.write(publication(channel, body, **fields))

    def call(self, channel, name, /, **fields):
        self.send(channel, name, **fields)
        return self.expect(f"{name}-ok")

    def declare(self, arguments=(), **flags):
        fields = {"queue": uuid.uuid4().hex, "durable": True, "arguments": table(dict(arguments))} | flags
        return self.call(1, "queue.declare", **fields)["queue"]

    def count(self, queue):
        return self.call(1, "queue.declare", queue=queue, passive=True)["messages"]

    def deliveries(self, count):
        return [self.expect("basic.deliver") for _ in range(count)]

    def expect(self, *names):
        """Return the next method with one of these names, keeping the others for later."""
        for received in self.skipped:
            if received.name in names:
                self.skipped.remove(received)
                return received
        while (received := self.read()).name not in names:
            assert received.name not in ("channel.close", "connection.close"), received
            self.skipped.append(received)
        return received

    def read(self):
        kind, channel, payload = self._frame()
        assert kind == frames.METHOD
        received = Received(*methods.decode(channel, payload))
        if received.name in ("basic.deliver", "basic.get-ok", "basic.return"):
            payload = self._frame()[2]
            size, received.properties, body = int.from_bytes(payload[4:12]), payload[12:], bytearray()
            while len(body) < size:
                body += self._frame()[2]
            received.body = bytes(body)
        return received

    def read_to_end(self):
        """Wait until the broker hangs up, and return the bytes that came first."""
        try:
            while True:
                self._fill(len(self.inbox) + 1)
        except (EOFError, ConnectionResetError):
            return bytes(self.inbox)

    def _frame(self):
        while True:
            self._fill(frames.HEAD.size)
            kind, channel, size = frames.HEAD.unpack_from(self.inbox)
            self._fill(size + frames.OVERHEAD)
            payload = bytes(self.inbox[frames.HEAD.size : frames.HEAD.size + size])
            assert self.inbox[frames.HEAD.size + size] == frames.END[0]
            del self.inbox[: size + frames.OVERHEAD]
            self.largest_frame = max(self.largest_frame, size + frames.OVERHEAD)
            if kind != frames.HEARTBEAT:
                return kind, channel, payload
            self.heartbeats += 1

    def _fill(self, size):
        while len(self.inbox) < size:
            if not (data := self.socket.recv(1 << 18)):
                raise EOFError("the broker hung up")
            self.inbox += data
