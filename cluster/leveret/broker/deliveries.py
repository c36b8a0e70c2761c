"""Messages as a consumer gets them: read from the log, with the headers that the broker adds."""

from math import ceil

from msgspec import Struct, structs
from xxhash import xxh3_64_hexdigest

from leveret.machine.death_headers import add_death_headers
from leveret.machine.queues.session import Deliver
from leveret.machine.span import Span, Trail
from leveret.model import limits
from leveret.model.fields import Field, Table, read_number, typed
from leveret.model.message import (
    DEDUPLICATION_ID,
    DEDUPLICATION_SOURCE,
    DELAY,
    Message,
    encode_field_name,
    find_deduplication_id,
    format_deduplication_source,
)
from leveret.model.properties import append_header, decode_properties, encode_properties
from leveret.model.times import STREAM_OFFSET

# Header names as they are encoded. A search for them spares decoding the messages that have none.
_ENCODED_BCC, _ENCODED_DELAY, _ENCODED_ID, _ENCODED_SOURCE = map(
    encode_field_name, ("BCC", DELAY, DEDUPLICATION_ID, DEDUPLICATION_SOURCE)
)


class Deliveries(Struct, gc=False):
    """Messages with consecutive tags, from `first_tag` on."""

    session: int
    consumer: str  # Empty for a pull.
    queue: str
    first_tag: int
    messages: list[Message]
    ids: range  # In the queue; also the offsets for replay.
    redelivered: bool
    delivery_count: int  # Earlier deliveries that failed.


def deliveries_of(effect: Deliver, messages: list[Message]) -> Deliveries:
    span = effect.span
    marks = span.marks
    messages = decorated(span, messages, effect.queue, effect.counted)
    if effect.replayed:
        messages = list(map(_with_offset, messages, span.ids))
    return Deliveries(
        effect.session,
        effect.consumer,
        effect.queue,
        effect.first_tag,
        messages,
        span.ids,
        marks.redelivered,
        marks.failures,
    )


def decorated(
    span: Span, messages: list[Message], queue: str, counts_deliveries: bool, is_delayed: bool = False
) -> list[Message]:
    """`is_delayed` is for browsing: the x-delay of a message that still waits is not spent."""
    trail = span.marks.trail
    has_count = counts_deliveries and span.marks.redelivered
    added = {"x-delivery-count": typed(span.marks.failures)} if has_count else {}
    data = b"".join([message.properties for message in messages])
    if trail or added or _ENCODED_DELAY in data or _ENCODED_BCC in data or _ENCODED_SOURCE in data:
        messages = _rewrite_messages(messages, trail, added, is_delayed)
    if _ENCODED_ID in data:
        origins = (xxh3_64_hexdigest(b"%d %b" % (slot, queue.encode()), span.record) for slot in span.slots)
        messages = list(map(_add_deduplication_source, messages, origins))
    return messages


def _rewrite_messages(
    messages: list[Message], trail: Trail | None, added: Table, is_delayed: bool
) -> list[Message]:
    known: dict[tuple[str, str, bytes], bytes] = {}
    result = []
    for message in messages:
        envelope = message.exchange, message.key, message.properties
        if envelope not in known:
            known[envelope] = _rewrite_properties(message, trail, added, is_delayed)
        exchange = trail.exchange if trail else message.exchange
        key = message.key if trail is None or trail.key is None else trail.key
        result.append(Message(exchange, key, known[envelope], message.body))
    return result


def remove_bcc(message: Message) -> Message:
    """For a returned message. BCC is stored, because a dead letter is routed by it again."""
    if _ENCODED_BCC not in message.properties:
        return message
    properties = decode_properties(message.properties)
    (properties.headers or {}).pop("BCC", None)
    return structs.replace(message, properties=encode_properties(properties))


def _with_offset(message: Message, offset: int) -> Message:
    properties = decode_properties(message.properties)
    properties.headers = (properties.headers or {}) | {STREAM_OFFSET: Field("l", offset)}
    return structs.replace(message, properties=encode_properties(properties))


def _rewrite_properties(message: Message, trail: Trail | None, added: Table, is_delayed: bool) -> bytes:
    properties = decode_properties(message.properties)
    if not (trail or added or properties.headers):
        return message.properties
    headers = properties.headers = (properties.headers or {}) | added
    headers.pop("BCC", None)
    headers.pop(DEDUPLICATION_SOURCE, None)
    if not is_delayed:
        _negate_delay(headers)
    if trail:
        add_death_headers(properties, message, trail)
    return encode_properties(properties)


def _add_deduplication_source(message: Message, origin: str) -> Message:
    """Each message has other properties, so this avoids decoding them."""
    deduplication_id = find_deduplication_id(message.properties)
    if not deduplication_id:
        return message
    source = format_deduplication_source(origin, deduplication_id).encode()
    entry = b"%bS%b%b" % (_ENCODED_SOURCE, len(source).to_bytes(4), source)
    return Message(message.exchange, message.key, append_header(message.properties, entry), message.body)


def _negate_delay(headers: Table) -> None:
    """As RabbitMQ's delayed message plugin does, so that a republished copy is not delayed again."""
    field = headers.get(DELAY)
    if field and (delay := read_number(field)) and 0 < delay <= limits.LONGEST_MS:
        is_signed = field.kind in "bsIlLfd"
        headers[DELAY] = Field(field.kind, -field.value) if is_signed else Field("l", -ceil(delay))
