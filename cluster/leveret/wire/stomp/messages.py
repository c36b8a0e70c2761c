"""From a SEND's headers to a message's properties, and from a message to its MESSAGE frame."""

from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from leveret.model.fields import Field, plain, typed
from leveret.model.message import Message
from leveret.model.properties import Properties, decode_properties, encode_properties
from leveret.wire.stomp import destinations
from leveret.wire.stomp.destinations import Declaration, Destination
from leveret.wire.stomp.frames import Headers, boolean, encode_headers, integer, invalid, required

_TEXT_PROPERTIES = {
    "content-type": "content_type",
    "content-encoding": "content_encoding",
    "correlation-id": "correlation_id",
    "reply-to": "reply_to",
    "expiration": "expiration",
    "amqp-message-id": "message_id",
    "type": "type",
    "user-id": "user_id",
    "app-id": "app_id",
}
_PROPERTIES = _TEXT_PROPERTIES | {"priority": "priority", "timestamp": "timestamp"}
_NOT_CARRIED = {*_PROPERTIES, "persistent", "destination", "content-length", "receipt", "transaction"}
# Many clients take the last of repeated headers, so a publisher's header by such a name is left out.
_OF_THE_FRAME = {"subscription", "message-id", "ack", "redelivered", "destination", "content-length"}
_JSON = msgspec.json.Encoder(decimal_format="number")


class Envelope(msgspec.Struct, eq=False, gc=False):
    """What a SEND's headers say. Frames with the same headers may share one."""

    destination: Destination
    properties: bytes
    declaration: Declaration | None
    temp_queue: str | None  # A `reply-to` that is yet to be replaced with the name of a real queue.
    transaction: str | None

    def reply_to(self, queue: str) -> None:
        properties = decode_properties(self.properties)
        properties.reply_to, self.temp_queue = queue, None
        self.properties = encode_properties(properties)


def envelope_of(headers: Headers) -> Envelope:
    if "message-id" in headers:
        raise invalid("the broker sets message-id: a SEND gives its own in amqp-message-id")
    destination = destinations.parse_destination(required(headers, "destination", "SEND"))
    carried = {name: Field("S", value) for name, value in headers.items() if name not in _NOT_CARRIED}
    for name in carried.keys() & ("CC", "BCC"):
        try:
            carried[name] = typed(msgspec.json.decode(headers[name], type=list[str]))
        except msgspec.DecodeError:
            raise invalid(f"the header {name} must be a JSON array of routing keys") from None
    properties = Properties(
        headers=carried or None,
        delivery_mode=2 if boolean(headers, "persistent", False) else None,
        priority=integer(headers, "priority"),
        timestamp=integer(headers, "timestamp"),
    )
    for name in headers.keys() & _TEXT_PROPERTIES:
        setattr(properties, _TEXT_PROPERTIES[name], headers[name])
    return Envelope(
        destination,
        encode_properties(properties),
        destinations.declaration_of(destination, headers) if destination.kind == "queue" else None,
        properties.reply_to if (properties.reply_to or "").startswith(destinations.TEMP_QUEUE) else None,
        headers.get("transaction"),
    )


def messages_of(envelopes: Sequence[Envelope], bodies: Sequence[bytes]) -> list[Message]:
    return [
        Message(envelope.destination.exchange, envelope.destination.key, envelope.properties, body)
        for envelope, body in zip(envelopes, bodies, strict=True)
    ]


def headers_of(message: Message) -> Headers:
    properties = decode_properties(message.properties)
    headers = {"destination": destinations.format_destination(message.exchange, message.key)}
    for name, field in (properties.headers or {}).items():
        if name and name not in _OF_THE_FRAME and "\0" not in name:
            headers[name] = _text(plain(field))
    if properties.reply_to:
        properties.reply_to = destinations.format_reply_to(properties.reply_to)
    for name, attribute in _PROPERTIES.items():
        if (value := getattr(properties, attribute)) is not None:
            headers[name] = _text(value)
    if properties.delivery_mode == 2:
        headers["persistent"] = "true"
    return headers


def _text(value: object) -> str:
    """Text as it is, and other values as JSON. Base64 for what is not UTF-8, or has a NUL."""
    if isinstance(value, str):
        if value.isprintable():
            return value
        value = value.encode(errors="surrogateescape")
    if not isinstance(value, bytes):
        return _JSON.encode(value).decode()
    if 0 not in value:
        with suppress(UnicodeDecodeError):
            return value.decode()
    return b64encode(value).decode()


class MessageWriter:
    """One subscription's MESSAGE frames. A message's id is `prefix`, a dot and its delivery tag."""

    def __init__(self, subscription: str | None, prefix: bytes, acked: bool, version: str) -> None:
        named = {} if subscription is None else {"subscription": subscription}
        self._start = b"MESSAGE\n%bmessage-id:%b." % (encode_headers(named, version), prefix)
        self._ack = b"\nack:%b." % prefix if acked and version == "1.2" else b""
        self._version = version

    def frames(self, first_tag: int, redelivered: bool, messages: Sequence[Message]) -> bytes:
        start, ack, frames = self._start, self._ack, []
        flag = b"\nredelivered:true\n" if redelivered else b"\nredelivered:false\n"
        known: dict[tuple[str, str, bytes], bytes] = {}
        for tag, message in enumerate(messages, first_tag):
            envelope, body = (message.exchange, message.key, message.properties), message.body
            if (headers := known.get(envelope)) is None:
                headers = known[envelope] = flag + encode_headers(headers_of(message), self._version)
            ids = b"%d%b%d" % (tag, ack, tag) if ack else b"%d" % tag
            frames.append(b"%b%b%bcontent-length:%d\n\n%b\0\n" % (start, ids, headers, len(body), body))
        return b"".join(frames)
