"""gRPC's messages within a stream of bytes: a flag for compression, a length, and the message."""

import struct
import zlib

from leveret.calls.status import Status, StatusError

PREFIX = struct.Struct(">BI")
WINDOW_BITS = {"deflate": zlib.MAX_WBITS, "gzip": 16 + zlib.MAX_WBITS}

BURST_MESSAGES = 240
BURST_BYTES = 1 << 18


def take_messages(unread: bytearray, limit: int, encoding: str) -> list[bytes]:
    """Removes a burst of whole messages. A bad one raises only once those before it have been taken."""
    messages: list[bytes] = []
    start = size = 0
    try:
        while len(unread) - start >= PREFIX.size and len(messages) < BURST_MESSAGES and size < BURST_BYTES:
            compressed, length = PREFIX.unpack_from(unread, start)
            if length > limit:
                raise _too_large(str(length), limit)
            if (end := start + PREFIX.size + length) > len(unread):
                break
            message = bytes(memoryview(unread)[end - length : end])
            messages.append(_inflate(message, limit, encoding) if compressed else message)
            start, size = end, size + len(messages[-1])
    except StatusError:
        if not messages:
            raise
    del unread[:start]
    return messages


def _inflate(message: bytes, limit: int, encoding: str) -> bytes:
    if encoding not in WINDOW_BITS:
        text = f"a message is compressed, and grpc-encoding is {encoding[:40]!r}: use gzip or deflate"
        raise StatusError(Status.UNIMPLEMENTED if encoding != "identity" else Status.INTERNAL, text)
    inflater = zlib.decompressobj(WINDOW_BITS[encoding])
    try:
        message = inflater.decompress(message, limit + 1)
    except zlib.error as error:
        raise StatusError(Status.INTERNAL, f"a message is not valid {encoding}: {error}") from None
    if len(message) > limit:
        raise _too_large("inflated", limit)
    if not inflater.eof or inflater.unused_data:
        raise StatusError(Status.INTERNAL, f"a message is not one whole {encoding} stream")
    return message


def _too_large(size: str, limit: int) -> StatusError:
    # In the words of other gRPC servers, which clients look for.
    return StatusError(Status.RESOURCE_EXHAUSTED, f"received message larger than max ({size} vs. {limit})")
