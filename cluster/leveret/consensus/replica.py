"""One member of one group: the package's whole interface."""

import logging
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol

import msgspec
from xxhash import xxh3_64_intdigest

from leveret.consensus import messages
from leveret.consensus.ballot import Ballot
from leveret.consensus.clock import AwakeClock
from leveret.consensus.context import Context
from leveret.consensus.disk import Disk
from leveret.consensus.election import Election
from leveret.consensus.following import Following
from leveret.consensus.leadership import Leadership
from leveret.consensus.library import Library
from leveret.consensus.log import Log, record_key
from leveret.consensus.rollback import RollbackRecovery
from leveret.consensus.snapshot import IncomingSnapshots
from leveret.consensus.tuning import Tuning
from leveret.storage.store import Change, Store

logger = logging.getLogger(__name__)

DEFAULT_TUNING = Tuning()
FROM_LEADER = frozenset(
    {messages.Append, messages.Commit, messages.Heartbeat, messages.Chunk, messages.TakeOver, messages.Piece}
)
FROM_FOLLOWER = frozenset({messages.Accepted, messages.Alive, messages.Rejected, messages.ChunksStored})
ABOUT_ROLLBACK = frozenset({messages.LogQuery, messages.LogReport, messages.RollbackNotice})


class Application(Protocol):
    def apply(self, index: int, payload: bytes | memoryview) -> None:
        """Called from `flush` with each committed proposal, in order. An exception stops the replica."""

    def installed(self) -> None:
        """Called from `flush` when a snapshot has replaced the tables: reload from `state_table`."""


class Replica:
    """Single-threaded, and without I/O of its own.

    `founders` are the first voters, used only when the store is empty; with none, the replica waits for a
    leader to add it. `send` may drop a message. `wake` asks the owner to call `flush` soon.
    """

    def __init__(
        self,
        member: str,
        founders: Sequence[str],
        store: Store,
        application: Application,
        send: Callable[[str, bytes], None],
        wake: Callable[[], None],
        now: Callable[[], float],
        rng: random.Random,
        tuning: Tuning = DEFAULT_TUNING,
    ) -> None:
        self.member = member
        self._application = application
        self._wake = wake
        self._now = now
        self._tuning = tuning
        self._clock = AwakeClock(now, longest_step=1.5 * tuning.heartbeat)
        self._disk = Disk(store, self._clock, wake)
        self._log = Log(self._disk, founders, tuning)
        self._ballot = Ballot(self._disk)
        self._library = Library(member, self._log, self._ballot, tuning.batch_bytes, self._create_id)
        self._context = Context(
            member, tuning, self._clock, self._disk, self._ballot, self._log, self._library, send, wake
        )
        self._election = Election(self._context, rng)
        self._snapshots = IncomingSnapshots(self._context)
        self._leadership: Leadership | None = None
        self._following: Following | None = None
        self._recovery: RollbackRecovery | None = None
        self._connected: set[str] = set()
        self._superseded_checkpoints: list[Callable[[], None]] = []
        self._stopped = False
        self._started = False
        self.applied_index = self._log.checkpoint
        self.attended = True  # Without clients that wait for its entries, a follower may be sent them late.
        self.all_nodes_connected = False  # Every node that could hold a replica. See `rollback.py`.
        self.known_commit_index = 0  # From before a restart. No leader may replace entries up to it.
        self.on_commit: Callable[[int], None] = lambda index: None  # With an index that is durable here too.

    @property
    def leader(self) -> str | None:
        return self._library.leader

    @property
    def is_leader(self) -> bool:
        return self._leadership is not None

    @property
    def term(self) -> int:
        return self._ballot.term

    @property
    def durable_term(self) -> int:
        return self._ballot.durable_term

    @property
    def is_recovering(self) -> bool:
        return self._recovery is not None

    @property
    def last_index(self) -> int:
        return self._log.last

    @property
    def commit_index(self) -> int:
        return self._library.commit

    @property
    def checkpoint_index(self) -> int:
        """The applied index of the last durable checkpoint."""
        return self._log.checkpoint

    @property
    def compacted(self) -> int:
        """Records below this index are never served as entries again: they are the owner's to collect."""
        return self._log.compacted

    @property
    def compactable(self) -> int:
        """What `compacted` will be after a checkpoint that is taken now."""
        log, role = self._log, self._leadership or self._following
        if self._snapshots.installing:
            return log.compacted
        base = max(
            log.tail_start(self.applied_index), min(self.applied_index, role.everywhere if role else 0)
        )
        if self._leadership:
            base = min(base, self._leadership.compaction_limit())
        return max(base, log.base) + 1

    @property
    def pinned(self) -> bool:
        """A snapshot is being sent, so no record may be deleted or rewritten."""
        return self._leadership is not None and self._leadership.pinned

    @property
    def holds_back(self) -> bool:
        """Entries wait for a follower's rest to end: `flush` again after `Tuning.rest`."""
        return self._leadership is not None and self._leadership.holds_back

    @property
    def state_table(self) -> str:
        return self._log.state_table

    @property
    def voters(self) -> tuple[str, ...]:
        return self._log.members.voters

    @property
    def learners(self) -> tuple[str, ...]:
        return self._log.members.learners

    @property
    def members_settled(self) -> bool:
        """`voters` and `learners` are committed."""
        return self._library.commit >= self._log.members_index

    @property
    def unapplied_bytes(self) -> int:
        return self._log.bytes_after(self.applied_index)

    def silence(self, member: str) -> float:
        """Seconds since this leader heard from `member`, not counting its own stalls or earlier terms."""
        return self._leadership.silence(member) if self._leadership and member != self.member else 0.0

    def matched(self, member: str) -> int:
        """The last index that this leader knows to be durable on `member`."""
        if member == self.member:
            return self._log.durable
        return self._library.matched(member) if self._leadership else 0

    def receive(self, sender: str, data: bytes | memoryview) -> None:
        if self._stopped:
            return
        try:
            message = messages.decode(data)
        except msgspec.DecodeError as error:
            logger.warning("dropped a malformed message from member %s: %s", sender, error)
            return
        kind = type(message)
        if kind in ABOUT_ROLLBACK:
            self._handle_rollback_message(sender, message)
            return
        if self._recovery and not self._recovery.permits(message):
            return
        if message.term != self._ballot.term and not self._meet_term(sender, message):
            return
        if kind in FROM_LEADER:
            self._from_leader(sender, message)
        elif kind in FROM_FOLLOWER:
            if self._leadership:
                self._leadership.receive(sender, message)
        elif not self._snapshots.installing:
            self._from_voter(sender, message)

    def tick(self) -> None:
        """Call about every 50 ms."""
        if self._stopped:
            return
        trusted = self._clock.tick()
        if self._recovery:
            self._recovery.send_queries(self._connected)
            self._advance_recovery(self._recovery)
        if leadership := self._leadership:
            leadership.beat()
            if leadership.holds_back:
                self._wake()
            if trusted and not leadership.check_timeouts():
                self._step_down()
            elif self._election.resigned:
                leadership.transfer(None)
        elif trusted:
            self._check_election()
        self._snapshots.drop_if_abandoned()

    def flush(self, apply: bool = True) -> None:
        """Send what is pending and apply a bounded step of what is committed."""
        if self._stopped:
            return
        if not self._started:
            self._started = True
            self._check_election()  # A sole voter need not wait for a tick.
        if self._snapshots.written:
            self._install()
        if self._leadership:
            self._leadership.send_ahead()
        self._log.flush()
        if self._leadership:
            self._leadership.flush()
        elif self._following:
            self._following.acknowledge(self.attended)
        if apply and self.applied_index < self._library.commit and not self._snapshots.installing:
            self.on_commit(min(self._library.commit, self._log.durable))
            self._apply()

    def propose(self, payload: bytes, origin: str = "") -> bool:
        """True when it was appended. It is committed only once it is applied: until then it may be lost."""
        if self._leadership is None or self._leadership.successor:
            return False
        self._leadership.propose(payload, origin)
        self._wake()
        return True

    def start_recovery(self) -> None:
        """The store may be an older copy: neither vote nor campaign until the other members have reported."""
        if not self._recovery:
            self._recovery = RollbackRecovery(self._context, self._create_id())
            self._election.is_suspended = True
            self._step_down()

    def get_awaited_voters(self) -> list[str]:
        """The voters whose reports this replica's recovery still waits for."""
        recovery = self._recovery
        return recovery.get_silent_voters() if recovery and recovery.min_position is None else []

    def peer_lost(self, member: str) -> None:
        self._connected.discard(member)
        if self._leadership:
            self._leadership.link_changed(member, connected=False)
        elif member == self.leader and not self._stopped:
            self._election.leader_lost(member)
            self._check_election()

    def peer_connected(self, member: str) -> None:
        self._connected.add(member)
        if self._leadership:
            self._leadership.link_changed(member, connected=True)

    def reconcile(self, voters: Collection[str], learners: Collection[str] = ()) -> None:
        """On the leader, take the next safe step towards these members. Call it until they are reached."""
        if not voters:
            raise ValueError("a group needs at least one voter")
        if self._leadership:
            self._leadership.reconcile(voters, learners)

    def transfer(self, to: str | None = None) -> None:
        """Try to hand leadership to a voter, by default the best placed. Proposals pause meanwhile."""
        if self._leadership:
            self._leadership.transfer(to)

    def resign(self) -> None:
        """Hand leadership over if another voter can take it, and never stand again."""
        self._election.resigned = True
        self.transfer()

    def checkpoint(
        self,
        state: Mapping[bytes, bytes | None],
        extra: Sequence[Change],
        done: Callable[[], None],
        dead: Collection[int] = (),
    ) -> None:
        """Write these state rows, `extra` and the applied index at once, and compact the log behind them.

        The `dead` records, which must be below `compactable`, are deleted in the same write.
        A snapshot that is being installed supersedes the state: then `done` runs just before `installed`.
        """
        if self._stopped:
            raise RuntimeError("the replica has stopped, and its state may be half applied")
        if self._snapshots.installing:
            self._disk.write(extra)
            self._superseded_checkpoints.append(done)
            return
        log, base = self._log, self.compactable - 1
        if max(dead, default=0) > base:
            raise ValueError(f"record {max(dead)} is still in the log, which starts after {base}")
        deletions = Change(log.records_table, dict.fromkeys(map(record_key, dead)))
        log.save_checkpoint(
            self.applied_index, base, [Change(log.state_table, state), deletions, *extra], done
        )

    def payload(self, index: int) -> bytes | memoryview | None:
        """An applied entry's payload: empty if it was no proposal, None if its record was deleted."""
        return self._log.payload(index)

    def size(self, index: int) -> int:
        """About how many bytes an entry has. 0 once it is compacted."""
        return self._log.bytes_after(index - 1) - self._log.bytes_after(index)

    def rewritten(self, changes: Mapping[int, bytes | None]) -> Change:
        """A change that replaces or deletes compacted records. Write it before returning to the loop."""
        if changes and max(changes) >= self.compacted:
            raise ValueError(f"record {max(changes)} is still in the log, which starts at {self.compacted}")
        return Change(self._log.records_table, {record_key(index): row for index, row in changes.items()})

    def stored(self, start: int, stop: int, limit: int) -> list[int]:
        """The indexes of the first `limit` records on disk in [start, stop)."""
        keys = self._disk.store.keys(self._log.records_table, record_key(start), record_key(stop), limit)
        return [int.from_bytes(key) for key in keys]

    def _create_id(self) -> int:
        """Differs between members and between runs, without drawing on the generator of the timeouts."""
        return xxh3_64_intdigest(f"{self.member} {self._now()!r}".encode())

    def _handle_rollback_message(self, sender: str, message: messages.Message) -> None:
        log = self._log
        match message:
            case messages.LogQuery():
                report = messages.LogReport(
                    self.term, message.query_id, log.last_term, log.last, log.members, self.is_recovering
                )
                self._context.send(sender, report)
            case messages.LogReport() if self._recovery:
                self._recovery.add_report(sender, message)
            case messages.RollbackNotice() if message.term >= self.term:
                self.start_recovery()

    def _advance_recovery(self, recovery: RollbackRecovery) -> None:
        was_waiting = recovery.min_position is None
        recovery.update_min_position(self._connected, self.all_nodes_connected)
        if was_waiting and recovery.min_position is not None:
            # A vote for itself, in the highest term, stands in for any vote that it has forgotten.
            term = max(self.term, recovery.highest_term)
            self._library.consider(
                self.member, messages.VoteRequest(term, self._log.last_term, self._log.last)
            )
        if recovery.is_complete():
            self._recovery, self._election.is_suspended = None, False

    def _meet_term(self, sender: str, message: messages.Message) -> bool:
        """Adopt a newer term. False for a message of an older one, which must be dropped."""
        if message.term < self.term:
            if isinstance(message, messages.Heartbeat | messages.Poll):
                self._context.send(sender, messages.Alive(self.term))
            return False
        self._step_down()
        self._library.adopt(message.term)
        return True

    def _from_leader(self, sender: str, message: messages.Message) -> None:
        following = self._following
        if following is None:
            following = self._following = Following(self._context, sender, self.known_commit_index)
        self._election.leader_heard()
        before = self._library.commit, self._library.leader
        match message:
            case messages.Heartbeat():
                following.heartbeat(message)
            case messages.Commit():
                following.commit(message.commit, message.synced)
            case _ if self._snapshots.installing:
                pass
            case messages.Piece():
                if whole := following.piece(message):
                    self.receive(sender, memoryview(whole))
            case messages.Append():
                following.append(message)
                self._wake()
            case messages.Chunk():
                self._snapshots.receive(following, message)
                self._wake()
            case messages.TakeOver():
                self._election.stand()
                self._note_role()
        if (self._library.commit, self._library.leader) != before:
            self._wake()

    def _from_voter(self, sender: str, message: messages.Message) -> None:
        match message:
            case messages.Poll():
                self._election.polled(sender, message)
            case messages.PollReply():
                self._election.poll_answered(sender, message)
            case messages.VoteRequest():
                self._election.vote_requested(sender, message)
            case messages.Vote():
                self._election.vote_received(sender)
        self._note_role()

    def _check_election(self) -> None:
        if not self._leadership and not self._snapshots.installing:
            self._election.check_timeout()
            self._note_role()

    def _note_role(self) -> None:
        """Catch up with the library, which may have started a term or won it."""
        if self._following and self._following.term != self.term:
            self._following = None
        if self._library.is_leader and not self._leadership:
            self._election.withdraw()
            self._leadership = Leadership(self._context)
            self._wake()

    def _step_down(self) -> None:
        if self._leadership:
            self._leadership.end()
            self._election.postpone()
        self._leadership = self._following = None
        self._election.withdraw()
        self._library.step_down()
        self._wake()

    def _apply(self) -> None:
        commit = self._library.commit
        deadline = self._now() + self._tuning.apply_time
        entries = self._log.entries(self.applied_index + 1, commit + 1, self._tuning.apply_bytes)
        try:
            for content, index, _ in entries:
                self.applied_index = index
                if not isinstance(content, messages.Members):
                    self._application.apply(index, content)
                    if self._now() > deadline:
                        break
        except BaseException:
            self._stopped = True
            self._step_down()
            raise
        self._log.applied = self.applied_index
        if self.applied_index < commit:
            self._wake()

    def _install(self) -> None:
        while self._superseded_checkpoints:
            self._superseded_checkpoints.pop(0)()
        self._snapshots.switch()
        self.applied_index = self._log.checkpoint
        if self._following:
            self._following.verify(self.applied_index)  # It is committed, so every leader has it.
        self._application.installed()
