"""Checks messages before they are proposed, and notes what the machine must know of them."""

from collections.abc import Callable, Sequence
from itertools import cycle
from math import inf
from typing import TypeVar

from msgspec import structs

from leveret.broker.line import Line
from leveret.model import commands, limits
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import count_values
from leveret.model.message import NO_TRAITS, Message, Traits, traits_of
from leveret.model.names import REPLY_TO, check_name
from leveret.model.properties import NO_PROPERTIES, decode_properties, encode_properties

T = TypeVar("T")

REUSED_SEQUENCE = (
    "this publisher_id has used this sequence for a request with other content, so nothing was done: "
    "give each new request the next sequence, and each publisher an id of its own"
)
_VALUE_WEIGHT = 16  # In bytes of a batch, since the machine may have to decode all its headers in one step.


def _column(values: list[T]) -> list[T]:
    return values[:1] if values and values.count(values[0]) == len(values) else values


class Screened:
    """The messages of one request that may be published, and why the others may not."""

    def __init__(
        self,
        line: Line,
        messages: Sequence[Message],
        body_limit: int,
        reply_queue: str = "",
        stop_at_failure: bool = False,
    ) -> None:
        if len(messages) > limits.REQUEST_MESSAGES:
            text = f"a request has {len(messages)} messages, and the limit is {limits.REQUEST_MESSAGES}"
            raise BrokerError(Code.INVALID, text)
        # Decoding them is the one cost that a byte of a request can multiply.
        if sum(map(len, {message.properties for message in messages})) > limits.REQUEST_PROPERTIES_BYTES:
            text = (
                f"a request's distinct properties pass the limit of {limits.REQUEST_PROPERTIES_BYTES} bytes"
            )
            raise BrokerError(Code.INVALID, text)
        self._line = line
        self._body_limit = body_limit
        self._reply_queue = reply_queue
        self.failures: dict[int, BrokerError] = {}
        self.request = messages
        self._now = self._decoded = 0
        self._values: dict[bytes, int] = {}  # How many the headers hold, by properties.
        # A socket's messages are no one request. How much it gives at once bounds them.
        self._most_values = inf if stop_at_failure else limits.REQUEST_HEADER_VALUES
        self._rewritten: dict[bytes, bytes] = {}
        self._examined: dict[bytes, Traits | BrokerError] = {}
        try:
            self._screen(messages)
        except BrokerError:
            for place, message in enumerate(messages):
                try:
                    self._screen([message])
                except BrokerError as error:
                    self.failures[place] = error.with_traceback(None)
                    if stop_at_failure:
                        messages = messages[:place]
                        break
            self._screen([message for place, message in enumerate(messages) if place not in self.failures])
        if (values := sum(self._values.values())) > self._most_values:
            raise self._too_dense()
        self.weight = self.size + _VALUE_WEIGHT * values
        if self.size > max(limits.REQUEST_BYTES, body_limit + 2 * limits.MiB):
            raise BrokerError(
                Code.INVALID, f"a request has {self.size} bytes; the limit is {limits.REQUEST_BYTES}"
            )

    def _too_dense(self) -> BrokerError:
        return BrokerError(Code.INVALID, f"a request's headers pass the limit of {self._most_values} values")

    def _screen(self, messages: Sequence[Message]) -> None:
        self.sizes = [len(message.body) for message in messages]
        if (largest := max(self.sizes, default=0)) > self._body_limit:
            raise BrokerError(
                Code.INVALID, f"message size {largest} is larger than the limit, {self._body_limit}"
            )
        self._exchanges = _column([message.exchange for message in messages])
        self._keys = _column([message.key for message in messages])
        self._check_addresses(messages)
        properties = [message.properties for message in messages]
        self.size = sum(self.sizes) + sum(map(len, properties))
        properties = _column(properties)
        self._traits = _column(self._line.shapes.traits(properties, self._traits_of, self._values))
        if self._line.access.topics():
            self._check_topics(messages)
        if changed := self._rewritten:
            messages = [
                structs.replace(m, properties=changed.get(m.properties, m.properties)) for m in messages
            ]
        self.messages = messages

    def _check_addresses(self, messages: Sequence[Message]) -> None:
        for exchange in set(self._exchanges):
            check_name("exchange name", exchange)
            self._line.access.check("write", "exchange", exchange)
        keys = self._keys
        if keys and not ("".join(keys).isascii() and max(map(len, keys)) <= limits.NAME_BYTES):
            for key in set(keys):
                check_name("routing key", key)

    def _check_topics(self, messages: Sequence[Message]) -> None:
        """CC and BCC route like the key, so they need the same right."""
        keys: dict[str, set[str]] = {
            name: set() for name in set(self._exchanges) if self._line.guards_topics(name)
        }
        if keys:
            for message, traits in zip(messages, cycle(self._traits)):
                if message.exchange in keys:
                    keys[message.exchange].update((message.key, *traits.extra_keys))
        for exchange, used in keys.items():
            self._line.access.check_topic("write", exchange, used)

    def _traits_of(self, data: bytes) -> Traits:
        """One bad message has the others screened again, which must not decode them again."""
        if (found := self._examined.get(data)) is None:
            try:
                found = self._examine(data)
            except BrokerError as error:
                found = error
            self._examined[data] = found
        if isinstance(found, BrokerError):
            raise found.with_traceback(None)
        return found

    def _examine(self, data: bytes) -> Traits:
        if data in (NO_PROPERTIES, self._line.plain_properties):
            return NO_TRAITS
        if len(data) > limits.PROPERTIES_BYTES:
            text = f"the properties have {len(data)} bytes, and the limit is {limits.PROPERTIES_BYTES}"
            raise BrokerError(Code.INVALID, text)
        if self._decoded > self._most_values:
            raise self._too_dense()
        properties, user = decode_properties(data), self._line.access.user
        values = self._values[data] = count_values(properties.headers.values()) if properties.headers else 0
        self._decoded += values
        if values > limits.HEADER_VALUES:
            text = f"the headers hold {values} values, and the limit is {limits.HEADER_VALUES}"
            raise BrokerError(Code.INVALID, text)
        impersonates = properties.user_id not in (None, user)
        if impersonates and not self._line.access.has_tag("impersonator"):
            text = f"user_id property set to {properties.user_id!r} but authenticated user was {user!r}"
            raise BrokerError(Code.INVALID, text)
        self._now = self._now or int(self._line.group.host.wall() * 1000)
        traits = traits_of(properties, self._now)
        if properties.reply_to == REPLY_TO:
            if not self._reply_queue:
                raise BrokerError(
                    Code.INVALID, f"fast reply consumer does not exist: consume {REPLY_TO} first"
                )
            properties.reply_to = self._reply_queue
            self._rewritten[data] = encode_properties(properties)
        elif traits is NO_TRAITS and not properties.headers and not impersonates:
            self._line.plain_properties = data
        return traits

    def command(
        self, sequence: commands.Sequence | None, awaits_bindings: bool
    ) -> Callable[[int], commands.Publish]:
        count = len(self.messages)
        return lambda first: commands.Publish(
            count,
            self._exchanges,
            self._keys,
            self._traits,
            sequence,
            first,
            list(self.failures),
            awaits_bindings,
        )

    def explain(self, codes: dict[int, Code]) -> dict[int, BrokerError]:
        """The machine's failures in words. For a retry they are those of the first attempt."""
        return {
            place: (code == Code.INVALID and self.failures.get(place)) or _error(code, self.request[place])
            for place, code in codes.items()
            if 0 <= place < len(self.request)
        }


def _error(code: Code, message: Message) -> BrokerError:
    exchange, key = message.exchange, message.key
    if code == Code.INVALID:
        return BrokerError(code, "it was refused when its request was first sent: publish it again")
    if code == Code.CONFLICT:
        return BrokerError(code, REUSED_SEQUENCE)
    if code == Code.NOT_FOUND:
        return BrokerError(code, f"no exchange {exchange!r}")
    if code == Code.FORBIDDEN:
        return BrokerError(code, f"cannot publish to internal exchange {exchange!r}")
    if code == Code.QUEUE_FULL:
        return BrokerError(code, f"a queue for key {key!r} is at its length limit, and refuses publishes")
    if not exchange:
        return BrokerError(code, f"no queue {key!r}: declare it first")
    return BrokerError(code, f"exchange {exchange!r} routes key {key!r} to no queue")
