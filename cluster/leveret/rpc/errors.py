"""A BrokerError as a gRPC status, and as an Error inside a response."""

from collections.abc import Callable
from typing import TypeVar

from google.protobuf.message import DecodeError

from leveret.calls.status import Status, StatusError, binary
from leveret.model.errors import BrokerError, Code
from leveret.model.limits import MiB
from leveret.v1 import error_pb2, metadata
from leveret.v1.messaging_pb2 import PublishResponse

T = TypeVar("T")

_STATUSES = {
    Code.INVALID: Status.INVALID_ARGUMENT,
    Code.NOT_FOUND: Status.NOT_FOUND,
    Code.FORBIDDEN: Status.PERMISSION_DENIED,
    Code.LOCKED: Status.FAILED_PRECONDITION,
    Code.CONFLICT: Status.FAILED_PRECONDITION,
    Code.UNROUTABLE: Status.FAILED_PRECONDITION,
    Code.QUEUE_FULL: Status.RESOURCE_EXHAUSTED,
    Code.LIMIT: Status.RESOURCE_EXHAUSTED,
    Code.STALE: Status.ABORTED,
    Code.OUT_OF_SEQUENCE: Status.ABORTED,
    Code.UNAVAILABLE: Status.UNAVAILABLE,
    Code.LOGIN_REFUSED: Status.UNAUTHENTICATED,
    Code.BLOCKED: Status.RESOURCE_EXHAUSTED,
}

# By default a client may drop a call whose trailers, status message included, are over 8 KiB.
_DETAILS_BYTES = 1000  # Percent-encoding may triple them.
_LISTED_FAILURES = 20
_LISTED_REASON_BYTES = 120


class PublishFailedError(BrokerError):
    """The first failure of a response, as the status of its call."""

    def __init__(self, response: PublishResponse, count: int) -> None:
        failures = response.failures
        first = failures[0].error if failures else response.error
        which = (
            f"{len(failures)} of {count} messages failed, first number {failures[0].index}: "
            if failures
            else ""
        )
        super().__init__(Code(first.code), (which if count > 1 else "") + first.reason)
        self.response = PublishResponse(sequence=response.sequence, failures=failures[:_LISTED_FAILURES])
        for failure in self.response.failures:
            failure.error.reason = _cut(failure.error.reason, _LISTED_REASON_BYTES)


def as_message(error: BrokerError) -> error_pb2.Error:
    return error_pb2.Error(
        code=error_pb2.ErrorCode.ValueType(error.code), reason=_cut(error.text, _DETAILS_BYTES)
    )


def as_status(error: BrokerError, untouched: bool = False) -> StatusError:
    """`untouched` tells the client that nothing of the call was carried out."""
    trailers = {metadata.ERROR: f"ERROR_CODE_{error.code.name}"}
    if untouched:
        trailers[metadata.UNTOUCHED] = "1"
    if isinstance(error, PublishFailedError):
        trailers[metadata.RESPONSE] = binary(error.response.SerializeToString())
    return StatusError(_STATUSES[error.code], _cut(error.text, _DETAILS_BYTES), trailers)


def parse(from_bytes: Callable[[bytes], T], data: bytes) -> T:
    try:
        return from_bytes(data)
    except DecodeError as error:
        raise BrokerError(Code.INVALID, f"the request is not valid protobuf: {error}") from None


def parse_small(from_bytes: Callable[[bytes], T], data: bytes) -> T:
    """For any request that carries no messages."""
    if len(data) > MiB:
        raise BrokerError(Code.INVALID, f"the request has {len(data)} bytes, and the limit is {MiB}")
    return parse(from_bytes, data)


def _cut(text: str, size: int) -> str:
    return text.encode(errors="replace")[:size].decode(errors="ignore")
