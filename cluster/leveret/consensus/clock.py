"""The time that timeouts are measured in."""

from collections.abc import Callable


class AwakeClock:
    """Seconds for which this process was running. Silence during its own stall proves nothing of a peer."""

    def __init__(self, now: Callable[[], float], longest_step: float) -> None:
        self._now = now
        self._longest_step = longest_step
        self._ticked_at = now()
        self._awake = 0.0
        self._excused = False

    def __call__(self) -> float:
        return self._awake + min(self._now() - self._ticked_at, self._longest_step)

    def tick(self) -> bool:
        """False on the tick that ends a stall: the inbox must be read before any timeout is believed."""
        now = self._now()
        step = now - self._ticked_at
        self._ticked_at = now
        self._awake += min(step, self._longest_step)
        # Never twice running, or a loop that is always late would never notice a dead leader.
        self._excused = step > self._longest_step and not self._excused
        return not self._excused
