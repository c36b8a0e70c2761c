"""How a call ends, and how that and other metadata are written in HTTP/2 headers."""

from base64 import b64encode
from collections.abc import Iterable
from enum import IntEnum
from urllib.parse import quote, unquote

Metadata = dict[str, str]
Headers = list[tuple[bytes, bytes]]

CONTENT_TYPE = (b"content-type", b"application/grpc")

_UNESCAPED = "".join(map(chr, range(32, 127))).replace("%", "")


class Status(IntEnum):
    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


_BY_DIGITS = {str(status.value): status for status in Status}


class StatusError(Exception):
    def __init__(self, status: Status, details: str, trailers: Metadata | None = None) -> None:
        super().__init__(details)
        self.status = status
        self.details = details
        self.trailers = trailers or {}


def binary(value: bytes) -> str:
    """The value of metadata whose name ends in "-bin"."""
    return b64encode(value).decode().rstrip("=")


def read_metadata(headers: Iterable[tuple[bytes, bytes]]) -> Metadata:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in headers}


def write_metadata(metadata: Metadata) -> Headers:
    return [(name.encode(), value.encode()) for name, value in metadata.items()]


def write_status(status: Status, details: str, trailers: Metadata) -> Headers:
    message = quote(details.strip(), _UNESCAPED, errors="replace")
    return write_metadata({"grpc-status": str(status.value), "grpc-message": message, **trailers})


def read_status(trailers: Metadata) -> StatusError | None:
    if "grpc-status" not in trailers:
        return StatusError(Status.UNKNOWN, "the answer has no gRPC status")
    status = _BY_DIGITS.get(trailers["grpc-status"], Status.UNKNOWN)
    return StatusError(status, unquote(trailers.get("grpc-message", "")), trailers) if status else None
