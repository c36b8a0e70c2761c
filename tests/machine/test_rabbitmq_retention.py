"""A queue keeps the messages that RabbitMQ would keep."""

import pytest

from leveret.model import commands as c
from leveret.model.errors import BrokerError, Code
from tests.machine.rig import arguments, table

OVERFLOWS = ["drop-head", "reject-publish"]


def park_message(rig, body):
    rig.publish("q", body)
    rig.consume("q")
    rig.do(c.CloseSession(1))


@pytest.mark.parametrize("overflow", OVERFLOWS)
def test_parked_messages_take_no_room(rig, overflow):
    rig.declare("q", max_length=2, delivery_limit=0, overflow=overflow)
    park_message(rig, b"poison")
    assert rig.publish("q", b"1", b"2") == {}
    assert (rig.bodies("q"), rig.bodies("q", "parked")) == ([b"1", b"2"], [b"poison"])


def test_queue_accepts_publishes_after_parking_a_head(rig):
    rig.declare("q", max_length=1, dead_letter_exchange="missing")
    assert [rig.publish("q", body) for body in (b"1", b"2", b"3")] == [{}, {}, {}]
    assert (rig.bodies("q"), rig.bodies("q", "parked")) == ([b"3"], [b"1", b"2"])


@pytest.mark.parametrize("overflow", OVERFLOWS)
def test_delayed_messages_take_no_room(rig, overflow):
    rig.declare("q", max_length=1, overflow=overflow)
    delay = {"x-delay": 1000}
    assert rig.publish("q", b"early", headers=delay) == {}
    assert rig.publish("q", b"live") == {}
    assert rig.publish("q", b"late", headers=delay) == {}
    assert (rig.bodies("q"), rig.bodies("q", "delayed")) == ([b"live"], [b"early", b"late"])


def test_redrive_does_not_displace_ready_messages(rig):
    rig.declare("q", max_length=1, delivery_limit=0)
    park_message(rig, b"poison")
    rig.publish("q", b"live")
    with pytest.raises(BrokerError, match="would exceed the length limit"):
        rig.do(c.Move("q", "redrive", [0]))
    assert (rig.bodies("q"), rig.bodies("q", "parked")) == ([b"live"], [b"poison"])


@pytest.mark.parametrize("priorities", [[1, 4, 1, 4, 2, 3], [None, None, None, 9, 9, 9]])
def test_full_quorum_queue_drops_its_oldest_message(rig, priorities):
    rig.declare("q", queue_type="quorum", max_length=3)
    for index, priority in enumerate(priorities):
        rig.publish("q", b"%d" % index, priority=priority)
    assert rig.bodies("q") == [b"3", b"4", b"5"]


@pytest.mark.parametrize("condition", ["if_empty", "if_unused"])
def test_conditional_delete_keeps_a_quorum_queue_with_an_unacked_message(rig, condition):
    rig.declare("q", queue_type="quorum")
    rig.publish("q", b"unacked")
    rig.consume("q")
    rig.do(c.Cancel(1, "q"))
    with pytest.raises(BrokerError) as refusal:
        rig.do(c.DeleteQueue(1, "q", **{condition: True}))
    assert refusal.value.code == Code.CONFLICT
    rig.settle(1)
    assert rig.do(c.DeleteQueue(1, "q", **{condition: True})) == 0


def publish_kilobytes(rig, count):
    for _ in range(count):
        rig.publish("s", bytes(1000))


@pytest.mark.parametrize("limit", [{"max_length_bytes": 2000}, {"max_age": "1s"}])
def test_stream_keeps_its_newest_segment(rig, limit):
    rig.declare("s", queue_type="stream", **limit)
    publish_kilobytes(rig, 20)
    rig.wait(2000)
    assert rig.info("s").retained == 20


def test_stream_keeps_one_segment_beyond_its_size_limit(rig):
    rig.declare("s", queue_type="stream", max_length_bytes=5000, stream_max_segment_size_bytes=3000)
    publish_kilobytes(rig, 20)
    assert [found.id for found in rig.found("s")] == list(range(12, 20))


def test_stream_keeps_one_segment_beyond_its_age_limit(rig):
    rig.declare("s", queue_type="stream", max_age="10s", stream_max_segment_size_bytes=3000)
    publish_kilobytes(rig, 10)
    rig.wait(6000)
    publish_kilobytes(rig, 10)
    rig.wait(6000)
    assert [found.id for found in rig.found("s")] == list(range(7, 20))
    rig.checkpoint()
    rig.restart()
    rig.wait(6000)
    assert [found.id for found in rig.found("s")] == [17, 18, 19]


def test_raised_age_limit_protects_a_stream_s_expired_messages(rig):
    rig.declare("s", queue_type="stream", max_age="1s", stream_max_segment_size_bytes=3000)
    publish_kilobytes(rig, 3)
    rig.wait(2000)
    rig.do(c.UpdateQueue("s", table(arguments(max_age="1h", stream_max_segment_size_bytes=1))))
    assert rig.info("s").retained == 3


def test_reader_is_cancelled_when_its_queue_stops_retaining(rig):
    rig.declare("q", max_age="1h")
    rig.consume("q", stream_offset="first")
    rig.consume("q", session=2)
    rig.do(c.UpdateQueue("q", table({"x-max-age": None})))
    assert (rig.cancelled(), rig.info("q").consumers) == ([1], 1)
