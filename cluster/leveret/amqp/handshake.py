"""What the broker offers a new connection, and how it reads the answers."""

from importlib.metadata import version
from typing import Any

from leveret.model.errors import BrokerError
from leveret.model.fields import decode_table, encode_table, plain_table, typed_table
from leveret.wire.amqp import methods
from leveret.wire.amqp.frames import MIN_FRAME_MAX, AmqpError, Reply

SECONDS = 10.0  # From the first byte to connection.open.
CHANNEL_MAX = 2047
FRAME_MAX = 128 * 1024
HEARTBEAT = 60

_CAPABILITIES = (
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
)
_PROPERTIES = {
    # Clients choose their behaviour by these two. Only for a RabbitMQ from 3.3 to 3.13 does every Kombu
    # ask for a shared prefetch, without which a few tasks with an ETA stall a Celery worker.
    "product": "RabbitMQ",
    "version": "3.13.0",
    "platform": f"Leveret {version('leveret')}",
    "information": "This is Leveret. The product and version name the dialect that it speaks.",
    "cluster_name": "leveret",
    "capabilities": dict.fromkeys(_CAPABILITIES, True),
}

START, START_CERTIFIED = (
    methods.encode(
        0,
        "connection.start",
        minor=9,
        properties=encode_table(typed_table(_PROPERTIES)),
        mechanisms=mechanisms,
        locales=b"en_US",
    )
    for mechanisms in (b"PLAIN AMQPLAIN", b"PLAIN AMQPLAIN EXTERNAL")
)
TUNE = methods.encode(0, "connection.tune", channel_max=CHANNEL_MAX, frame_max=FRAME_MAX, heartbeat=HEARTBEAT)


def credentials(mechanism: str, response: bytes) -> tuple[str, str]:
    """The user and password in a `connection.start-ok`."""
    parts: list[Any] = []
    try:
        if mechanism == "PLAIN":
            parts = response.decode().split("\0", 2)[1:]
        elif mechanism == "AMQPLAIN":
            table = plain_table(decode_table(response))
            parts = [table.get("LOGIN"), table.get("PASSWORD")]
        else:
            raise AmqpError(Reply.COMMAND_INVALID, f"unknown mechanism {mechanism!r}: use PLAIN or AMQPLAIN")
    except (UnicodeDecodeError, BrokerError):
        pass
    match parts:
        case [str(user), str(password)]:
            return user, password
    raise AmqpError(Reply.SYNTAX_ERROR, f"the {mechanism} response holds no user and password in UTF-8")


def capabilities(properties: dict[str, Any]) -> frozenset[str]:
    claimed = properties.get("capabilities")
    if not isinstance(claimed, dict):
        return frozenset()
    return frozenset(name for name in _CAPABILITIES if claimed.get(name) is True)


def agreed(name: str, asked: int, lowest: int, highest: int) -> int:
    """A limit from `connection.tune-ok`, where 0 leaves the choice to the broker."""
    if asked and not lowest <= asked <= highest:
        raise AmqpError(Reply.NOT_ALLOWED, f"{name} is {asked}, and must be from {lowest} to {highest}")
    return asked or highest


def tuning(channel_max: int, frame_max: int) -> tuple[int, int]:
    return (
        agreed("channel_max", channel_max, 1, CHANNEL_MAX),
        agreed("frame_max", frame_max, MIN_FRAME_MAX, FRAME_MAX),
    )
