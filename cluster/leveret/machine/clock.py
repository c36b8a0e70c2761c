"""A machine's three clocks, all in milliseconds.

| clock | counts | used for |
|---|---|---|
| log time | elapsed time; it is the leader's stamp on each entry | TTLs, delays, retention |
| service time | elapsed time without outages | `x-expires`, consumer timeouts, deduplication, publisher ids |
| wall time | the time of day, which can jump either way | timestamps, `x-deliver-at` |

Service time is for the timers that wait for a client, since no client can act during an outage. The log
shows an outage, whatever its cause: while a timer is pending the leader appends ticks at a known interval,
so a longer gap between two entries is time in which nothing could be committed.
"""

from msgspec import Struct

from leveret.machine.entries import SetWallClock
from leveret.machine.rows import Kind, Numbered, Rows, codec

NEVER = 1 << 62

MIN_TICK_INTERVAL_MS = 250
TICK_TOLERANCE_MS = 250  # How late a tick may be before the gap counts as an outage.
# An outage can use up this fraction of the time that the earliest timer has left, and no more.
TICK_INTERVAL_DIVISOR = 8
MIN_RESTART_OUTAGE_MS = 1000  # A shorter outage pauses `x-expires`; a longer one restarts it.
MIN_JUMP_MS = 2000


class ClockRow(Struct, array_like=True):
    outage_ms: int = 0  # The total of all outages.
    resumed_at: int = 0  # The service time at which the last long outage ended.
    wall_offset_ms: int = 0
    confirmed_offset_ms: int = 0
    offset_before_jump_ms: int = 0  # Before the last change of more than `MIN_JUMP_MS`.


class Clock:
    def __init__(self, rows: Rows, log_time: int) -> None:
        self._rows = Numbered[ClockRow](rows, Kind.HEADER, codec(ClockRow), owner=1)
        self.row = self._rows.get(0) or ClockRow()
        self.log_time = log_time

    @property
    def service_time(self) -> int:
        return self.log_time - self.row.outage_ms

    def service_to_log_time(self, service_time: int) -> int:
        """The log time at which `service_time` is reached if there is no further outage."""
        return min(service_time + self.row.outage_ms, NEVER)

    def log_to_wall_time(self, log_time: int) -> int:
        return log_time + self.row.wall_offset_ms

    def wall_to_log_time(self, wall_time: int) -> int:
        return wall_time - self.row.wall_offset_ms

    def estimate_log_time(self, wall_time: int) -> int:
        """For a host that has only its wall clock to tell how much time has passed since the last entry.

        The last jump may have been undone meanwhile. Of the two readings, the earlier possible one is safe.
        """
        estimates = (self.wall_to_log_time(wall_time), wall_time - self.row.offset_before_jump_ms)
        return min((estimate for estimate in estimates if estimate >= self.log_time), default=self.log_time)

    def get_release_time(self, deliver_at: int) -> int:
        """The log time at which the wall time `deliver_at` is reached, ignoring an unconfirmed jump."""
        return deliver_at - self.row.confirmed_offset_ms if deliver_at < NEVER else NEVER

    def get_next_tick_time(self, timer_due: int) -> int:
        """The log time by which the leader appends a tick, if the earliest timer is due at `timer_due`."""
        if timer_due >= NEVER:
            return NEVER
        interval_ms = max(MIN_TICK_INTERVAL_MS, (timer_due - self.log_time) // TICK_INTERVAL_DIVISOR)
        return min(timer_due, self.log_time + interval_ms)

    def record_outage(self, entry_time: int, next_tick_time: int) -> None:
        """Keep service time from running between a missed tick and the entry at `entry_time`."""
        started_at = max(next_tick_time, self.log_time) + TICK_TOLERANCE_MS
        if entry_time > started_at:
            if entry_time - started_at >= MIN_RESTART_OUTAGE_MS:
                self.row.resumed_at = started_at - self.row.outage_ms
            self.row.outage_ms += entry_time - started_at
            self._rows.put(0, self.row)

    def set_wall_offsets(self, entry: SetWallClock) -> None:
        if abs(entry.offset_ms - self.row.wall_offset_ms) > MIN_JUMP_MS:
            self.row.offset_before_jump_ms = self.row.wall_offset_ms
        self.row.wall_offset_ms = entry.offset_ms
        self.row.confirmed_offset_ms = entry.confirmed_offset_ms
        self._rows.put(0, self.row)
