"""One replica of one group: Raft, the machine, its checkpoints and this node's lease. It does no I/O."""

import logging
from collections.abc import Callable, Collection, Sequence
from functools import partial
from random import Random
from typing import Any, Protocol

from leveret.consensus import Replica, Tuning
from leveret.machine.entries import Audit, Batch, Digest, Upgrade
from leveret.machine.machine import Machine, next_version
from leveret.machine.rows import Rows
from leveret.model.errors import BrokerError, Code
from leveret.model.limits import MiB
from leveret.model.message import Message
from leveret.node.audit import Audits
from leveret.node.collector import Collector
from leveret.node.leader import Leader
from leveret.node.lease import Lease, proposal
from leveret.node.log_clock import LogClock
from leveret.node.records import Records
from leveret.node.timers import Timer
from leveret.storage.store import Store, View

log = logging.getLogger(__name__)

_AUDIT_EVERY = 3600.0
_LONGEST_TICK = 0.15  # A longer gap is this node's own stall, and says nothing about the others.
_SOON_MS = 100  # What is due later than this can wait for a tick.


class Host(Protocol):
    boot_id: str

    def send(self, member: str, data: Any) -> None: ...
    def soon(self, callback: Callable[[], None]) -> object: ...
    def after(self, seconds: float, callback: Callable[[], None]) -> Timer: ...
    def monotonic(self) -> float: ...
    def get_uptime(self) -> float:
        """Seconds since the host's boot `boot_id`, including any time for which it was suspended."""

    def wall(self) -> float:
        """Seconds since 1970, as a majority of the nodes see it."""


class HeldError(Exception):
    """The replica has promised not to apply this entry."""


class StateTable:
    def __init__(self, store: Store, table: str) -> None:
        self.get = partial(store.get, table)
        self.scan = partial(store.scan, table)


class Group:
    # A checkpoint is taken when any of these is reached, which bounds memory and the replay at a restart.
    checkpoint_seconds = 2.0
    checkpoint_bytes = 16 * MiB
    checkpoint_rows = 25_000  # With scattered keys, LMDB holds a page for each until the commit.

    def __init__(
        self,
        member: str,
        founders: Sequence[str],
        store: Store,
        make_machine: type[Machine],
        host: Host,
        on_failure: Callable[[Exception], None],
        rng: Random | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        rng = rng or Random()
        self.host = host
        self._store = store
        self._make_machine = make_machine
        self._on_failure = on_failure
        self._stopped = self._flush_due = self._timer_set = self._resting = self._viewing = False
        self._tuning = tuning or Tuning()
        self.replica = Replica(
            member, founders, store, self, host.send, self._wake, host.monotonic, rng, self._tuning
        )
        self.lease = Lease(member, make_machine, self._forward, self._wake, rng)
        self.audits = Audits(member, lambda digest: self._forward(proposal(digest)))
        self.applying = 0  # Stays set if that entry stops the group.
        self.skipped: Collection[int] = ()
        self.held: Collection[int] = ()
        self._linked: set[str] = set()
        self._leader: Leader | None = None
        self._reign: tuple[str | None, int] = None, 0
        self._checkpoints = self._unsaved_bytes = 0
        self._unsaved_rows = 0  # Counted at each tick. Many, while a checkpoint is written, pause the work.
        self._ticked_at = self._checkpointed_at = self._audited_at = host.monotonic()
        self._clock = LogClock(store, host.boot_id, host.get_uptime)
        self._load()
        self._wake()

    def _load(self) -> None:
        self._records = Records(self.replica)
        rows = Rows(StateTable(self._store, self.replica.state_table))
        self.machine = self._make_machine(rows, self._records.messages)
        self.collector = Collector(self.replica, self._store, self.machine)
        self._clock.advance_to(self.machine.now)

    def now_ms(self) -> int:
        """The log time."""
        return self._clock.get_time_ms()

    def _guarded(self, action: Callable[..., None], *arguments: Any) -> None:
        if not self._stopped:
            try:
                action(*arguments)
            except Exception as error:
                self.fail(error)

    def fail(self, error: Exception) -> None:
        if not self._stopped:
            self._halt("this node's replica has stopped: see its log")
            self._on_failure(error)

    def stop(self) -> None:
        """Queue a last checkpoint, and do nothing more. Closing the store waits for it."""
        self._guarded(self._checkpoint)
        self._halt("this node is stopping")

    def _halt(self, reason: str) -> None:
        self._stopped = True
        self.audits.abandon()
        self.lease.lose(reason)

    def receive(self, sender: str, data: bytes | memoryview) -> None:
        if data[0]:
            self._guarded(self.replica.receive, sender, data)
        else:
            self._guarded(self._forward, data, sender)

    @property
    def has_absent_lease(self) -> bool:
        """Some node is out of reach, and what its clients held is not yet taken back."""
        present = {self.replica.member, *self._linked}
        return any(lease.member not in present for lease in self.machine.leases.values())

    def peer_lost(self, member: str) -> None:
        self._linked.discard(member)
        self._guarded(self.replica.peer_lost, member)

    def peer_connected(self, member: str) -> None:
        self._linked.add(member)
        self._guarded(self.replica.peer_connected, member)
        if member == self.replica.leader:
            self._guarded(self.lease.resend)

    def reconcile(self, voters: Collection[str], learners: Collection[str] = ()) -> None:
        self._guarded(self.replica.reconcile, voters, learners)

    def tick(self) -> None:
        self._guarded(self._tick)

    def audit(self) -> None:
        """Ask every replica for a digest. The answers gather in `audits.digests`."""
        self._guarded(self._forward, proposal(Audit()))

    def messages(self, record: int, slots: list[int]) -> list[Message]:
        """Messages that the machine refers to now."""
        messages: list[Message] = self.read(self._records.messages, record, slots)
        return messages

    def read(self, query: Callable[..., Any], *arguments: Any) -> Any:
        """Run a query of the machine, which may meet damage on the disk."""
        try:
            if not self._stopped:
                return query(*arguments)
        except BrokerError:
            raise
        except Exception as error:
            self.fail(error)
        raise BrokerError(Code.UNAVAILABLE, "this node's replica has stopped: see its log")

    def apply(self, index: int, payload: bytes | memoryview) -> None:
        if index in self.skipped:
            log.warning("skipping entry %d", index)
            self._unsaved_bytes += self.checkpoint_bytes  # So that a restart does not meet it again.
            return
        self.applying = index
        if index in self.held:
            raise HeldError("it waits for the outcome of `leveret recover skip-entry`")
        previous_time = self.machine.now
        applied = self.machine.apply(index, payload)
        self.applying = 0
        self._unsaved_bytes += len(payload) + 1024
        if self.lease.is_open and not self.replica.is_leader:
            self._clock.follow_leader(self.machine.now, previous_time)
        else:
            self._clock.advance_to(self.machine.now)
        if isinstance(applied.entry, Batch):
            self.collector.note(index, len(payload), applied.entry.sizes)
        elif isinstance(applied.entry, Audit) and not self.audits.busy and not self._viewing:
            self.audits.busy = True
            self.view_now(lambda view: self.audits.begin(index, view, self.replica.state_table))
        elif isinstance(applied.entry, Digest):
            self.audits.reported(applied.entry)
        self.lease.applied(self.machine, applied)
        if not self._clock.is_calibrated and self.lease.is_open:  # Its OpenLease entry has a recent stamp.
            self._clock.is_calibrated = True

    def installed(self) -> None:
        self.audits.abandon()
        self._guarded(self._load)
        self.lease.lose("this node fell behind, and copied its state from another")

    def _wake(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            self.host.soon(partial(self._guarded, self._flush))

    def _flush(self) -> None:
        replica = self.replica
        if (replica.leader, replica.term) != self._reign:
            self._reign = replica.leader, replica.term
            self.lease.resend()
        self.lease.flush()
        self._flush_due, applied = False, replica.applied_index
        replica.attended = self.lease.is_attended
        replica.flush(apply=self._unsaved_rows <= 4 * self.checkpoint_rows)
        if replica.holds_back and not self._resting:
            self._resting = True
            self._after(self._tuning.rest, self._end_rest)
        if replica.applied_index > applied and (leader := self._leading()):
            self._tick_machine(leader)
        is_checkpoint_due = self._unsaved_bytes > self.checkpoint_bytes or self._clock.has_unsaved_anchor
        if (is_checkpoint_due or self._store.crowded) and not self._checkpoints:
            self._checkpoint()

    def _end_rest(self) -> None:
        self._resting = False
        self._wake()

    def _leading(self) -> Leader | None:
        if not self.replica.is_leader:
            self._leader = None
        elif self._leader is None or self._leader.term != self.replica.term:
            self._leader = Leader(self.replica, self._clock, self.host.wall, self.host.monotonic, self._after)
        if self._leader and not self._leader.is_started:
            self._leader.try_start(self.machine)
        return self._leader

    def _forward(self, data: bytes | bytearray | memoryview, sender: str = "") -> None:
        if leader := self._leading():
            leader.receive(data, sender)
        elif not sender and self.replica.leader not in (None, self.replica.member):
            self.host.send(str(self.replica.leader), data)

    def _tick_machine(self, leader: Leader) -> None:
        if self._unsaved_rows > self.checkpoint_rows:
            return
        wait = leader.tick_if_due(self.machine)
        if wait is not None and wait < _SOON_MS and not self._timer_set:
            self._timer_set = True
            self._after(min(wait, 10) / 1000, self._timer_fired)

    def _after(self, seconds: float, action: Callable[[], None]) -> Timer:
        return self.host.after(seconds, partial(self._guarded, action))

    def _timer_fired(self) -> None:
        self._timer_set = False
        if leader := self._leading():
            self._tick_machine(leader)

    def _tick(self) -> None:
        now, replica = self.host.monotonic(), self.replica
        elapsed, self._ticked_at = min(now - self._ticked_at, _LONGEST_TICK), now
        replica.tick()
        self.lease.tick(elapsed, replica.leader is not None)
        self._checkpoint_if_due(now)
        if leader := self._leading():
            leader.follow_wall_clock(self.machine)
            leader.end_silent_leases(self.machine)
            self._tick_machine(leader)
            if now - self._audited_at > _AUDIT_EVERY:
                self._audited_at = now
                self.audit()
            if self.machine.version < self.machine.newest_version:
                members = [*replica.voters, *replica.learners]
                if version := next_version(self.machine, members):
                    leader.propose(proposal(Upgrade(version, members)))
        self.collector.collect()
        self.collector.scrub(now)
        self.audits.step()

    def _checkpoint_if_due(self, now: float) -> None:
        self._unsaved_rows = self.machine.rows.unsaved
        late = now - self._checkpointed_at >= self.checkpoint_seconds
        if (late or self._unsaved_rows > self.checkpoint_rows) and not self._checkpoints:
            self._checkpointed_at = now
            if self._unsaved_bytes or self._unsaved_rows or self.collector.wants_checkpoint:
                self._checkpoint()
        if self.replica.applied_index < self.replica.commit_index:
            self._wake()

    def view_now(self, use: Callable[[View], None]) -> None:
        """Take a checkpoint, and hand over a view of it before any later one is written."""
        if self._viewing:
            raise BrokerError(Code.UNAVAILABLE, "another backup or an audit is starting")
        self._viewing = True
        self._checkpoint(use)

    def _checkpoint(self, use: Callable[[View], None] | None = None) -> None:
        rows, collector = self.machine.rows, self.collector
        dead, verdicts = collector.judge()
        self._checkpoints += 1
        self._unsaved_bytes = self._unsaved_rows = 0
        self._checkpointed_at = self.host.monotonic()

        def done() -> None:
            self._checkpoints -= 1
            rows.stored()
            collector.checkpointed(verdicts)
            if use:
                self._viewing = False
                use(self._store.view())

        self.replica.checkpoint(rows.freeze(), self._clock.take_anchor(), partial(self._guarded, done), dead)
