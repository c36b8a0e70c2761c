"""Nothing that deletes messages may overtake the work that the budget has left for later ticks."""

import pytest

from leveret.machine.entries import Tick
from leveret.model import commands as c
from tests.machine.rig import table

BODIES = [b"%d" % number for number in range(2000)]
ROUTE = {"x-dead-letter-exchange": "dlx", "x-dead-letter-routing-key": "dead"}
BINDING = c.Binding("dlx", "dead", key="dead")


def fill_queue(rig, arguments, **flags):
    """One entry for each message, so that dead-lettering them takes several ticks."""
    rig.declare("dead")
    rig.do(c.DeclareExchange("dlx"))
    rig.do(c.Bind(1, BINDING))
    rig.do(c.DeclareQueue(1, "q", arguments=table(arguments), **flags))
    for body in BODIES:
        rig.publish("q", body)


def execute_command(rig, command):
    """Submit it again for as long as it is deferred, as the broker does."""
    while type(result := rig.do(command)).__name__ == "TryAgain":
        rig.enter(Tick())
    return result


def assert_all_dead_lettered(rig):
    rig.checkpoint()
    rig.restart()
    rig.catch_up()
    assert rig.bodies("dead") == BODIES
    rig.check_references()


def test_queue_expiry_waits_for_due_dead_letters(rig):
    fill_queue(rig, {"x-message-ttl": 8000, "x-expires": 8000, **ROUTE})
    rig.wait(7999)
    rig.now += 1
    rig.enter(Tick())
    assert "q" not in rig.host.queues.by_name
    assert_all_dead_lettered(rig)


@pytest.mark.parametrize(
    "command",
    [
        c.DeleteQueue(1, "q"),
        c.Purge(1, "q"),
        c.Move("q", "delete", state="ready", before=len(BODIES)),
        c.UpdateQueue("q", table({"x-dead-letter-exchange": None, "x-dead-letter-routing-key": None})),
        c.Unbind(1, BINDING),
        c.DeleteExchange("dlx"),
    ],
    ids=lambda command: type(command).__name__,
)
def test_command_waits_for_expired_messages(rig, command):
    fill_queue(rig, {"x-message-ttl": 8000, **ROUTE})
    rig.now += 8000
    execute_command(rig, command)
    assert_all_dead_lettered(rig)


def test_removal_of_a_policy_waits_for_expired_messages(rig):
    rig.do(
        c.SetPolicy(
            c.Policy("p", "^q$", table({"dead-letter-exchange": "dlx", "dead-letter-routing-key": "dead"}))
        )
    )
    fill_queue(rig, {"x-message-ttl": 8000})
    rig.now += 8000
    execute_command(rig, c.DeletePolicy("p"))
    assert_all_dead_lettered(rig)


def test_deletion_waits_for_overflowing_messages(rig):
    fill_queue(rig, ROUTE)
    rig.do(c.UpdateQueue("q", table({"x-max-length": 0})))
    execute_command(rig, c.DeleteQueue(1, "q"))
    assert_all_dead_lettered(rig)


def test_exclusive_queue_frees_its_name_at_once_and_still_dead_letters(rig):
    fill_queue(rig, {"x-message-ttl": 8000, **ROUTE}, exclusive=True)
    rig.now += 8000
    rig.do(c.Disconnect(1))
    assert rig.declare("q").created
    rig.publish("q", b"new")
    assert_all_dead_lettered(rig)
    assert rig.bodies("q") == [b"new"]


def test_auto_delete_queue_dead_letters_what_its_last_consumer_returns(rig):
    fill_queue(rig, {"x-message-ttl": 8000, **ROUTE}, durable=False, auto_delete=True)
    rig.consume("q")
    rig.wait(9000)
    rig.do(c.CloseSession(1, c.Outcome.RELEASE))
    assert "q" not in rig.host.queues.by_name
    assert_all_dead_lettered(rig)


def test_purge_includes_the_messages_that_a_closed_session_is_returning(rig):
    fill_queue(rig, {})
    rig.do(c.Pull(c.Holder(1, 1, "guest", "client"), "q", len(BODIES)))
    rig.do(c.CloseSession(1, c.Outcome.RELEASE))
    assert execute_command(rig, c.Purge(1, "q")) == len(BODIES)


def test_length_limit_drops_nothing_that_a_consumer_has_room_for(rig):
    fill_queue(rig, {})
    rig.do(c.Pull(c.Holder(1, 1, "guest", "client"), "q", len(BODIES)))
    rig.do(c.UpdateQueue("q", table({"x-max-length": 10})))
    rig.consume("q", session=2)
    rig.do(c.CloseSession(1, c.Outcome.RELEASE))
    rig.publish("q", b"last")
    rig.catch_up()
    assert rig.received(2) == [*BODIES, b"last"]


def test_deletion_of_a_dead_letter_target_waits_for_the_messages_that_pass_through_it(rig):
    rig.do(c.DeclareQueue(1, "middle", arguments=table({"x-message-ttl": 0, **ROUTE})))
    fill_queue(
        rig, {"x-message-ttl": 8000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "middle"}
    )
    rig.now += 8000
    execute_command(rig, c.DeleteQueue(1, "middle"))
    assert_all_dead_lettered(rig)


def test_expiry_without_a_dead_letter_route_delays_no_command(rig):
    fill_queue(rig, {"x-message-ttl": 8000})
    rig.now += 8000
    assert rig.do(c.Unbind(1, BINDING)) is None
    assert rig.info("q").ready > 0
