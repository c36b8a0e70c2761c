"""However much there is to do, one entry does a part of it. Work is counted, never timed."""

import pytest

from leveret.machine.deferred_work import TryAgain
from leveret.machine.entries import Tick
from leveret.machine.span import Span
from leveret.model import commands as c
from tests.machine.rig import holder, message

MANY = 30_000


def fill(rig, **options):
    rig.send(*[message("q", b"x", **options)] * MANY)


def test_expired_backlog_leaves_in_parts_when_a_consumer_or_a_pull_meets_it(rig):
    rig.declare("dead")
    rig.do(c.Bind(1, c.Binding("amq.fanout", "dead")))
    rig.declare("q", message_ttl=10, dead_letter_exchange="amq.fanout")
    fill(rig)
    rig.now += 1000
    assert rig.do(c.Pull(holder(2), "q")).unfinished
    rig.consume("q")
    assert rig.info("q").ready > MANY // 4
    rig.catch_up()
    assert (rig.info("dead").ready, rig.received()) == (MANY, [])


def test_messages_of_one_key_step_aside_in_parts_and_leave_their_line_as_they_expire(rig):
    rig.declare("q", message_ttl=1000)
    rig.consume("q", prefetch=1000)
    fill(rig, headers={"x-order-key": "one"})
    assert rig.info("q").waiting < MANY // 4
    rig.publish("q", b"other")
    rig.catch_up()
    assert rig.received() == [b"x", b"other"]
    rig.wait(1000)
    rig.checkpoint()
    assert len(rig.disk.rows) < 20


def test_purge_answers_at_once_and_frees_in_parts(rig):
    rig.declare("q")
    for _ in range(2500):
        rig.publish("q", b"x")
    assert rig.do(c.Purge(1, "q")) == 2500
    rig.publish("q", b"after")
    assert rig.catch_up() > 1
    assert rig.bodies("q") == [b"after"]


def test_closed_session_gives_back_in_parts_and_nothing_overtakes_what_it_held(rig):
    rig.declare("q")
    rig.consume("q", 1, prefetch=2000)
    rig.consume("q", 2, prefetch=2000)
    bodies = [b"%d" % number for number in range(5000)]
    for first in range(0, 5000, 500):
        rig.publish("q", *bodies[first : first + 500])
    rig.end_lease(rig.lease)
    assert rig.info("q").held > 0
    rig.lease = rig.open_lease("node2")
    assert rig.do(c.Pull(holder(3), "q")).unfinished
    rig.consume("q", 3)
    rig.catch_up()
    assert rig.received(3) == bodies


@pytest.mark.parametrize("ending", [c.Outcome.REQUEUE, c.Outcome.REJECT, "timeout"])
def test_interleaved_deliveries_end_in_parts_and_in_order(rig, ending):
    rig.declare("dead")
    rig.declare("q", dead_letter_exchange="", dead_letter_routing_key="dead")
    rig.consume("q", 1, consumer_timeout=1000)
    rig.consume("q", 2)
    bodies = [b"%d" % number for number in range(MANY)]
    rig.publish("q", *bodies)
    assert (rig.received(1), rig.received(2)) == (bodies[::2], bodies[1::2])
    rig.do(c.Cancel(2, "q"))
    if ending == "timeout":
        rig.wait(999)
        rig.now += 1
        rig.enter(Tick())
    else:
        assert rig.do(c.Settle(1, ending, [(1, MANY // 2)])) == 0
    assert rig.info("q").held > MANY * 0.9
    assert rig.settle(MANY // 2) == 1  # It is the session's no longer, though the queue has yet to hear.
    rig.checkpoint()
    rig.restart()
    rig.catch_up()
    rig.check_references()
    assert rig.received(1) + rig.bodies("q") + rig.bodies("dead") == bodies[::2]
    assert rig.info("dead").ready == (MANY // 2 if ending == c.Outcome.REJECT else 0)
    assert sorted(rig.host.sessions.all) == [1, 2]


def test_scattered_acks_copy_each_message_once_and_finish_in_parts(rig, monkeypatch):
    rig.declare("q")
    rig.consume("q")
    for _ in range(2):
        fill(rig)
    copied, cut = [], Span.cut
    monkeypatch.setattr(Span, "cut", lambda *given: copied.append(cut(*given)) or copied[-1])
    odd, even = ([(tag, tag) for tag in range(first, 2 * MANY + 1, 2)] for first in (1, 2))
    assert rig.batch([c.Settle(1, c.Outcome.ACK, tags) for tags in (odd, even)]).results == [0, 0]
    assert sum(len(span.ids) for span in copied) == 2 * MANY
    assert rig.info("q").held > 0
    rig.catch_up()
    assert (rig.info("q").held, rig.counted("q")["acked"]) == (0, 2 * MANY)
    rig.check_references()


@pytest.mark.parametrize(
    ("outcome", "ending"), [(c.Outcome.REJECT, c.DeleteQueue), (c.Outcome.REQUEUE, c.Purge)]
)
def test_settlement_that_is_left_to_ticks_counts_before_a_deletion_or_purge(rig, outcome, ending):
    rig.declare("dead")
    rig.declare("q", dead_letter_exchange="", dead_letter_routing_key="dead")
    rig.consume("q", 1)
    rig.consume("q", 2)
    bodies = [b"%d" % number for number in range(MANY)]
    rig.publish("q", *bodies)
    rig.do(c.Cancel(1, "q"))
    rig.do(c.Cancel(2, "q"))
    rig.do(c.Settle(1, outcome, [(1, MANY // 2)]))
    assert rig.do(ending(connection=0, name="q")) == TryAgain()
    rig.catch_up()
    removed = rig.do(ending(connection=0, name="q"))
    rig.catch_up()
    rig.check_references()
    expected = (0, bodies[::2]) if outcome == c.Outcome.REJECT else (MANY // 2, [])
    assert (removed, rig.bodies("dead")) == expected
