"""Equal values of different field types, values that mean "never", and the size limit of arguments."""

from decimal import Decimal

import pytest

from leveret.model import commands as c
from leveret.model.errors import BrokerError
from leveret.model.fields import Field
from tests.machine.rig import Rig, table

YEAR_MS = 365 * 86_400_000
NUMBERS = [1500, Field("s", 1500), 1500.0, Field("f", 1500.0), Decimal("1500.00")]
NUMERIC_TEXTS = ["1500", "1500.0", b"1500"]


@pytest.mark.parametrize("value", NUMBERS + NUMERIC_TEXTS, ids=repr)
def test_number_of_any_field_type_is_a_ttl(value):
    rig = Rig()
    rig.do(c.SetPolicy(c.Policy("p", "by-policy", table({"message-ttl": value}))))
    rig.declare("by-policy")
    assert rig.declare("q", message_ttl=value, queue_type=b"quorum").created
    assert not rig.declare("q", message_ttl=1500, queue_type="quorum").created
    for name in ("q", "by-policy"):
        rig.publish(name, b"one")
    rig.wait(1499)
    assert (rig.info("q").ready, rig.info("by-policy").ready) == (1, 1)
    rig.wait(2)
    assert (rig.info("q").ready, rig.info("by-policy").ready) == (0, 0)


@pytest.mark.parametrize("value", [1500.5, "", "1,5", True, float("nan"), -1.0, "1e9999", None], ids=repr)
def test_value_that_is_no_whole_duration_is_refused(value):
    with pytest.raises(BrokerError, match="x-message-ttl"):
        Rig().declare("q", message_ttl=value)


@pytest.mark.parametrize("never", [2**63 - 1, float(2**63), "18446744073709551615", 100 * YEAR_MS])
def test_values_written_for_never_are_accepted_and_never_act(never):
    rig = Rig()
    keys = ("message_ttl", "expires", "consumer_timeout", "deduplication_window", "delayed_retry_min")
    keys += ("delayed_retry_max", "max_length", "max_length_bytes", "delivery_limit", "retention_bytes")
    values = dict.fromkeys(keys, never) | {"max_age": "100Y"}
    rig.declare("q", **values)
    definition = {key.replace("_", "-"): value for key, value in values.items()}
    rig.do(c.SetPolicy(c.Policy("p", "by-policy", table(definition))))
    rig.declare("by-policy")
    rig.publish("by-policy", b"ready")
    rig.publish("q", b"retried", b"unacked")
    rig.publish("q", b"deduplicated", headers={"x-deduplication-id": "a"})
    rig.consume("q", consumer_timeout=never)
    rig.settle(1, outcome=c.Outcome.REQUEUE)
    rig.checkpoint()
    rig.restart()
    rig.wait(99 * YEAR_MS)
    info = rig.info("q")
    assert (info.delayed, info.held, info.retained, rig.bodies("by-policy")) == (1, 2, 3, [b"ready"])


@pytest.mark.parametrize(
    ("values", "other"),
    [
        (NUMBERS, "1500"),
        (["text", b"text"], "other"),
        ([0.1, Decimal("0.10")], 0.2),
        ([[1, "a"], [1.0, b"a"]], [True, "a"]),
    ],
)
def test_equal_header_values_bind_match_and_unbind_alike(values, other):
    rig = Rig()
    rig.declare("q")
    bindings = [
        c.Binding("amq.headers", "q", arguments=table({"n": value, "x-match": "all"})) for value in values
    ]
    for binding in bindings:
        rig.do(c.Bind(1, binding))
    assert list(rig.host.topology.find("amq.headers").bindings) == bindings[:1]
    for value in (*values, other):
        rig.publish("", b"", exchange="amq.headers", headers={"n": value})
    assert rig.info("q").ready == len(values)
    rig.do(c.Unbind(1, bindings[-1]))
    assert rig.host.topology.find("amq.headers").bindings == {}


@pytest.mark.parametrize("values", [NUMBERS + NUMERIC_TEXTS, ["key", b"key"], [1.5, Decimal("1.50"), "1.5"]])
def test_equal_header_values_hash_to_one_queue(values):
    rig, names = Rig(), [f"q{index}" for index in range(50)]
    rig.do(c.DeclareExchange("hash", "x-consistent-hash", arguments=table({"hash-header": "n"})))
    for name in names:
        rig.declare(name)
        rig.do(c.Bind(1, c.Binding("hash", name, key="1")))
    for value in values:
        rig.publish("", b"", exchange="hash", headers={"n": value})
    assert max(rig.info(name).ready for name in names) == len(values)


def test_updates_cannot_grow_arguments_past_their_limit():
    rig = Rig()
    rig.declare("q")
    rig.do(c.UpdateQueue("q", table({"first": "x" * 100_000})))
    with pytest.raises(BrokerError, match="the limit is 131072"):
        rig.do(c.UpdateQueue("q", table({"second": "x" * 100_000})))
    rig.do(c.UpdateQueue("q", table({"first": None, "third": "x" * 100_000})))
    assert list(rig.info("q").arguments) == ["third"]


def test_timestamp_is_read_as_an_integer_as_in_version_1(rig):
    rig.declare("q", max_length=Field("T", 5))
    assert rig.host.queues.find("q").settings.max_length == 5
