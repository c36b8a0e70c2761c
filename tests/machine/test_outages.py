"""A gap in the log is an outage. Timers that wait for a client stop during it, and the others run."""

import pytest

from leveret.model import commands as c
from leveret.model import limits
from tests.machine.rig import Rig, holder, message

DAY_MS = 86_400_000


def simulate_outage(rig, duration_ms):
    rig.catch_up()
    rig.now += duration_ms
    rig.catch_up()


def test_queue_expiry_starts_again_after_an_outage(rig):
    rig.declare("q", expires=6000)
    rig.publish("q", b"kept")
    rig.wait(5000)
    simulate_outage(rig, 7000)
    rig.wait(5999)
    assert rig.bodies("q") == [b"kept"]
    rig.wait(1)
    assert "q" not in rig.host.queues.by_name


def test_queue_expires_on_time_without_an_outage(rig):
    rig.declare("q", expires=DAY_MS)
    rig.wait(DAY_MS - 1)
    assert "q" in rig.host.queues.by_name
    rig.wait(1)
    assert "q" not in rig.host.queues.by_name
    assert len(rig.log) < 150


def test_queue_does_not_expire_while_it_has_delayed_messages(rig):
    rig.declare("q", expires=1000)
    rig.publish("q", b"later", headers={"x-delay": 60_000})
    rig.wait(60_999)
    assert rig.bodies("q") == [b"later"]
    rig.wait(1)
    assert "q" not in rig.host.queues.by_name


def test_outage_does_not_count_as_a_consumer_timeout(rig):
    rig.declare("q", delivery_limit=0)
    rig.publish("q", b"slow")
    rig.do(c.Pull(holder(1), "q", timeout=8000))
    simulate_outage(rig, DAY_MS)
    rig.wait(6000)
    assert rig.bodies("q", "held") == [b"slow"]
    rig.wait(2000)
    assert rig.bodies("q", "parked") == [b"slow"]


def test_retry_after_an_outage_is_still_recognised(rig):
    rig.declare("q")
    by_id, by_sequence = message("q", b"id", headers={"x-deduplication-id": "a"}), message("q", b"sequence")
    for _ in range(2):
        rig.send(by_id)
        rig.send(by_sequence, sequence=c.Sequence("publisher", 1))
        simulate_outage(rig, 2 * limits.PUBLISHER_MEMORY_MS)
    assert rig.bodies("q") == [b"id", b"sequence"]


def test_ttl_delay_and_retention_run_during_an_outage(rig):
    rig.declare("q", max_age="1h")
    rig.publish("q", b"stale", expiration="60000")
    rig.publish("q", b"due", headers={"x-delay": 60_000})
    simulate_outage(rig, DAY_MS)
    assert (rig.bodies("q"), rig.bodies("q", "retained")) == ([b"due"], [b"due"])


@pytest.mark.parametrize(
    ("durable", "bodies", "is_kept"), [(True, [b"x"], True), (True, [], False), (False, [b"x"], False)]
)
def test_durable_auto_delete_queue_keeps_its_messages_when_a_node_fails(rig, durable, bodies, is_kept):
    rig.do(c.DeclareQueue(1, "q", durable=durable, auto_delete=True))
    rig.consume("q")
    rig.publish("q", *bodies)
    rig.end_lease(rig.lease)
    assert ("q" in rig.host.queues.by_name) == is_kept


def test_version_1_log_replays_with_timers_that_run_during_an_outage():
    rig = Rig(version=1)
    rig.declare("q", expires=6000)
    simulate_outage(rig, 7000)
    assert "q" not in rig.host.queues.by_name


def test_ttl_of_a_delayed_message_starts_when_it_is_released(rig):
    rig.declare("q", message_ttl=5000)
    rig.publish("q", b"late", headers={"x-delay": 60_000})
    simulate_outage(rig, 70_000)
    rig.wait(4999)
    assert rig.bodies("q") == [b"late"]
    rig.wait(1)
    assert rig.bodies("q") == []


def test_redrive_of_the_last_delayed_message_does_not_expire_its_queue(rig):
    rig.declare("q", expires=60_000)
    rig.publish("q", b"scheduled", headers={"x-delay": DAY_MS})
    rig.wait(120_000)
    rig.do(c.Move("q", "redrive", [0]))
    assert rig.bodies("q") == [b"scheduled"]


@pytest.mark.parametrize(
    ("outcome", "delay_ms", "is_kept"),
    [(c.Outcome.RELEASE, 0, True), (c.Outcome.REQUEUE, 0, False), (c.Outcome.REQUEUE, 1000, True)],
    ids=["node stops", "consumer leaves", "message is scheduled"],
)
def test_durable_auto_delete_queue_when_its_last_session_closes(rig, outcome, delay_ms, is_kept):
    rig.do(c.DeclareQueue(1, "q", auto_delete=True))
    rig.consume("q")
    rig.publish("q", b"x", headers={"x-delay": delay_ms})
    rig.do(c.CloseSession(1, outcome))
    assert ("q" in rig.host.queues.by_name) == is_kept
