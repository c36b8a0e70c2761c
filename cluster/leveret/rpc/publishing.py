"""Submits publish requests and transactions, and makes their responses."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

from leveret.broker.connection import Connection, Settlement
from leveret.broker.pacing import paced
from leveret.broker.publishing import NO_SESSION, Failures
from leveret.broker.tags import ranges_of
from leveret.model import limits
from leveret.model.commands import Sequence
from leveret.model.errors import BrokerError, Code
from leveret.model.message import Message
from leveret.rpc.deliveries import read_session
from leveret.rpc.errors import as_message
from leveret.rpc.properties import TO_BROKER
from leveret.v1.messaging_pb2 import PublishResponse

DISTINCT_PROPERTIES_BYTES = 2 * limits.MiB  # In a request.

_REFUSED_PROPERTIES = b"\xff"  # In place of those that did not convert: the broker fails that message too.
_REASONS_BYTES = limits.MiB

OnAnswer = Callable[[], object]


def may_join(earlier: Any, request: Any) -> bool:
    """Whether two requests in a row can be submitted as one."""
    return bool(
        request.publisher_id == earlier.publisher_id
        and request.sequence == (earlier.sequence and earlier.sequence + 1)
        and not (request.atomic or earlier.atomic or request.acks or earlier.acks)
        and request.messages
        and earlier.messages
    )


async def submit_together(connection: Connection, requests: list[Any], then: OnAnswer) -> "Answer | None":
    """Pays once for requests that `may_join`. None where they must go one by one, to be refused."""
    answer = Answer(requests, then)
    try:
        sequence = _admit(connection, requests[0], tuple(answer.counts))
        messages = [message for request in requests for message in request.messages]
        connection.publish(await _read_messages(messages, answer.unconverted), answer.published, sequence)
    except BrokerError:
        return None
    return answer


def _admit(connection: Connection, request: Any, counts: tuple[int, ...] = ()) -> Sequence | None:
    if bool(request.publisher_id) != bool(request.sequence):
        raise BrokerError(Code.INVALID, "publisher_id and sequence go together, and sequence starts at 1")
    if request.sequence >> 62:
        raise BrokerError(Code.INVALID, f"sequence is {request.sequence}, and must be below 2^62")
    if connection.blocked and request.messages:
        raise BrokerError(Code.BLOCKED, f"publishing is blocked: {connection.blocked}")
    return Sequence(request.publisher_id, request.sequence, counts) if request.sequence else None


async def submit(connection: Connection, request: Any, then: OnAnswer) -> "Answer":
    """Returns once the broker has it. If this raises, its sequence number is not used."""
    sequence, answer = _admit(connection, request), Answer([request], then)
    try:
        messages = await _read_messages(request.messages, answer.unconverted)
        if request.atomic or request.acks:
            committing = connection.transact(
                messages, await _read_acks(connection, request.acks), sequence, request.allow_unroutable
            )
            committing.add_done_callback(answer.transacted)
        else:
            connection.publish(messages, answer.published, sequence)
    except BrokerError as error:
        if error.code is not Code.INVALID:
            raise
        connection.publish([], partial(answer.refused, error), sequence)  # To use its number.
    return answer


async def _read_messages(messages: Any, unconverted: Failures) -> list[Message]:
    if len(messages) > limits.REQUEST_MESSAGES:
        text = f"a request has {len(messages)} messages, and the limit is {limits.REQUEST_MESSAGES}"
        raise BrokerError(Code.INVALID, text)
    found = [Message(each.exchange, each.routing_key, each.properties, each.body) for each in messages]
    distinct = {message.properties for message in found}
    if (size := sum(map(len, distinct))) > DISTINCT_PROPERTIES_BYTES:
        text = f"a request has {size} bytes of distinct properties; the limit is {DISTINCT_PROPERTIES_BYTES}"
        raise BrokerError(Code.INVALID, text)
    converted = {properties: TO_BROKER[properties] for properties in distinct if properties in TO_BROKER}
    if len(converted) < len(distinct) and (errors := await _convert(distinct - converted.keys(), converted)):
        unconverted |= {
            at: errors[each.properties] for at, each in enumerate(found) if each.properties in errors
        }
    for message in found:
        message.properties = converted[message.properties]
    return found


async def _convert(unknown: set[bytes], converted: dict[bytes, bytes]) -> dict[bytes, BrokerError]:
    errors = {}
    async for properties in paced(unknown):
        try:
            converted[properties] = TO_BROKER[properties]
        except BrokerError as error:
            converted[properties], errors[properties] = _REFUSED_PROPERTIES, error
    return errors


async def _read_acks(connection: Connection, acks: Any) -> list[Settlement]:
    if len(acks) > limits.REQUEST_MESSAGES or sum(len(each.tags) for each in acks) > limits.HELD_MESSAGES:
        raise BrokerError(Code.INVALID, f"a transaction may ack {limits.HELD_MESSAGES} deliveries at most")
    by_session: dict[int, list[int]] = {}
    for each in acks:
        by_session.setdefault(read_session(each.session), []).extend(each.tags)
    settlements = [Settlement(session, ranges_of(tags)) for session, tags in by_session.items() if tags]
    for one in settlements:
        if one.tags[-1][1] > await connection.last_sent(one.session):
            # The machine must be the one to refuse it, since a repeat gets its first attempt's answer.
            return [*settlements, Settlement(NO_SESSION, one.tags)]
    return settlements


class Answer:
    """A response for each request. They are complete once it is `ready`."""

    def __init__(self, requests: list[Any], then: OnAnswer) -> None:
        self.ready = False
        self._then = then
        self.unconverted: Failures = {}
        self.responses: list[PublishResponse] = []
        self._allow_unroutable: list[bool] = []
        self.counts: list[int] = []
        for request in requests:
            self.responses.append(PublishResponse(sequence=request.sequence))
            self._allow_unroutable.append(request.allow_unroutable)
            self.counts.append(len(request.messages))

    def published(self, outcome: Failures | BrokerError) -> None:
        if isinstance(outcome, BrokerError):
            for response in self.responses:
                response.error.CopyFrom(as_message(outcome))
        elif outcome:
            self._list(outcome)
        self.ready = True
        self._then()

    def _list(self, failures: Failures) -> None:
        size, starts = 0, list(accumulate(self.counts, initial=0))
        for place, error in sorted(failures.items()):
            if error.code is Code.INVALID:
                error = self.unconverted.get(place, error)
            request = bisect_right(starts, place) - 1
            if error.code is Code.CONFLICT:  # A joined request reused a number, and failed as a whole.
                self.responses[request].error.CopyFrom(as_message(error))
            elif not (self._allow_unroutable[request] and error.code is Code.UNROUTABLE):
                index = place - starts[request]
                listed = self.responses[request].failures.add(index=index, error=as_message(error)).error
                size += listed.ByteSize()
                if size > _REASONS_BYTES:  # Keeps the response within a client's default limit.
                    listed.reason = error.code.name

    def transacted(self, committing: "asyncio.Future[Failures]") -> None:
        error = committing.exception()
        if isinstance(error, BrokerError) and error.code is Code.INVALID:
            error = next(iter(self.unconverted.values()), error)
        self.published(error if isinstance(error, BrokerError) else {})

    def refused(self, error: BrokerError, outcome: Failures | BrokerError) -> None:
        self.published(outcome if isinstance(outcome, BrokerError) else error)
