import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.model.fields import plain_table
from leveret.model.properties import decode_properties
from leveret.wire.stomp import frames
from leveret.wire.stomp.reader import HEAD_BYTES, Acks, Fault, Frame, Reader, Sends
from tests.stomp.raw import frame, read_frame

LIMIT = 100
seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def reader_for(version="1.2"):
    reader = Reader(LIMIT)
    assert reader.feed(frame("CONNECT", accept_version=version))[0].command == "CONNECT"
    return reader


def read(data, size, version="1.2"):
    """What the bytes mean when they come `size` at a time: the acks, and all the rest."""
    reader, acks, rest = reader_for(version), [], []
    for event in [event for at in range(0, len(data), size) for event in reader.feed(data[at : at + size])]:
        if isinstance(event, Acks):
            acks += event.ids
        elif isinstance(event, Sends):
            for envelope, body, receipt in zip(event.envelopes, event.bodies, event.receipts, strict=True):
                headers = plain_table(decode_properties(envelope.properties).headers or {})
                rest.append((envelope.destination.key, headers, body, receipt, event.transaction))
        elif isinstance(event, Fault):
            answer = read_frame(io.BytesIO(frames.error(event.error, event.receipt, version)))
            assert answer.command == "ERROR" and answer["message"] and 0 not in answer.head
            rest.append("fault")
        else:
            rest.append(event)
    return acks, rest


texts = st.text("ab:\\\r\n é🐇", max_size=6)
sends = st.tuples(
    st.sampled_from("pq"),
    st.dictionaries(texts.filter(bool), texts, max_size=3),
    st.binary(max_size=LIMIT),
    st.none() | texts,
    st.sampled_from([None, "t"]),
)


@seeded
@given(st.lists(sends, max_size=6), st.integers(1, 300), st.sampled_from([b"", b"\n", b"\r\n\n"]))
def test_sends_are_read_as_written_however_they_are_cut(sent, size, between):
    data = between.join(
        frame("SEND", headers, body, destination=f"/queue/{key}", receipt=receipt, transaction=transaction)
        for key, headers, body, receipt, transaction in sent
    )
    got = read(data, size)[1]
    assert [one[:3] + one[4:] for one in got] == [one[:3] + one[4:] for one in sent]
    answers = [
        read_frame(io.BytesIO(answer)) for answer in frames.split(frames.receipts(one[3] for one in got))
    ]
    assert [answer["receipt-id"] for answer in answers] == [one[3] for one in sent if one[3] is not None]


CONVERSATION = b"".join(
    [
        frame("SEND", body=b"a\0b", destination="/queue/a", receipt="1", priority=3, x_max_length=1),
        b"SEND\r\ndestination:/exchange/e/k\r\nCC:[]\r\n\r\ntext\0\n",
        frame("ACK", id="1.1.1"),
        frame("ACK", id="1.1.2", message_id="1.1.2", receipt="a:b"),
        frame("BEGIN", transaction="t"),
        frame("SEND", destination="/topic/a%2Fb", transaction="t", reply_to="/temp-queue/r"),
    ]
)
PIECES = [b"\0", b"\n", b"\r", b"\n\n", b":", b"\\", b"\xff", b"%", b"/", b"-", b"9" * 30, b"x" * 300]
PIECES += [b"\ncontent-length:", b"\nreceipt:", b"\npriority:", b"\ntimestamp:", b"SEND\n", b"CONNECT\n", b""]
edits = st.tuples(
    st.integers(0, len(CONVERSATION)), st.integers(0, 3), st.sampled_from(PIECES) | st.binary(max_size=3)
)


@settings(seeded, max_examples=600)
@given(st.lists(edits, max_size=3), st.integers(1, 40), st.sampled_from(frames.VERSIONS))
def test_damaged_frames_raise_nothing_and_mean_the_same_however_they_are_cut(changes, size, version):
    data = bytearray(CONVERSATION)
    for at, removed, piece in changes:
        data[at : at + removed] = piece
    acks, rest = read(bytes(data), size, version)
    assert (acks, rest) == read(bytes(data), len(data), version)
    assert "fault" not in rest[:-1]


def test_one_read_gives_one_run_of_sends_and_then_one_of_acks():
    pairs = [frame("ACK", id=n) + frame("SEND", destination="/queue/a", receipt=n) for n in range(3)]
    sent, acks, last = reader_for().feed(b"".join(pairs) + frame("DISCONNECT"))
    assert sent.receipts == acks.ids == [b"0", b"1", b"2"]
    assert len(set(sent.envelopes)) == 1 and last == Frame("DISCONNECT", {}, None)


@pytest.mark.parametrize(
    ("version", "value"), [("1.0", "a\\cb\\\\:c "), ("1.1", " a:b\\:c "), ("1.2", " a:b\\:c ")]
)
def test_version_decides_escapes_and_padding(version, value):
    assert reader_for(version).feed(b"BEGIN\nh: a\\cb\\\\:c \n\n\0")[0].headers == {"h": value}


SEND = b"SEND\ndestination:/queue/a\n"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"GET / HTTP/1.1\r\n", "unknown command 'GET / HTTP/1.1'"),
        (b"CONNECT\n\n\0", "already open"),
        (b"DISCONNECT\nreceipt:77\n\0", "before the blank line"),
        (SEND + b"secret\n\n\0", "a header line is not name:value"),
        (SEND + b":v\n\n\0", "not name:value"),
        (SEND + b"a:\xff\n\n\0", "UTF-8"),
        (SEND + b"a:" + b"v" * HEAD_BYTES, f"{HEAD_BYTES} bytes at most"),
        (SEND + b"a:v\n" * 1000 + b"\n", "1000 headers at most"),
        (SEND + b"content-length:101\n\n", "larger than the limit, 100 bytes"),
        (SEND + b"\n" + b"x" * 101, "larger than the limit, 100 bytes"),
        (SEND + b"content-length:-1\n\n", "content-length must be a number"),
        (SEND + b"content-length:" + b"9" * 5000 + b"\n\n", "content-length must be a number"),
        (SEND + b"priority:256\n\n", "priority must be from 0 to 255"),
        (SEND + b"persistent:yes\n\n", "persistent must be true or false"),
        (SEND + b"CC:a\n\n", "JSON array"),
        (SEND + b"n" * 256 + b":v\n\n", "does not fit"),
        (b"SEND\ndestination:/queue/%FF\n\n", "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_fault_comes_at_once_names_its_cause_and_is_final(data, cause):
    reader = reader_for()
    sent, fault = reader.feed(SEND + b"\n" + b"x" * LIMIT + b"\0" + data)
    assert len(sent.bodies) == 1 and cause in fault.error.text
    assert reader.feed(SEND + b"\n\0") == []


def test_nothing_comes_before_connect():
    [fault] = Reader(LIMIT).feed(frame("ACK", id=1))
    assert "CONNECT first" in fault.error.text
