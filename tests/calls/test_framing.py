import gzip
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.calls.framing import BURST_BYTES, BURST_MESSAGES, take_messages
from leveret.calls.status import Status, StatusError
from tests.calls.peer import framed


@settings(derandomize=True, deadline=None)
@given(st.lists(st.binary(max_size=40)), st.integers(1, 60))
def test_messages_come_out_whole_however_the_bytes_are_cut(messages, step):
    stream, unread, taken = b"".join(map(framed, messages)), bytearray(), []
    for start in range(0, len(stream), step):
        unread += stream[start : start + step]
        taken += take_messages(unread, 40, "identity")
    assert (taken, unread) == (messages, b"")


@pytest.mark.parametrize(("size", "most"), [(0, BURST_MESSAGES), (BURST_BYTES // 2, 2)])
def test_a_burst_is_bounded_by_its_inflated_size(size, most):
    unread = bytearray(framed(zlib.compress(bytes(size)), 1) * 300)
    assert take_messages(unread, 1 << 20, "deflate") == [bytes(size)] * most


@pytest.mark.parametrize(
    ("bad", "encoding", "status", "text"),
    [
        (b"\0\0\0\0\x65", "identity", Status.RESOURCE_EXHAUSTED, "101 vs. 100"),
        (framed(gzip.compress(bytes(10_000)), 1), "gzip", Status.RESOURCE_EXHAUSTED, "larger than max"),
        (framed(gzip.compress(b"cut")[:-3], 1), "gzip", Status.INTERNAL, "whole gzip"),
        (framed(gzip.compress(b"a") * 2, 1), "gzip", Status.INTERNAL, "whole gzip"),
        (framed(b"plain", 1), "gzip", Status.INTERNAL, "not valid gzip"),
        (framed(b"plain", 1), "identity", Status.INTERNAL, "grpc-encoding"),
        (framed(b"plain", 1), "snappy", Status.UNIMPLEMENTED, "'snappy'"),
    ],
    ids=["long", "long once inflated", "cut", "two in one", "not gzip", "no encoding", "unknown encoding"],
)
def test_a_bad_message_fails_after_those_before_it(bad, encoding, status, text):
    unread = bytearray(framed(b"good") + bad)
    assert take_messages(unread, 100, encoding) == [b"good"]
    with pytest.raises(StatusError, match=text) as raised:
        take_messages(unread, 100, encoding)
    assert raised.value.status is status
