import io
from decimal import Decimal

import pytest

from leveret.model.fields import Field, plain_table, typed_table
from leveret.model.message import Message
from leveret.model.properties import NO_PROPERTIES, Properties, encode_properties
from leveret.wire.stomp.destinations import consumer_arguments, parse_destination
from leveret.wire.stomp.messages import MessageWriter, envelope_of, headers_of
from tests.stomp.raw import read_frame


def message_with(headers, **properties):
    return Message(
        "", "q", encode_properties(Properties(headers=typed_table(headers), **properties)), b"body"
    )


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (7, "7"),
        (True, "true"),
        (1.5, "1.5"),
        (None, "null"),
        (Decimal("1.10"), "1.10"),
        (Field("T", 60), "60"),
        (b"text", "text"),
        (b"\xff", "/w=="),
        ("a\0", "YQA="),
        ([{"a": 1}, "é"], '[{"a":1},"é"]'),
    ],
)
def test_typed_header_becomes_text(value, text):
    assert headers_of(message_with({"h": value}))["h"] == text


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])
def test_publisher_cannot_forge_a_header_or_a_frame(version):
    forged = {"ack": "x", "content-length": "1", "": "x", "a\0": "x", "b:c": "\nack:x\n\n"}
    message = message_with(forged, correlation_id="\udcff", reply_to="\udcff/")
    data = MessageWriter("s", b"p", True, version).frames(5, True, [message])
    got = read_frame(io.BytesIO(data))
    assert data.count(0) == 1 and got.body == b"body"
    assert got.headers == {
        "subscription": "s",
        "message-id": "p.5",
        "redelivered": "true",
        "destination": "/queue/q",
        "b:c": "\nack:x\n\n",
        "correlation-id": "/w==",
        "reply-to": "/reply-queue/%FF%2F",
        "content-length": "4",
        **({"ack": "p.5"} if version == "1.2" else {}),
    }


@pytest.mark.parametrize("exchange", ["", "amq.topic", "a/b"])
@pytest.mark.parametrize("key", ["a.b", "a/%2F\n é"])
def test_destination_of_a_message_leads_back_to_it(exchange, key):
    destination = headers_of(Message(exchange, key, NO_PROPERTIES, b""))["destination"]
    assert parse_destination(destination)[1:] == (exchange, key)


def test_queue_arguments_get_their_own_types():
    wanted = {
        "x-dead-letter-exchange": "7",
        "x-max-age": "7D",
        "x-max-length": 7,
        "x-single-active-consumer": True,
    }
    headers = {name: str(value) for name, value in wanted.items()} | {"destination": "/queue/a", "x-own": "1"}
    assert plain_table(dict(envelope_of(headers).declaration.arguments)) == wanted


@pytest.mark.parametrize(
    ("text", "field"), [("first", ("S", "first")), ("offset=5", ("l", 5)), ("timestamp=5", ("T", 5))]
)
def test_stream_offset(text, field):
    assert consumer_arguments({"x-stream-offset": text}) == {"x-stream-offset": field}
