"""Just enough of an AMQP client to empty a queue. Client libraries change the types of some headers."""

import socket
import ssl
import struct
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from leveret.model.errors import BrokerError, Code
from leveret.model.fields import decode_table, encode_table, plain_table, typed_table
from leveret.wire.amqp import frames, methods

_HEAD = struct.Struct(">BHI")
_PATIENCE = 60
_GET_OK = struct.pack(">HH", *methods.IDS["basic.get-ok"])
_GET_OK_FIELDS = struct.Struct(">Q?")
_CLIENT_PROPERTIES = encode_table(typed_table({"capabilities": {"connection.blocked": True}}))


class SourceMessage(NamedTuple):
    tag: int
    redelivered: bool
    remaining_count: int  # The messages that were still ready in the queue.
    properties: bytes
    body: bytes


class ChannelClosedError(BrokerError):
    """The broker closed the channel, and the connection is still open."""


def _split(url: str) -> SplitResult:
    with suppress(ValueError):  # Its text may quote a part of the password.
        parts = urlsplit(url)
        after_host = parts.path + parts.query + parts.fragment
        if parts.scheme in ("amqp", "amqps") and parts.hostname and parts.port != 0 and "@" not in after_host:
            return parts
    raise ValueError(
        "it must look like amqp://USER:PASSWORD@HOST:PORT/VHOST, or amqps://, "
        "with any '/', '?', '#' or '@' inside a part percent-encoded"
    )


class Source:
    def __init__(self, url: str) -> None:
        parts = _split(url)
        secure = parts.scheme == "amqps"
        self._socket = socket.create_connection((parts.hostname, parts.port or 5672 - secure), _PATIENCE)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if secure:
            self._socket = ssl.create_default_context().wrap_socket(
                self._socket, server_hostname=parts.hostname
            )
        self._file = self._socket.makefile("rb")
        self._socket.sendall(frames.PROTOCOL_HEADER)
        self.server_properties = plain_table(decode_table(self._method().fields["properties"]))
        self.is_leveret = str(self.server_properties.get("platform")).startswith("Leveret")
        login = f"\0{unquote(parts.username or 'guest')}\0{unquote(parts.password or 'guest')}".encode()
        tuning = self.call(
            "connection.start-ok", properties=_CLIENT_PROPERTIES, mechanism="PLAIN", response=login
        )
        self.send("connection.tune-ok", **tuning | {"heartbeat": 0})
        self.call("connection.open", vhost=unquote(parts.path[1:]) or "/")
        self.call("channel.open")

    def send(self, name: str, **fields: Any) -> None:
        self._socket.sendall(methods.encode(0 if name.startswith("connection.") else 1, name, **fields))

    def call(self, name: str, **fields: Any) -> dict[str, Any]:
        self.send(name, **fields)
        return self._method().fields

    def get_message(self, queue: str) -> SourceMessage | None:
        """Takes the next message, unacked. None if the queue is empty."""
        self.send("basic.get", queue=queue)
        channel, method = self._frame()
        if not method.startswith(_GET_OK):
            _check_method(methods.decode(channel, method))
            return None
        header, body = self._frame()[1], bytearray()
        while len(body) < int.from_bytes(header[4:12]):
            body += self._frame()[1]
        # The routing key is skipped: it need not be UTF-8, which `methods.decode` requires.
        tag, redelivered = _GET_OK_FIELDS.unpack_from(method, len(_GET_OK))
        return SourceMessage(tag, redelivered, int.from_bytes(method[-4:]), header[12:], bytes(body))

    def publish_message(self, queue: str, properties: bytes, body: bytes) -> None:
        """Publishes to the default exchange, on a channel in confirm mode, and waits for the confirm."""
        self.send("basic.publish", key=queue)
        header = struct.pack(">HHQ", frames.BASIC_CLASS, 0, len(body)) + properties
        self._socket.sendall(frames.frame(frames.HEADER, 1, header))
        chunk_bytes = frames.MIN_FRAME_MAX - frames.OVERHEAD
        for offset in range(0, len(body), chunk_bytes):
            self._socket.sendall(frames.frame(frames.BODY, 1, body[offset : offset + chunk_bytes]))
        if self._method().name != "basic.ack":
            raise BrokerError(Code.QUEUE_FULL, "the other broker answered the publish with basic.nack")

    def reopen_channel(self) -> None:
        """After ChannelClosedError."""
        self.send("channel.close-ok")
        self.call("channel.open")

    def close(self) -> None:
        """The other broker has then taken every ack."""
        self.call("channel.close", code=200)
        self.call("connection.close", code=200)
        self.abort()

    def abort(self) -> None:
        self._file.close()
        self._socket.close()

    def _method(self) -> methods.Method:
        return _check_method(methods.decode(*self._frame()))

    def _frame(self) -> tuple[int, bytes]:
        _, channel, size = _HEAD.unpack(self._exactly(_HEAD.size))
        return channel, self._exactly(size + 1)[:-1]

    def _exactly(self, size: int) -> bytes:
        if len(data := self._file.read(size)) < size:
            raise BrokerError(Code.UNAVAILABLE, "the other broker closed the connection: check the login")
        return data


def _check_method(method: methods.Method) -> methods.Method:
    if method.name == "connection.blocked":
        raise BrokerError(Code.BLOCKED, f"the other broker blocks publishers: {method.fields['reason']!r}")
    if method.name.endswith(".close"):
        error_class = ChannelClosedError if method.channel else BrokerError
        raise error_class(Code.CONFLICT, f"the other broker says: {method.fields['text']!r}")
    return method
