"""RabbitMQ's destinations, and the headers that describe a queue or a consumer."""

from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote

from leveret.model.arguments import QUEUE_ARGUMENTS
from leveret.model.fields import Field, Table, typed
from leveret.wire.stomp.frames import Headers, boolean, invalid, literal

TOPIC_EXCHANGE = "amq.topic"
TEMP_QUEUE = "/temp-queue/"
PREFIXES = ("/queue/", "/topic/", "/exchange/", "/amq/queue/", "/reply-queue/", TEMP_QUEUE)

_REMEMBERED = 1024
_REMEMBERED_LENGTH = 256
_UNQUOTED = bytes(set(range(32, 128)) - set(b"/%"))
_CONSUMER_ARGUMENTS = ("x-priority", "x-consumer-timeout")
_QUEUE_ARGUMENTS = QUEUE_ARGUMENTS.keys() - _CONSUMER_ARGUMENTS
_QUEUE_HEADERS = _QUEUE_ARGUMENTS | {"durable", "auto-delete", "exclusive"}


class Destination(NamedTuple):
    kind: Literal["queue", "topic", "exchange", "amq/queue", "reply-queue"]
    exchange: str
    key: str

    @property
    def needs_queue(self) -> bool:
        """Whether a message that reaches no queue is an error. A topic or a reply may find nobody."""
        return self.kind in ("queue", "amq/queue")


def parse_destination(text: str) -> Destination:
    return _remembered(text) if len(text) <= _REMEMBERED_LENGTH else _parse(text)


def _parse(text: str) -> Destination:
    try:
        parts = [unquote(part, errors="strict") for part in text.split("/")]
    except UnicodeDecodeError:
        raise invalid(f"the destination {text!r:.200} has %-escapes that are not UTF-8") from None
    match parts:
        case [name] | ["", "queue", name] if name:
            return Destination("queue", "", name)
        case ["", "topic", key] if key:
            return Destination("topic", TOPIC_EXCHANGE, key)
        case ["", "exchange", name] if name:
            return Destination("exchange", name, "")
        case ["", "exchange", name, key] if name:
            return Destination("exchange", name, key)
        case ["", "amq", "queue", name] if name:
            return Destination("amq/queue", "", name)
        case ["", "reply-queue", name, *more] if name:
            return Destination("reply-queue", "", "/".join([name, *more]))
        case ["", "temp-queue", *_]:
            raise invalid(f"{text!r:.200} is not a destination: a /temp-queue belongs in reply-to")
    raise invalid(
        f"{text!r:.200} is not a destination: use /queue/NAME, /topic/KEY, /exchange/NAME/KEY or "
        "/amq/queue/NAME, with %2F for a slash in a name"
    )


_remembered = lru_cache(_REMEMBERED)(_parse)


def _quoted(name: str) -> str:
    return quote(name, _UNQUOTED, errors="surrogateescape")


@lru_cache(_REMEMBERED)
def format_destination(exchange: str, key: str) -> str:
    if exchange in ("", TOPIC_EXCHANGE):
        return ("/topic/" if exchange else "/queue/") + _quoted(key)
    return "/exchange/" + _quoted(exchange) + ("/" + _quoted(key) if key else "")


def format_reply_to(reply_to: str) -> str:
    """Other protocols name a queue."""
    return reply_to if reply_to.startswith(PREFIXES) else "/reply-queue/" + _quoted(reply_to)


class Declaration(NamedTuple):
    """The queue that a frame's headers ask for."""

    durable: bool
    exclusive: bool
    auto_delete: bool
    arguments: tuple[tuple[str, Field], ...]
    explicit: bool  # If the headers ask for nothing, an existing queue serves however it was declared.


def declaration_of(destination: Destination, headers: Headers) -> Declaration:
    named = destination.kind == "queue"
    asked = _QUEUE_HEADERS.intersection(headers)
    return Declaration(
        boolean(headers, "durable", boolean(headers, "persistent", named)),
        boolean(headers, "exclusive", destination.kind == "exchange"),
        boolean(headers, "auto-delete", not named),
        tuple((name, _queue_argument(name, headers[name])) for name in sorted(asked & _QUEUE_ARGUMENTS)),
        bool(asked),
    )


def _queue_argument(name: str, text: str) -> Field:
    """Text where the argument takes text, even text that spells a number."""
    try:
        QUEUE_ARGUMENTS[name](text)
    except ValueError:
        return typed(literal(text))
    return typed(text)


def consumer_arguments(headers: Headers) -> Table:
    arguments = {name: typed(literal(headers[name])) for name in _CONSUMER_ARGUMENTS if name in headers}
    if (position := headers.get("x-stream-offset")) is not None:
        seconds = literal(position.removeprefix("timestamp="))
        if position.startswith("timestamp=") and type(seconds) is int and seconds >= 0:
            arguments["x-stream-offset"] = Field("T", seconds)
        else:
            arguments["x-stream-offset"] = typed(literal(position.removeprefix("offset=")))
    return arguments
