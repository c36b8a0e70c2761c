from leveret.model import commands as c
from leveret.model.fields import plain_table
from leveret.model.properties import decode_properties
from tests.machine.rig import message


def dead_letters_to(queue):
    return {"dead_letter_exchange": "", "dead_letter_routing_key": queue}


def test_retry_loop_through_a_waiting_queue_counts_its_deaths(rig):
    rig.declare("work", **dead_letters_to("wait"))
    rig.declare("wait", message_ttl=100, **dead_letters_to("work"))
    rig.consume("work")
    rig.publish("work", b"job", expiration="60000")
    for tag in (1, 2):
        rig.settle(tag, outcome=c.Outcome.REJECT)
        rig.wait(100)
    properties = decode_properties(rig.messages_for()[-1].properties)
    headers = plain_table(properties.headers)
    deaths = [(one["queue"], one["reason"], one["count"], one["routing-keys"]) for one in headers["x-death"]]
    assert deaths == [("wait", "expired", 2, ["wait"]), ("work", "rejected", 2, ["work"])]
    assert (headers["x-first-death-queue"], headers["x-last-death-queue"]) == ("work", "wait")
    assert (properties.expiration, headers["x-death"][1]["original-expiration"]) == (None, "60000")


def test_cycle_without_a_rejection_ends_with_the_message_parked(rig):
    rig.declare("a", message_ttl=0, **dead_letters_to("b"))
    rig.declare("b", message_ttl=0, **dead_letters_to("a"))
    rig.publish("a", b"round")
    assert (rig.found("a"), rig.bodies("b", "parked")) == ([], [b"round"])


def test_dead_letters_fill_their_target_exactly_and_the_rest_are_parked(rig):
    rig.declare("dead", max_length=2, overflow="reject-publish")
    rig.declare("q", message_ttl=10, **dead_letters_to("dead"))
    rig.publish("q", b"1", b"2", b"3")
    rig.wait(10)
    assert (rig.bodies("dead"), rig.bodies("q", "parked")) == ([b"1", b"2"], [b"3"])


def test_refused_publish_is_dead_lettered_and_its_publisher_told(rig):
    rig.declare("dead")
    rig.declare("q", max_length=1, overflow="reject-publish-dlx", **dead_letters_to("dead"))
    assert list(rig.publish("q", b"1", b"2")) == [1]
    assert rig.bodies("dead") == [b"2"]


def test_dead_letter_keeps_its_priority_and_its_order_key(rig):
    rig.declare("dead", max_priority=9)
    rig.declare("q", message_ttl=0, **dead_letters_to("dead"))
    keyed = {"x-order-key": "k"}
    rig.send(
        message("q", b"1", headers=keyed), message("q", b"2", headers=keyed), message("q", b"3", priority=5)
    )
    rig.consume("dead")
    assert rig.received() == [b"3", b"1"]


def test_messages_of_one_key_expire_in_their_order(rig):
    rig.declare("dead")
    rig.declare("q", message_ttl=100, **dead_letters_to("dead"))
    rig.consume("q", prefetch=2)
    rig.publish("q", b"held", b"waiting", headers={"x-order-key": "a"})
    rig.publish("q", b"held too")
    rig.publish("q", b"ready", headers={"x-order-key": "a"})
    rig.wait(100)
    assert rig.bodies("dead") == [b"waiting", b"ready"]
