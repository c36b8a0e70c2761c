"""The envelope around everything that AMQP sends, and the reply codes."""

from enum import IntEnum
from struct import Struct

PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
END = b"\xce"
HEAD = Struct(">BHI")  # Kind, channel, payload size.
OVERHEAD = HEAD.size + len(END)
MIN_FRAME_MAX = 4096
BASIC_CLASS = 60


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return HEAD.pack(kind, channel, len(payload)) + payload + END


HEARTBEAT_FRAME = frame(HEARTBEAT, 0, b"")


class Reply(IntEnum):
    NO_ROUTE = 312
    CONNECTION_FORCED = 320
    ACCESS_REFUSED = 403
    NOT_FOUND = 404
    RESOURCE_LOCKED = 405
    PRECONDITION_FAILED = 406
    FRAME_ERROR = 501
    SYNTAX_ERROR = 502
    COMMAND_INVALID = 503
    CHANNEL_ERROR = 504
    UNEXPECTED_FRAME = 505
    RESOURCE_ERROR = 506
    NOT_ALLOWED = 530
    NOT_IMPLEMENTED = 540
    INTERNAL_ERROR = 541

    @property
    def closes_connection(self) -> bool:
        return not 400 <= self < 500


class AmqpError(Exception):
    """A reason to close a channel or a connection. `method` names what the client had sent."""

    def __init__(self, reply: Reply, text: str, method: str = "") -> None:
        super().__init__(f"{reply.name} - {text}")
        self.reply = reply
        self.method = method
