"""One story for each promise that docs/queues.md makes about limits, time and consumers."""

import pytest

from leveret.model import commands as c
from leveret.model.errors import BrokerError, Code
from tests.machine.rig import Rig, holder, message, publish_command, table

REQUEUE = c.Outcome.REQUEUE


def test_message_expires_on_time_behind_one_that_does_not(rig):
    rig.declare("q")
    rig.send(message("q", b"stays"), message("q", b"goes", expiration="100"))
    rig.wait(99)
    assert rig.bodies("q") == [b"stays", b"goes"]
    rig.wait(1)
    assert rig.bodies("q") == [b"stays"]
    assert rig.counted("q") == {"published": 2, "discarded": 1}


def test_ttl_of_zero_reaches_only_a_consumer_that_is_waiting(rig):
    rig.declare("q", message_ttl=0)
    rig.consume("q", prefetch=1)
    rig.publish("q", b"one", b"two")
    rig.settle(1)
    assert rig.received() == [b"one"]


def test_unused_queue_expires_and_a_consumer_keeps_it(rig):
    rig.declare("idle", expires=1000)
    rig.declare("used", expires=1000)
    rig.consume("used")
    rig.wait(1000)
    assert list(rig.host.queues.by_name) == ["used"]


def test_new_expiry_policy_gives_an_idle_queue_its_whole_period(rig):
    rig.declare("q")
    rig.wait(5000)
    rig.do(c.SetPolicy(c.Policy("tidy", ".", table({"expires": 1000}))))
    rig.wait(999)
    assert "q" in rig.host.queues.by_name
    rig.wait(1)
    assert "q" not in rig.host.queues.by_name


def test_lower_of_argument_and_policy_is_the_limit(rig):
    rig.declare("q", max_length=3)
    rig.publish("q", b"1", b"2", b"3")
    rig.do(c.SetPolicy(c.Policy("roomy", "^q$", table({"max-length": 9}))))
    rig.publish("q", b"4")
    assert rig.bodies("q") == [b"2", b"3", b"4"]
    rig.do(c.SetPolicy(c.Policy("cap", ".", table({"max-length": 1}), operator=True)))
    assert rig.bodies("q") == [b"4"]


def test_reject_publish_is_exact_in_bytes_within_one_request(rig):
    rig.declare("q", max_length_bytes=5, overflow="reject-publish")
    assert rig.publish("q", b"abc", b"def", b"gh", b"i") == {1: Code.QUEUE_FULL, 3: Code.QUEUE_FULL}
    assert rig.bodies("q") == [b"abc", b"gh"]


def test_drop_head_goes_on_beside_a_parked_message(rig):
    rig.declare("q", max_length=3, delivery_limit=0)
    rig.publish("q", b"poison")
    rig.do(c.Pull(holder(1), "q"))
    rig.settle(1, outcome=REQUEUE)
    for body in (b"1", b"2", b"3", b"4"):
        assert rig.publish("q", body) == {}
    assert (rig.bodies("q", "parked"), rig.bodies("q")) == ([b"poison"], [b"2", b"3", b"4"])


def test_version_1_drop_head_with_a_broken_route_refuses_until_the_parked_head_is_dealt_with():
    rig = Rig(version=1)
    rig.declare("q", max_length=2, dead_letter_exchange="missing")
    assert rig.publish("q", b"1", b"2", b"3") == {}
    assert rig.publish("q", b"4") == {0: Code.QUEUE_FULL}
    assert (rig.bodies("q", "parked"), rig.bodies("q")) == ([b"1"], [b"2", b"3"])
    rig.do(c.Move("q", "delete", [0]))
    assert rig.publish("q", b"4") == {}


def test_highest_priority_goes_first_and_a_quorum_queue_gives_four_to_those_with_none(rig):
    rig.declare("q", queue_type="quorum")
    rig.send(message("q", b"low", priority=3), message("q", b"none"), message("q", b"high", priority=200))
    rig.consume("q")
    assert rig.received() == [b"high", b"none", b"low"]


def test_consumers_take_turns_and_a_lower_priority_gets_only_the_rest(rig):
    rig.declare("q")
    rig.consume("q", 3, priority=-1)
    rig.consume("q", 1, prefetch=2)
    rig.consume("q", 2, prefetch=2)
    rig.publish("q", b"1", b"2", b"3", b"4", b"5")
    assert [rig.received(session) for session in (1, 2, 3)] == [[b"1", b"3"], [b"2", b"4"], [b"5"]]


def test_single_active_consumer_is_replaced_when_it_leaves(rig):
    rig.declare("q", single_active_consumer=True)
    rig.consume("q", 1, prefetch=1)
    rig.consume("q", 2)
    rig.publish("q", b"1", b"2")
    assert (rig.received(1), rig.received(2)) == ([b"1"], [])
    rig.do(c.CloseSession(1))
    assert rig.received(2) == [b"1", b"2"]


def test_consumer_that_overruns_its_extended_deadline_is_cancelled(rig):
    rig.declare("q", consumer_timeout=100)
    rig.consume("q")
    rig.publish("q", b"slow")
    assert rig.do(c.Extend(1, [(1, 1)], 500)) == 0
    rig.wait(499)
    assert rig.cancelled() == []
    rig.wait(1)
    assert (rig.cancelled(), rig.bodies("q")) == ([1], [b"slow"])
    assert rig.settle(1) == 1, "the late ack is stale"


def test_retries_wait_longer_each_time_and_then_the_message_is_parked(rig):
    rig.declare("q", delayed_retry_min=100, delayed_retry_max=250, delivery_limit=3)
    rig.consume("q")
    rig.publish("q", b"poison")
    for tag, wait in enumerate([100, 200, 250], 1):
        assert rig.received() == [b"poison"]
        rig.settle(tag, outcome=REQUEUE)
        rig.wait(wait - 1)
        assert rig.received() == []
        rig.wait(1)
    rig.settle(4, outcome=REQUEUE)
    assert rig.bodies("q", "parked") == [b"poison"]


def test_failure_of_a_node_does_not_count_against_a_message(rig):
    rig.declare("q", delivery_limit=0)
    rig.consume("q")
    rig.publish("q", b"innocent")
    rig.end_lease(rig.lease)
    (found,) = rig.found("q")
    assert (found.state, found.span.marks.redelivered, found.span.marks.failures) == ("ready", True, 0)


def test_delayed_messages_arrive_in_the_order_of_their_times_and_can_be_cancelled(rig):
    rig.declare("q")
    rig.consume("q")
    rig.send(*(message("q", b"%d" % delay, headers={"x-delay": delay}) for delay in (300, 100, 200)))
    rig.do(c.Move("q", "delete", [one.id for one in rig.found("q") if one.due == rig.now + 200]))
    rig.now += 1000
    rig.catch_up()
    assert rig.received() == [b"100", b"300"]


def test_duplicate_is_dropped_within_the_window_across_a_restart_and_at_a_full_queue(rig):
    rig.declare("q", deduplication_window=1000, max_length=1, overflow="reject-publish")
    same = {"x-deduplication-id": "order 7"}
    rig.publish("q", b"first", headers=same)
    rig.checkpoint()
    rig.restart()
    rig.wait(999)
    assert rig.publish("q", b"second", headers=same) == {}
    rig.consume("q")
    rig.wait(1)
    rig.publish("q", b"third", headers=same)
    assert rig.received() == [b"first", b"third"]


def test_one_message_of_a_key_is_in_flight_and_blocks_no_other_key(rig):
    rig.declare("q", delayed_retry_min=100)
    rig.consume("q")
    rig.send(*(message("q", body, headers={"x-order-key": body[:1]}) for body in (b"a1", b"a2", b"b1")))
    assert rig.received() == [b"a1", b"b1"]
    rig.settle(1, outcome=REQUEUE)
    rig.wait(100)
    assert rig.received() == [b"a1"]
    rig.settle(3)
    assert rig.received() == [b"a2"]


def test_paused_queue_takes_messages_and_delivers_none(rig):
    rig.declare("q")
    rig.consume("q")
    rig.do(c.UpdateQueue("q", paused=True))
    rig.publish("q", b"one")
    rig.wait(250)
    assert (rig.received(), rig.info("q").oldest_age) == ([], 250)
    rig.do(c.UpdateQueue("q", paused=False))
    assert rig.received() == [b"one"]


def test_updated_queue_accepts_its_first_and_its_new_declaration(rig):
    rig.declare("q", max_length=1)
    rig.do(c.UpdateQueue("q", table({"x-max-length": 2})))
    assert not rig.declare("q", max_length=1).created
    assert not rig.declare("q", max_length=2).created
    with pytest.raises(BrokerError, match="inequivalent arg 'x-max-length'"):
        rig.declare("q", max_length=3)


def test_transaction_with_a_stale_ack_publishes_nothing(rig):
    rig.declare("q")
    out = message("q", b"result")
    publish = publish_command([out])
    assert rig.do(c.Transact(publish, [c.Settle(1, c.Outcome.ACK, [(1, 1)])], False), [out]) == {
        -1: Code.STALE
    }
    assert rig.bodies("q") == []


def test_repeated_request_gets_its_first_outcome_until_the_publisher_is_forgotten(rig):
    first, second = c.Sequence("p", 1), c.Sequence("p", 2)
    assert rig.send(message("q", b"lost"), sequence=first) == {0: Code.UNROUTABLE}
    rig.declare("q")
    assert rig.send(message("q", b"lost"), sequence=first) == {0: Code.UNROUTABLE}
    rig.wait(3_600_000)
    with pytest.raises(BrokerError, match="out of sequence"):
        rig.send(message("q", b"late"), sequence=second)
    assert rig.bodies("q") == []
