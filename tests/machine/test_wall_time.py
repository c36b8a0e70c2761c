"""`x-deliver-at` and timestamps follow the wall clock, and durations do not."""

import pytest

from leveret.machine.entries import SetWallClock
from leveret.model import commands as c
from leveret.model.arguments import Position
from tests.machine.rig import START, message

HOUR_MS = 3_600_000


def publish_delayed(rig):
    rig.declare("q")
    rig.send(
        message("q", b"absolute", headers={"x-deliver-at": START + 2 * HOUR_MS}, expiration="60000"),
        message("q", b"relative", headers={"x-delay": 2 * HOUR_MS}),
        message("q", b"past", headers={"x-deliver-at": START - 1}),
    )


def test_deliver_at_follows_a_confirmed_forward_jump_and_keeps_its_whole_ttl(rig):
    publish_delayed(rig)
    rig.enter(SetWallClock(5 * HOUR_MS, 0))
    rig.wait(10_000)
    assert rig.bodies("q") == [b"past"]
    rig.enter(SetWallClock(5 * HOUR_MS, 5 * HOUR_MS))
    rig.wait(59_999)
    assert rig.bodies("q") == [b"past", b"absolute"]
    rig.wait(1)
    assert (rig.bodies("q"), rig.bodies("q", "delayed")) == ([b"past"], [b"relative"])


def test_deliver_at_follows_a_backward_jump_across_a_restart(rig):
    publish_delayed(rig)
    rig.enter(SetWallClock(-HOUR_MS, -HOUR_MS))
    rig.checkpoint()
    rig.restart()
    rig.wait(3 * HOUR_MS - 1)
    assert rig.bodies("q") == [b"past", b"relative"]
    rig.wait(1)
    assert rig.bodies("q") == [b"past", b"relative", b"absolute"]


def test_rewind_by_time_uses_the_corrected_clock(rig):
    rig.declare("q", max_age="1D")
    for body in (b"early", b"late"):
        rig.publish("q", body)
        rig.wait(1000)
    rig.do(c.Purge(1, "q"))
    rig.enter(SetWallClock(-HOUR_MS, -HOUR_MS))
    rig.do(c.Rewind("q", Position("time", START - HOUR_MS + 500), 2))
    assert rig.bodies("q") == [b"late"]


@pytest.mark.parametrize("jump_ms", [-1000 * HOUR_MS, 1000 * HOUR_MS])
@pytest.mark.parametrize("is_undone", [True, False])
def test_downtime_is_estimated_whether_or_not_the_last_jump_was_undone(rig, jump_ms, is_undone):
    rig.enter(SetWallClock(jump_ms, min(jump_ms, 0)))
    wall_time = START + HOUR_MS + (0 if is_undone else jump_ms)
    assert rig.host.clock.estimate_log_time(wall_time) == START + HOUR_MS
