"""Times that are more precise than an AMQP timestamp, which has whole seconds."""

from datetime import UTC, datetime, timedelta
from fractions import Fraction
from math import ceil

DELIVER_AT = "x-deliver-at"
STREAM_OFFSET = "x-stream-offset"

_EPOCH = datetime.fromtimestamp(0, UTC)


def to_epoch_ms(time: datetime) -> Fraction:
    """Exact, so that the caller chooses how to round. A `time` without a zone is local time."""
    aware_time = time if time.tzinfo else time.astimezone()
    return Fraction((aware_time - _EPOCH) // timedelta(microseconds=1), 1000)


def parse_iso_time(text: str) -> datetime | None:
    """None unless `text` is an ISO 8601 time with a zone: the broker does not know the client's zone."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return None
    return time if time.tzinfo else None


def keep_subsecond_precision(name: str, value: object) -> object:
    """The value to send for the header or argument `name`, where a timestamp field would truncate it."""
    if isinstance(value, datetime):
        if name == DELIVER_AT:
            return ceil(to_epoch_ms(value))
        if name == STREAM_OFFSET and value.microsecond:  # An integer would be an offset.
            return value.astimezone(UTC).isoformat()
    return value
