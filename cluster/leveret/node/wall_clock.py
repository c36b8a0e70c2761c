"""Decides when a leader records in the log that the wall clock has moved against log time.

Timestamps follow a jump at once. A delivery cannot be taken back, so `x-deliver-at` follows a forward jump
only after the jump has lasted for `CONFIRMATION_MS`.
"""

from leveret.machine.clock import ClockRow
from leveret.machine.entries import SetWallClock
from leveret.node.agreed_time import TOLERANCE

MAX_DRIFT_MS = 100  # A smaller difference is not a jump: a new leader's estimate of log time lags by it.
CONFIRMATION_MS = 10_000
# A peer's reading of the wall clock arrives late, which can look like a backward jump of up to this size.
_MAX_READING_DELAY_MS = int(TOLERANCE * 1000)


class WallClockTracker:
    def __init__(self, log_time: int) -> None:
        self._matched_at = log_time  # When the measured offset last matched the recorded one.
        self._changed_at = log_time

    def plan_update(self, recorded: ClockRow, log_time: int, wall_time: int) -> SetWallClock | None:
        offset_ms = wall_time - log_time
        jump_ms = offset_ms - recorded.wall_offset_ms
        if abs(jump_ms) <= MAX_DRIFT_MS:
            self._matched_at = log_time
            is_unconfirmed = recorded.confirmed_offset_ms < recorded.wall_offset_ms
            if is_unconfirmed and log_time - self._changed_at >= CONFIRMATION_MS:
                return SetWallClock(recorded.wall_offset_ms, recorded.wall_offset_ms)
            return None
        if -_MAX_READING_DELAY_MS <= jump_ms < 0 and log_time - self._matched_at < CONFIRMATION_MS:
            return None
        self._matched_at = self._changed_at = log_time
        return SetWallClock(offset_ms, min(offset_ms, recorded.confirmed_offset_ms))
