"""A message, and what the machine must know of it without reading it."""

import hashlib
from decimal import Decimal
from math import ceil

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from leveret.model import limits
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Field, Table, read_number, read_text
from leveret.model.names import check_name
from leveret.model.properties import Properties, decode_properties
from leveret.model.times import DELIVER_AT

DELAY = "x-delay"
DEDUPLICATION_ID = "x-deduplication-id"
DEDUPLICATION_SOURCE = "x-deduplication-source"
ORDER_KEY = "x-order-key"
SHORT_ID = 48  # Bytes. A longer id or key is hashed.
TRAIT_HEADERS = frozenset({DELAY, DELIVER_AT, DEDUPLICATION_ID, DEDUPLICATION_SOURCE, ORDER_KEY, "CC", "BCC"})


def encode_field_name(name: str) -> bytes:
    return bytes([len(name)]) + name.encode()


_ENCODED_ID_NAME = encode_field_name(DEDUPLICATION_ID)


class Message(Struct, array_like=True, gc=False):
    exchange: str
    key: str
    properties: bytes  # As `encode_properties` writes them.
    body: bytes


class Traits(Struct, array_like=True, frozen=True, gc=False):
    """What a message's properties ask of routing and of queues. Most messages have none."""

    priority: int | None = None
    ttl: int | None = None
    delay: int = 0
    deduplication_id: bytes = b""
    order_key: bytes = b""
    extra_keys: tuple[str, ...] = ()
    deliver_at: int = 0  # A wall time. If set, the machine computes `delay` from it.
    deduplication_source: bytes = b""  # Set on a copy of a delivery: see `format_deduplication_source`.


NO_TRAITS = Traits()


def traits_of(properties: Properties, now_ms: int) -> Traits:
    headers, expiration = properties.headers, properties.expiration
    ttl = None if expiration is None else _read_ttl(expiration)
    if not headers or TRAIT_HEADERS.isdisjoint(headers):
        return NO_TRAITS if ttl is None and properties.priority is None else Traits(properties.priority, ttl)
    delay, deliver_at = _read_schedule(headers, now_ms)
    deduplication_id = _identifier(headers, DEDUPLICATION_ID)
    return Traits(
        properties.priority,
        ttl,
        delay,
        deduplication_id,
        _identifier(headers, ORDER_KEY),
        extra_keys(headers) if "CC" in headers or "BCC" in headers else (),
        deliver_at,
        _read_deduplication_source(headers, deduplication_id),
    )


def _get_header(headers: Table, name: str) -> Field | None:
    """A void or empty header counts as absent: libraries send one for an option that is not set."""
    field = headers.get(name)
    return None if field is None or field.value in (None, "", b"") else field


def _milliseconds(name: str, field: Field) -> int:
    """Rounded up, so that nothing happens early."""
    number = read_number(field)
    if number is None:
        text = f"invalid {name} {field.value!r:.80}: it must be a number of milliseconds"
        raise BrokerError(Code.INVALID, text)
    return ceil(number)


def _read_ttl(expiration: str) -> int:
    ttl = _milliseconds("expiration", Field("S", expiration))
    if ttl < 0:
        raise BrokerError(Code.INVALID, f"invalid expiration {expiration!r}: it must be 0 or more")
    return min(ttl, limits.MAX_DURATION_MS)


def _get_deliver_at(headers: Table) -> int:
    """Milliseconds since 1970, and at least 1; or 0 if the header is absent."""
    field = _get_header(headers, DELIVER_AT)
    if field is None:
        return 0
    # Client libraries truncate a time to a timestamp, so only the end of its second is never early.
    return max(1, (field.value + 1) * 1000 if field.kind == "T" else _milliseconds(DELIVER_AT, field))


def _read_schedule(headers: Table, now_ms: int) -> tuple[int, int]:
    """The `delay` and `deliver_at` of `Traits`."""
    deliver_at = _get_deliver_at(headers)
    delay = deliver_at - now_ms if deliver_at else 0
    # A republished message still has its past x-deliver-at, which must not cancel a new x-delay.
    if delay <= 0 and (field := _get_header(headers, DELAY)) and (delay := _milliseconds(DELAY, field)) > 0:
        deliver_at = 0
    if delay > limits.LONGEST_MS:
        raise BrokerError(Code.INVALID, f"a delay of {delay} ms is longer than the limit, ten years")
    return max(0, delay), deliver_at


def _identifier(headers: Table, name: str) -> bytes:
    field = _get_header(headers, name)
    if field is None:
        return b""
    if field.kind in "Sx":
        return _shorten_id(field.value if isinstance(field.value, bytes) else field.value.encode())
    number = field.value if field.kind == "T" else read_number(field)
    if number is None:
        raise BrokerError(Code.INVALID, f"the header {name} must be text, bytes or a number")
    return _shorten_id(f"{number.normalize():f}".encode() if isinstance(number, Decimal) else b"%d" % number)


def _shorten_id(data: bytes) -> bytes:
    # Short ids stay as they are, so that ids in sequence are neighbours on disk.
    return data if len(data) < SHORT_ID else hashlib.blake2b(data, digest_size=SHORT_ID).digest()


def find_deduplication_id(properties: bytes) -> bytes:
    """The id in the encoded `properties` of a stored message, or b"". An id that is text needs no decoding.

    A message without an id may yield the value of a nested field that has the header's name.
    """
    _, name, rest = properties.partition(_ENCODED_ID_NAME)
    if not name:
        return b""
    if rest[:1] == b"S" and _ENCODED_ID_NAME not in rest:
        return _shorten_id(rest[5 : 5 + int.from_bytes(rest[1:5])])
    return _identifier(decode_properties(properties).headers or {}, DEDUPLICATION_ID)


def format_deduplication_source(origin: str, deduplication_id: bytes) -> str:
    """The header that marks a delivery, so that a republished copy differs from the sender's repeat.

    `origin` identifies the delivered message. The suffix voids the header if the copy gets another id.
    """
    return f"{origin}-{xxh3_64_hexdigest(deduplication_id)}"


def _read_deduplication_source(headers: Table, deduplication_id: bytes) -> bytes:
    if not deduplication_id or DEDUPLICATION_SOURCE not in headers:
        return b""
    source = read_text(headers[DEDUPLICATION_SOURCE]) or ""
    origin = source.partition("-")[0]
    is_valid = source == format_deduplication_source(origin, deduplication_id)
    return _shorten_id(origin.encode()) if is_valid else b""


def extra_keys(headers: Table) -> tuple[str, ...]:
    keys = []
    for name in ("CC", "BCC"):
        kind, items = headers.get(name, Field("A", []))
        if kind != "A":
            raise BrokerError(Code.INVALID, f"the header {name} must be an array of routing keys")
        keys += [item.value for item in items if isinstance(item.value, str)]
    if len(keys) > limits.EXTRA_ROUTING_KEYS:
        raise BrokerError(Code.INVALID, f"CC and BCC hold more than {limits.EXTRA_ROUTING_KEYS} keys")
    for key in keys:
        check_name("routing key", key)
    return tuple(keys)
