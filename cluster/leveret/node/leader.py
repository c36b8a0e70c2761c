"""What a group's leader does for one term: it stamps proposals with the time, ticks, and ends leases."""

from collections.abc import Callable

from leveret.consensus import Replica
from leveret.machine.entries import TIME_BYTES, EndLease, Tick, Upgrade
from leveret.machine.machine import Machine
from leveret.node.gathering import Gathering, Proposal
from leveret.node.lease import PROPOSAL, proposal
from leveret.node.log_clock import LogClock
from leveret.node.timers import Timer
from leveret.node.wall_clock import MAX_DRIFT_MS, WallClockTracker

GRACE = 5.0  # Seconds of silence after which a node's lease ends.


class Leader:
    def __init__(
        self,
        replica: Replica,
        clock: LogClock,
        get_wall_time: Callable[[], float],
        get_monotonic_time: Callable[[], float],
        after: Callable[[float, Callable[[], None]], Timer],
    ) -> None:
        self.term = replica.term
        self._replica = replica
        self.is_started = False
        self._clock = clock
        self._get_wall_time = get_wall_time
        self._wall_clock = WallClockTracker(0)
        self._wall_clock_index = replica.last_index  # No later entry changes the wall offset.
        self._deferred: list[tuple[Proposal, str]] = []  # Received before `is_started`.
        self._proposed: dict[int, int] = {}  # Each lease's last batch.
        self._senders: dict[int, str] = {}  # By lease; empty for this node.
        self._ending: set[int] = set()
        self._tick_index = 0
        self._gathering = Gathering(self.propose, get_monotonic_time, after)

    def try_start(self, machine: Machine) -> None:
        """Begin to stamp entries, as soon as the log time is known."""
        if not self._clock.is_calibrated:
            if self._replica.applied_index < self._wall_clock_index:
                return
            self._clock.advance_to(machine.clock.estimate_log_time(self._get_wall_time_ms()))
            self._clock.is_calibrated = True
        self.is_started = True
        if machine.version < machine.base_version and not self.propose(
            proposal(Upgrade(machine.base_version, []))
        ):
            self.is_started = False
            return
        self._wall_clock = WallClockTracker(self._clock.get_time_ms())
        self.follow_wall_clock(machine)
        while self._deferred:
            self.receive(*self._deferred.pop(0))

    def _get_wall_time_ms(self) -> int:
        return int(self._get_wall_time() * 1000)

    def follow_wall_clock(self, machine: Machine) -> None:
        wall_time, log_time = self._get_wall_time_ms(), self._clock.get_time_ms()
        drift_ms = wall_time - machine.clock.log_to_wall_time(log_time)
        if 0 < drift_ms <= MAX_DRIFT_MS:
            self._clock.advance_to(log_time + drift_ms)
        if self.is_started and self._replica.applied_index >= self._wall_clock_index:
            update = self._wall_clock.plan_update(machine.clock.row, log_time, wall_time)
            if update and self.propose(proposal(update)):
                self._wall_clock_index = self._replica.last_index

    def receive(self, data: Proposal, sender: str) -> None:
        lease, _, _, awaited = PROPOSAL.unpack_from(data)
        if not self.is_started:
            self._deferred.append((data, sender))
        elif lease:
            self._senders[lease] = sender
            self._gathering.add(data, awaited, local=not sender)
        else:
            self.propose(data)

    def propose(self, data: Proposal) -> bool:
        lease, number, oldest, _ = PROPOSAL.unpack_from(data)
        # The machine would ignore a repeat or a batch after a gap. This only saves writing them.
        if not self.is_started or (lease and number != max(self._proposed.get(lease, 0) + 1, oldest)):
            return False
        stamp = self._clock.get_time_ms().to_bytes(TIME_BYTES)
        payload = b"".join((stamp, memoryview(data)[PROPOSAL.size :]))
        if not self._replica.propose(payload, self._senders.get(lease, "")):
            return False
        if lease:
            self._proposed[lease] = number
        return True

    def tick_if_due(self, machine: Machine) -> int | None:
        """Returns the milliseconds until a tick will be due, unless one is on its way."""
        if self._replica.applied_index < self._tick_index:
            return None
        wait = machine.due() - self._clock.get_time_ms()
        if wait > 0:
            return wait
        if self.propose(proposal(Tick())):
            self._tick_index = self._replica.last_index
        return None

    def end_silent_leases(self, machine: Machine) -> None:
        for number, lease in machine.leases.items():
            silent = number not in self._ending and self._replica.silence(lease.member) > GRACE
            if silent and self.propose(proposal(EndLease(number))):
                self._ending.add(number)
