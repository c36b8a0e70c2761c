"""What may be a name, and the names that mean something."""

import hashlib
import secrets

from leveret.model import limits
from leveret.model.errors import BrokerError, Code

RESERVED_PREFIX = "amq."
REPLY_TO = "amq.rabbitmq.reply-to"
_PENDING_ROUTE_PREFIX = "amq.delayed."

BUILT_IN_EXCHANGES = {
    "": "direct",
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.topic": "topic",
    "amq.headers": "headers",
    "amq.match": "headers",
    "amq.rabbitmq.trace": "topic",
}


def is_reply_queue(name: str) -> bool:
    """Whether `name` is a direct reply-to address, whose queue is an implementation detail."""
    return name.startswith(REPLY_TO + ".")


def get_pending_route_queue_name(exchange: str) -> str:
    """The queue in which delayed messages wait for a binding of `exchange`."""
    name = _PENDING_ROUTE_PREFIX + exchange
    if len(name.encode()) > limits.NAME_BYTES:
        return _PENDING_ROUTE_PREFIX + hashlib.sha256(exchange.encode()).hexdigest()
    return name


def is_pending_route_queue(name: str) -> bool:
    return name.startswith(_PENDING_ROUTE_PREFIX)


def is_internal_queue(name: str) -> bool:
    """The broker declares these itself. They are outside policies, `max-queues` and definitions."""
    return is_reply_queue(name) or is_pending_route_queue(name)


def check_name(what: str, name: str) -> None:
    try:
        size = len(name.encode())
    except UnicodeEncodeError:
        raise BrokerError(Code.INVALID, f"the {what} {name[:80]!r} is not valid UTF-8") from None
    if size > limits.NAME_BYTES:
        raise BrokerError(Code.INVALID, f"the {what} has {size} bytes, and the limit is {limits.NAME_BYTES}")


def check_named(what: str, *names: str) -> None:
    """For names that may not be empty."""
    for name in names:
        check_name(what, name)
        if not name:
            raise BrokerError(Code.INVALID, f"the {what} is empty")


def fresh_name(prefix: str) -> str:
    return prefix + secrets.token_urlsafe(16)
