"""Policies and arguments in a log of machine version 1, and what the upgrade to version 2 does to them."""

import pytest

from leveret.machine.entries import Upgrade
from leveret.model import commands as c
from leveret.model.errors import BrokerError
from tests.machine.rig import Rig, table
from tests.machine.test_policies import BODIES, set_policy


@pytest.fixture
def rig():
    return Rig(version=1)


def upgrade_and_restart(rig):
    rig.enter(Upgrade(2, []))
    settings = {name: queue.settings for name, queue in rig.host.queues.by_name.items()}
    rig.checkpoint()
    rig.restart()
    assert {name: queue.settings for name, queue in rig.host.queues.by_name.items()} == settings
    rig.wait(5000)


def test_version_1_refuses_what_it_always_refused(rig):
    rig.declare("q", message_ttl=5)
    for command in (
        c.DeclareQueue(1, "q", arguments=table({"x-message-ttl": 5.0})),
        c.DeclareQueue(1, "r", arguments=table({"x-max-age": "100Y"})),
        c.UpdateQueue("q", table({"x-expires": 2**63 - 1})),
        c.DeclareExchange("e", "direct", arguments=table({"alternate-exchange": b"f"})),
        c.Bind(1, c.Binding("amq.headers", "q", arguments=table({"x-match": b"any"}))),
        c.SetPolicy(c.Policy("p", "(?!a)", table({"max-length": 1}))),
        c.SetPolicy(c.Policy("p", "a", table({"max-length": "1"}))),
    ):
        with pytest.raises(BrokerError):
            rig.do(command)
        upgraded = Rig()
        upgraded.declare("q", message_ttl=5)
        upgraded.do(command)


def test_quorum_queue_loses_a_limit_that_rabbitmq_would_not_apply(rig):
    set_policy(rig, "lazy", {"queue-mode": "lazy", "max-length": 2})
    rig.declare("q", queue_type="quorum")
    rig.publish("q", *BODIES[:5])
    upgrade_and_restart(rig)
    rig.publish("q", *BODIES[5:])
    assert (rig.info("q").policy, rig.bodies("q")) == (None, BODIES[3:])


def test_stream_neither_expires_nor_takes_a_shorter_retention(rig):
    set_policy(rig, "idle", {"expires": 1000, "max-age": "1h"}, priority=1)
    set_policy(rig, "short", {"max-age": "1s"})
    rig.declare("s", queue_type="stream")
    rig.publish("s", *BODIES)
    upgrade_and_restart(rig)
    assert (rig.info("s").policy, rig.bodies("s", "retained")) == ("idle", BODIES)


def test_classic_queue_keeps_its_history_until_the_new_rules_retain_it(rig):
    set_policy(rig, "history", {"max-age": "1h"})
    rig.declare("q")
    rig.publish("q", *BODIES)
    upgrade_and_restart(rig)
    set_policy(rig, "history", {"max-age": "2h"})
    rig.declare("new")
    assert (rig.info("q").policy, rig.info("new").policy) == ("history", None)
    rig.do(c.UpdateQueue("q", table({"x-max-age": "2h"})))
    assert (rig.info("q").policy, rig.bodies("q", "retained")) == (None, BODIES)


@pytest.mark.parametrize(
    ("queue_type", "arguments", "definition", "next_definition"),
    [
        ("quorum", {}, {"queue-mode": "lazy"}, {"max-length": 2}),
        ("quorum", {"message_ttl": 9000}, {"ha-mode": "all", "dead-letter-exchange": "dead"}, {}),
        ("quorum", {"max_length": 2, "overflow": "reject-publish"}, {"overflow": "drop-head"}, {}),
        ("classic", {}, {"delivery-limit": 5}, {}),
    ],
)
def test_queue_keeps_settings_that_protect_messages(rig, queue_type, arguments, definition, next_definition):
    set_policy(rig, "first", definition, priority=1)
    set_policy(rig, "next", next_definition)
    rig.declare("q", queue_type=queue_type, **arguments)
    settings = rig.info("q").settings
    upgrade_and_restart(rig)
    assert (rig.info("q").policy, rig.info("q").settings) == ("first", settings)


def test_one_unbind_removes_equal_bindings_that_version_1_stored(rig):
    rig.declare("q")
    for value in (1, 1.0):
        rig.do(c.Bind(1, c.Binding("amq.headers", "q", arguments=table({"n": value}))))
    assert len(rig.host.topology.find("amq.headers").bindings) == 2
    rig.enter(Upgrade(2, []))
    rig.do(c.Unbind(1, c.Binding("amq.headers", "q", arguments=table({"n": 1}))))
    assert rig.host.topology.find("amq.headers").bindings == {}
