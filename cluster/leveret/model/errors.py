"""The one error that the broker raises. Each front end maps its code to the protocol's own."""

from enum import IntEnum


class Code(IntEnum):
    INVALID = 1  # Wrong whatever the broker's state: a bad name, argument, size or property.
    NOT_FOUND = 2
    FORBIDDEN = 3  # No permission, a reserved name, or a queue that has an exclusive consumer.
    LOCKED = 4  # The queue is exclusive to another connection.
    CONFLICT = 5  # Right in itself, but not in this state: declared differently, not empty, in use.
    UNROUTABLE = 6
    QUEUE_FULL = 7
    LIMIT = 8  # A stated limit on how many there may be.
    STALE = 9  # The delivery is no longer held, so someone else may have its message.
    OUT_OF_SEQUENCE = 10
    UNAVAILABLE = 11  # No majority, or this node is stopping. What was in flight may or may not happen.
    LOGIN_REFUSED = 12
    BLOCKED = 13  # An alarm stops publishing.


class BrokerError(Exception):
    def __init__(self, code: Code, text: str) -> None:
        super().__init__(code, text)
        self.code = code
        self.text = text

    def __str__(self) -> str:
        return self.text
