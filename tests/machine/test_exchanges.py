from collections import Counter
from itertools import product

import pytest

from leveret.machine.exchanges.topic import Topic
from leveret.model import commands as c
from leveret.model.errors import Code
from leveret.model.fields import Field
from leveret.model.properties import Properties
from tests.machine.reference.routing import topic_matches, words_of
from tests.machine.rig import message, table


def bind(rig, source, queue, key="", arguments=None):
    rig.declare(queue)
    rig.do(c.Bind(1, c.Binding(source, queue, False, key, table(arguments or {}))))


def test_topic_trie_agrees_with_the_definition_on_every_short_pattern():
    def dotted(words):
        return {".".join(chosen) for length in range(5) for chosen in product(words, repeat=length)}

    topic, patterns = Topic({}), dotted(["a", "", "*", "#"])
    for pattern in patterns:
        topic.add(c.Binding("x", "q", key=pattern))
    for key in dotted(["a", "", "*"]):
        expected = {pattern for pattern in patterns if topic_matches(words_of(pattern), words_of(key))}
        assert {binding.key for binding in topic.match(key, Properties())} == expected


@pytest.mark.parametrize(
    ("wanted", "given", "routed"),
    [
        ({"n": 1}, {"n": Field("b", 1)}, True),
        ({"n": 1}, {"n": True}, False),
        ({"n": None}, {"n": "anything"}, True),
        ({"a": 1, "b": 2}, {"a": 1}, False),
        ({"a": 1, "b": 2, "x-match": "any"}, {"a": 1}, True),
        ({"x-a": 1}, {}, True),
        ({"x-a": 1, "x-match": "all-with-x"}, {}, False),
    ],
)
def test_headers_match_by_value(rig, wanted, given, routed):
    bind(rig, "amq.headers", "q", arguments=wanted)
    assert rig.publish("", b"", exchange="amq.headers", headers=given) == (
        {} if routed else {0: Code.UNROUTABLE}
    )


def test_consistent_hash_follows_weights_and_a_new_queue_only_takes_keys(rig):
    def homes():
        rig.send(*(message(str(key), b"%d" % key, "hash") for key in range(2000)))
        found = {body: name for name in rig.host.queues.by_name for body in rig.bodies(name)}
        rig.batch([c.Purge(1, name) for name in rig.host.queues.by_name])
        return found

    rig.do(c.DeclareExchange("hash", "x-consistent-hash"))
    bind(rig, "hash", "light", "1")
    bind(rig, "hash", "heavy", "3")
    before = homes()
    assert 400 < Counter(before.values())["light"] < 600
    bind(rig, "hash", "new", "1")
    assert {name for key, name in homes().items() if name != before[key]} == {"new"}


def test_message_reaches_a_queue_once_by_many_paths_and_around_a_loop(rig):
    bind(rig, "amq.fanout", "q")
    bind(rig, "amq.topic", "q", "#")
    rig.do(c.Bind(1, c.Binding("amq.fanout", "amq.topic", True)))
    rig.do(c.Bind(1, c.Binding("amq.topic", "amq.fanout", True, "#")))
    rig.publish("key", b"once", exchange="amq.fanout", headers={"CC": ["other"]})
    assert rig.bodies("q") == [b"once"]


def test_alternate_exchange_from_a_policy_takes_what_matches_no_binding(rig):
    rig.do(c.DeclareExchange("orders"))
    bind(rig, "amq.fanout", "strays")
    assert rig.publish("key", b"lost", exchange="orders") == {0: Code.UNROUTABLE}
    rig.do(c.SetPolicy(c.Policy("catch", "^orders$", table({"alternate-exchange": "amq.fanout"}))))
    assert rig.publish("key", b"caught", exchange="orders") == {}
    assert rig.bodies("strays") == [b"caught"]
