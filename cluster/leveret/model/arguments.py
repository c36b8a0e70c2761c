"""The arguments of queues, consumers and exchanges: their names, allowed values and defaults."""

import re
from collections.abc import Mapping
from math import floor
from typing import Any, Literal, Protocol

from msgspec import Struct

from leveret.model import limits
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Field, Table, plain, read_number, read_text
from leveret.model.times import parse_iso_time, to_epoch_ms

_MAX_INT64 = 2**63 - 1
_UNIT_SECONDS = {"Y": 365 * 86_400, "M": 30 * 86_400, "D": 86_400, "h": 3600, "m": 60, "s": 1}


class Parser(Protocol):
    """Both methods raise ValueError with what the value must be."""

    def __call__(self, value: Any) -> Any:
        """Parse a value that has the exact type, and is in the range of machine version 1."""

    def parse_field(self, field: Field) -> Any:
        """Parse an equal value of any field type."""


class _Integer:
    def __init__(self, low: int, high: int = _MAX_INT64, ceiling: int | None = _MAX_INT64) -> None:
        """`parse_field` reads a value above `ceiling` as `ceiling`. With None, `high` is the limit."""
        self._low, self._high, self._ceiling = low, high, ceiling

    def __call__(self, value: Any) -> int:
        if type(value) is not int or not self._low <= value <= self._high:
            raise ValueError(f"an integer from {self._low} to {self._high}")
        return value

    def parse_field(self, field: Field) -> int:
        number = field.value if field.kind == "T" else read_number(field)  # Version 1 took a timestamp.
        if self._ceiling is None:
            return self(number)
        if not isinstance(number, int) or number < self._low:
            raise ValueError(f"an integer of at least {self._low}")
        return min(number, self._ceiling)


class _Text:
    def __init__(self, *choices: str) -> None:
        """With no `choices`, any name."""
        self._choices = choices

    def __call__(self, value: Any) -> str:
        if self._choices and value not in self._choices:
            raise ValueError("one of " + ", ".join(self._choices))
        if not isinstance(value, str) or len(value.encode()) > limits.NAME_BYTES:
            raise ValueError(f"text of {limits.NAME_BYTES} bytes at most")
        return value

    def parse_field(self, field: Field) -> str:
        return self(read_text(field))


class _Boolean:
    def __call__(self, value: Any) -> bool:
        if not isinstance(value, bool):
            raise ValueError("true or false")
        return value

    def parse_field(self, field: Field) -> bool:
        return self({"true": True, "false": False}.get(read_text(field) or "", field.value))


class _Age:
    _FORMAT = "a number and one of Y, M, D, h, m and s, such as 7D"

    def __call__(self, value: Any) -> int:
        if not 0 < (age_ms := self._read_milliseconds(value, 10)) <= limits.LONGEST_MS:
            raise ValueError(f"{self._FORMAT}, up to ten years")
        return age_ms

    def parse_field(self, field: Field) -> int:
        if not (age_ms := self._read_milliseconds(read_text(field), 64)):
            raise ValueError(self._FORMAT)
        return min(age_ms, limits.MAX_DURATION_MS)

    @staticmethod
    def _read_milliseconds(value: Any, max_digits: int) -> int:
        """0 if `value` is no age."""
        match = re.fullmatch(r"([0-9]+)([YMDhms])", value) if isinstance(value, str) else None
        return int(match[1]) * _UNIT_SECONDS[match[2]] * 1000 if match and len(match[1]) <= max_digits else 0


_DURATION = _Integer(0, limits.LONGEST_MS, limits.MAX_DURATION_MS)
_PERIOD = _Integer(1, limits.LONGEST_MS, limits.MAX_DURATION_MS)


class QueueSettings(Struct, frozen=True):
    """Times are milliseconds."""

    type: str = "classic"
    message_ttl: int | None = None
    expires: int | None = None
    max_length: int | None = None
    max_length_bytes: int | None = None
    overflow: str = "drop-head"
    dead_letter_exchange: str | None = None
    dead_letter_routing_key: str | None = None
    delivery_limit: int = -1
    delayed_retry_type: str = "disabled"
    delayed_retry_min: int = 1000
    delayed_retry_max: int | None = None
    max_priority: int = 0
    single_active_consumer: bool = False
    consumer_timeout: int = 30 * 60_000
    deduplication_window: int = 10 * 60_000
    max_age: int | None = None
    retention_bytes: int | None = None
    default_priority: int = 0  # Follows from the type: no argument sets it.
    segment_bytes: int = 0  # How much a stream keeps beyond `max_age` and `retention_bytes`.


QUEUE_ARGUMENTS: dict[str, Parser] = {
    "x-queue-type": _Text("classic", "quorum", "stream"),
    "x-message-ttl": _DURATION,
    "x-expires": _PERIOD,
    "x-max-length": _Integer(0),
    "x-max-length-bytes": _Integer(0),
    "x-overflow": _Text("drop-head", "reject-publish", "reject-publish-dlx"),
    "x-dead-letter-exchange": _Text(),
    "x-dead-letter-routing-key": _Text(),
    "x-delivery-limit": _Integer(-(2**63)),
    "x-delayed-retry-type": _Text("disabled", "all", "failed", "returned"),
    "x-delayed-retry-min": _PERIOD,
    "x-delayed-retry-max": _PERIOD,
    "x-max-priority": _Integer(0, 255, ceiling=None),
    "x-single-active-consumer": _Boolean(),
    "x-consumer-timeout": _PERIOD,
    "x-deduplication-window": _PERIOD,
    "x-max-age": _Age(),
    "x-retention-bytes": _Integer(1),
}

EXCHANGE_ARGUMENTS: dict[str, Parser] = {
    "alternate-exchange": _Text(),
    "x-delayed-type": _Text("direct", "fanout", "topic", "headers", "x-consistent-hash"),
    "hash-header": _Text(),
    "hash-property": _Text("message_id", "correlation_id", "timestamp"),
}

_FIXED = ("x-queue-type", "x-max-priority", "x-single-active-consumer")
POLICY_QUEUE_KEYS = {name[2:]: parse for name, parse in QUEUE_ARGUMENTS.items() if name not in _FIXED}
POLICY_KEYS = POLICY_QUEUE_KEYS | {"alternate-exchange": EXCHANGE_ARGUMENTS["alternate-exchange"]}


def parse_arguments(
    known: Mapping[str, Parser], arguments: Table, exact_types: bool = False
) -> dict[str, Any]:
    """The values of the known arguments. Others mean nothing here, and are accepted.

    Machine version 1 requires `exact_types`. What it accepts has the same value without them.
    """
    values = {}
    for name, field in arguments.items():
        if name in known:
            try:
                values[name] = known[name](plain(field)) if exact_types else known[name].parse_field(field)
            except ValueError as error:
                text = f"invalid argument {name}: {plain(field)!r:.80} is not {error}"
                raise BrokerError(Code.INVALID, text) from None
    return values


def difference(what: str, current: Mapping[str, object], wanted: Mapping[str, object]) -> str:
    """The first setting in which a declaration differs from what exists."""
    name = next(name for name in {**current, **wanted} if current.get(name) != wanted.get(name))
    has, wants = (
        repr(value) if isinstance(value, str) else str(value).lower()
        for value in (current.get(name), wanted.get(name))
    )
    return f"inequivalent arg {name!r}: {what} exists with {has}, not {wants}"


def queue_settings(values: Mapping[str, Any]) -> QueueSettings:
    """Settings from parsed arguments. A declared type only chooses the defaults that RabbitMQ gives it."""
    given = {name[2:].removeprefix("queue-").replace("-", "_"): value for name, value in values.items()}
    if "dead_letter_routing_key" in given and "dead_letter_exchange" not in given:
        given.pop("dead_letter_routing_key")
    if "delayed_retry_min" in given:
        given.setdefault("delayed_retry_type", "all")
    if given.get("type") == "quorum":
        given.setdefault("delivery_limit", 20)
        if "max_priority" not in given:
            given |= {"max_priority": 31, "default_priority": 4}
    if given.get("type") == "stream" and "max_length_bytes" in given:
        given.setdefault("retention_bytes", given.pop("max_length_bytes"))
    return QueueSettings(**given)


class Position(Struct, array_like=True, frozen=True):
    """A place in a queue's retained messages."""

    by: Literal["offset", "time", "age", "last", "next"]
    value: int = 0  # An offset, or milliseconds.


def parse_position(field: Field) -> Position:
    value: Any = read_text(field) or plain(field)
    if field.kind == "T":
        return Position("time", min(value * 1000, 2**62))
    if isinstance(offset := read_number(field), int) and offset >= 0:
        return Position("offset", min(offset, _MAX_INT64))
    if value in ("last", "next"):
        return Position(value)
    if isinstance(value, str) and (time := parse_iso_time(value)):
        return Position("time", max(0, floor(to_epoch_ms(time))))
    try:
        return Position("offset") if value == "first" else Position("age", _Age().parse_field(field))
    except ValueError:
        text = (
            f"x-stream-offset must be first, last, next, an offset, a timestamp or an age, not {value!r:.80}"
        )
        raise BrokerError(Code.INVALID, text) from None


class ConsumerSettings(Struct, array_like=True, frozen=True):
    priority: int = 0
    timeout: int | None = None
    position: Position | None = None


CONSUMER_ARGUMENTS: dict[str, Parser] = {"x-priority": _Integer(-(2**63)), "x-consumer-timeout": _PERIOD}


def consumer_settings(arguments: Table) -> ConsumerSettings:
    values = parse_arguments(CONSUMER_ARGUMENTS, arguments)
    offset = arguments.get("x-stream-offset")
    position = parse_position(offset) if offset else None
    return ConsumerSettings(values.get("x-priority", 0), values.get("x-consumer-timeout"), position)
