"""Which policy applies to each queue type, and which value wins."""

import pytest

from leveret.model import commands as c
from leveret.model.fields import plain_table
from tests.machine.rig import Rig, table

BODIES = [b"%04d" % index * 250 for index in range(20)]


def set_policy(rig, name, definition, priority=0, operator=False):
    rig.do(c.SetPolicy(c.Policy(name, ".", table(definition), "all", priority, operator)))


def test_stream_survives_a_policy_with_expires_and_takes_the_next_match():
    rig = Rig()
    set_policy(rig, "idle", {"expires": 1000}, priority=1)
    set_policy(rig, "retention", {"max-age": "1h"})
    rig.declare("s", queue_type="stream")
    rig.publish("s", *BODIES)
    rig.wait(5000)
    assert (rig.info("s").policy, rig.bodies("s", "retained")) == ("retention", BODIES)


def test_quorum_queue_skips_a_policy_with_queue_mode():
    rig = Rig()
    set_policy(rig, "lazy", {"queue-mode": "lazy", "max-length": 2})
    for queue_type in ("classic", "quorum"):
        rig.declare(queue_type, queue_type=queue_type)
        rig.publish(queue_type, *BODIES[:10])
    assert (rig.bodies("classic"), rig.bodies("quorum")) == (BODIES[8:10], BODIES[:10])


def test_policy_raises_a_streams_max_length_bytes():
    rig = Rig()
    set_policy(rig, "large", {"max-length-bytes": 10**9})
    rig.declare("s", queue_type="stream", max_length_bytes=2000)
    rig.publish("s", *BODIES)
    assert rig.bodies("s", "retained") == BODIES


def test_policy_overrides_a_quorum_queues_overflow():
    rig = Rig()
    set_policy(rig, "refuse", {"overflow": "reject-publish"})
    for queue_type in ("classic", "quorum"):
        rig.declare(queue_type, queue_type=queue_type, max_length=2, overflow="drop-head")
        for body in BODIES[:5]:
            rig.publish(queue_type, body)
    assert (rig.bodies("classic"), rig.bodies("quorum")) == (BODIES[3:5], BODIES[:2])
    assert rig.counted("quorum")["refused"] == 3


@pytest.mark.parametrize(
    ("definition", "operator", "expected_types"),
    [
        ({"ha-mode": "all", "max-length-bytes": 5}, False, ["classic"]),
        ({"delivery-limit": 5}, False, ["quorum"]),
        ({"delivery-limit": 5}, True, ["quorum"]),
        ({"max-age": "1h"}, False, ["stream"]),
        ({"message-ttl": 5}, True, ["classic", "quorum"]),
        ({"max-age": "1h", "message-ttl": 5}, False, []),
        ({"max-age": "1h"}, True, ["classic", "quorum", "stream"]),
        ({"max-age": "1h", "retention-bytes": 5}, False, ["classic", "quorum", "stream"]),
        ({"delivery-limit": 5, "delayed-retry-min": 5}, False, ["classic", "quorum"]),
        ({"deduplication-window": 5}, False, ["classic", "quorum", "stream"]),
    ],
)
def test_policy_applies_to_the_types_that_support_all_of_its_keys(definition, operator, expected_types):
    rig, queue_types = Rig(), ["classic", "quorum", "stream"]
    for queue_type in queue_types:
        rig.declare(queue_type, queue_type=queue_type)
    set_policy(rig, "p", definition, operator=operator)
    assert [name for name in queue_types if rig.info(name).policy_definition] == expected_types


@pytest.mark.parametrize(
    ("queue_type", "key", "argument", "value", "operator", "expected"),
    [
        ("classic", "overflow", "reject-publish", "drop-head", True, "reject-publish"),
        ("quorum", "overflow", "drop-head", "reject-publish", True, "reject-publish"),
        ("classic", "consumer-timeout", 9000, 5000, False, 5000),
        ("quorum", "delivery-limit", -1, 5, False, 5),
        ("quorum", "dead-letter-exchange", "a", "b", False, "a"),
        ("stream", "max-age", "1s", "9s", False, 9000),
        ("stream", "max-age", "1s", "9s", True, 1000),
        ("stream", "retention-bytes", 5, 9, True, 9),
    ],
)
def test_precedence_of_argument_and_policy(queue_type, key, argument, value, operator, expected):
    rig = Rig()
    set_policy(rig, "p", {key: value}, operator=operator)
    rig.declare("q", queue_type=queue_type, **{key: argument})
    assert getattr(rig.host.queues.find("q").settings, key.replace("-", "_")) == expected


def test_effective_definition_has_the_lower_of_two_limits():
    rig = Rig()
    set_policy(rig, "p", {"max-length": 2, "message-ttl": 9, "queue-mode": "lazy"})
    set_policy(rig, "p", {"max-length": 7, "message-ttl": 5}, operator=True)
    rig.declare("q")
    expected = {"max-length": 2, "message-ttl": 5, "queue-mode": "lazy"}
    assert plain_table(rig.info("q").policy_definition) == expected
