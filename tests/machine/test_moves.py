"""Redrive, delete, release, rewind and replay."""

import pytest

from leveret.model import commands as c
from leveret.model.arguments import Position
from leveret.model.errors import BrokerError, Code
from tests.machine.rig import message


def test_redrive_returns_a_dead_letter_as_it_was_published(rig):
    rig.declare("dead")
    rig.declare("q", dead_letter_exchange="", dead_letter_routing_key="dead")
    rig.consume("q")
    rig.publish("q", b"job")
    (first,) = rig.messages_for()
    rig.settle(1, outcome=c.Outcome.REJECT)
    assert rig.do(c.Move("dead", "redrive", [0])).count == 1
    assert (rig.messages_for(), rig.found("dead")) == ([first], [])


@pytest.mark.parametrize(("ids", "code"), [([0, 9], Code.NOT_FOUND), ([0, 1], Code.QUEUE_FULL)])
def test_redrive_moves_all_of_the_chosen_or_none(rig, ids, code):
    rig.declare("q")
    rig.declare("small", max_length=1, overflow="reject-publish")
    rig.publish("q", b"1", b"2")
    with pytest.raises(BrokerError) as refusal:
        rig.do(c.Move("q", "redrive", ids, target="small"))
    assert (refusal.value.code, rig.bodies("q"), rig.bodies("small")) == (code, [b"1", b"2"], [])


def test_released_message_goes_to_the_next_consumer_uncounted(rig):
    rig.declare("q", delivery_limit=0)
    rig.consume("q", 1)
    rig.consume("q", 2)
    rig.publish("q", b"stuck")
    (held,) = rig.found("q")
    assert held.holder == "guest at client 1"
    rig.do(c.Release("q", [held.id]))
    assert (rig.received(2), rig.settle(1)) == ([b"stuck"], 1)


def test_rewind_restores_acked_messages_and_doubles_none(rig):
    rig.declare("q", max_age="1h")
    rig.consume("q", prefetch=2)
    rig.publish("q", b"1", b"2", b"3", b"4")
    rig.settle(1)
    assert rig.do(c.Rewind("q", Position("offset"), 4)).count == 1
    assert (rig.bodies("q"), rig.bodies("q", "held")) == ([b"1", b"4"], [b"2", b"3"])


def test_stream_is_read_from_an_offset_an_age_or_its_end(rig):
    rig.declare("s", queue_type="stream")
    rig.publish("s", b"0", b"1")
    rig.wait(5000)
    rig.publish("s", b"2")
    for session, offset in enumerate(["first", 1, "2s", "next"], 1):
        rig.consume("s", session, stream_offset=offset)
    rig.publish("s", b"3")
    assert [b"".join(rig.received(session)) for session in (1, 2, 3, 4)] == [b"0123", b"123", b"23", b"3"]


def test_replay_is_in_the_order_of_publishing_whatever_the_priorities(rig):
    rig.declare("q", max_age="1h", max_priority=9)
    rig.send(*(message("q", b"%d" % priority, priority=priority) for priority in (5, 1, 9, 1)))
    rig.consume("q", stream_offset="first")
    assert rig.received() == [b"5", b"1", b"9", b"1"]


def test_retention_ends_by_size_and_by_age(rig):
    rig.declare("s", queue_type="stream", max_age="1s", retention_bytes=4)
    rig.publish("s", b"ab", b"cd", b"ef")
    assert rig.bodies("s", "retained") == [b"cd", b"ef"]
    rig.wait(1000)
    assert rig.bodies("s", "retained") == []


@pytest.mark.parametrize(("kind", "cause"), [("stream", "is a stream"), ("classic", "retains nothing")])
def test_a_refused_rewind_names_its_one_cause(rig, kind, cause):
    rig.declare("q", queue_type=kind)
    with pytest.raises(BrokerError, match=cause):
        rig.do(c.Rewind("q", Position("offset"), 0))
