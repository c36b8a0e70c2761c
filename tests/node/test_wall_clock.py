from leveret.machine.clock import ClockRow
from leveret.machine.entries import SetWallClock
from leveret.node.log_clock import LogClock
from leveret.node.wall_clock import CONFIRMATION_MS, WallClockTracker

DAY_MS = 86_400_000


def run_tracker(offsets_by_second):
    """The updates that a leader proposes, by second, when it measures these wall offsets."""
    tracker, recorded, updates = WallClockTracker(0), ClockRow(), {}
    for second, offset_ms in enumerate(offsets_by_second):
        if update := tracker.plan_update(recorded, second * 1000, second * 1000 + offset_ms):
            updates[second] = update
            recorded = ClockRow(0, 0, update.offset_ms, update.confirmed_offset_ms)
    return updates


def test_lasting_forward_jump_is_recorded_at_once_and_confirmed_later():
    assert run_tracker([0] + [DAY_MS] * 30) == {
        1: SetWallClock(DAY_MS, 0),
        1 + CONFIRMATION_MS // 1000: SetWallClock(DAY_MS, DAY_MS),
    }


def test_brief_forward_jump_is_never_confirmed():
    assert run_tracker([0] + [DAY_MS] * 4 + [0] * 30) == {1: SetWallClock(DAY_MS, 0), 5: SetWallClock(0, 0)}


def test_backward_jump_holds_back_deliveries_at_once():
    assert run_tracker([0] + [-DAY_MS] * 30) == {1: SetWallClock(-DAY_MS, -DAY_MS)}


def test_late_readings_change_nothing_but_a_small_lasting_step_does():
    assert run_tracker([0, -900, -1500, 0, 50, -50] * 5) == {}
    assert run_tracker([0] + [-900] * 30) == {CONFIRMATION_MS // 1000: SetWallClock(-900, -900)}


class MetaTable:
    def __init__(self, changes=()):
        self._rows = {key: value for change in changes for key, value in change.rows.items()}

    def get(self, table, key):
        return self._rows.get(key)


def test_log_time_survives_a_restart_but_not_a_reboot():
    first = LogClock(MetaTable(), "boot 1", lambda: 100.0)
    first.advance_to(5_000_000)
    assert first.take_anchor() == []
    first.is_calibrated = True
    store = MetaTable(first.take_anchor())

    restarted = LogClock(store, "boot 1", lambda: 160.0)
    assert (restarted.is_calibrated, restarted.get_time_ms()) == (True, 5_060_000)
    rebooted = LogClock(store, "boot 2", lambda: 160.0)
    assert (rebooted.is_calibrated, rebooted.get_time_ms()) == (False, 0)


def test_follower_with_a_fast_clock_does_not_gain_on_the_leader():
    uptime = [0.0]
    clock = LogClock(MetaTable(), "boot", lambda: uptime[0])
    for hour in range(1, 169):
        uptime[0] = hour * 3600 * (1 + 50e-6)
        clock.follow_leader(hour * 3_600_000, (hour - 1) * 3_600_000)
    assert clock.get_time_ms() == 7 * DAY_MS
