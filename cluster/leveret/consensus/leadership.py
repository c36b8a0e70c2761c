"""A leader's side of replication, for one term."""

import math
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

from leveret.consensus.context import Context
from leveret.consensus.membership import next_step
from leveret.consensus.messages import (
    Accepted,
    Alive,
    Append,
    ChunksStored,
    Commit,
    Heartbeat,
    Members,
    Message,
    Rejected,
    RollbackNotice,
    TakeOver,
)
from leveret.consensus.pieces import split
from leveret.consensus.race import DiskRace
from leveret.consensus.snapshot import OutgoingSnapshot

Encoded = dict[tuple[int, int], list[bytes]]  # Appends, by the span of the log that they carry.

_RECENT_ENTRIES = 4
_LONGEST_REST = 4  # Times `Tuning.rest`, while commits go on without the follower.


@dataclass(slots=True)
class Follower:
    member: str
    heard_at: float
    probe: int | None  # Where the one batch in flight starts, until the logs are known to meet.
    answering: bool = False
    in_flight: deque[int] = field(default_factory=deque)  # The last index of each unacknowledged batch.
    rewound_at: int = 0
    told_commit: int = 0
    prompt: bool = False
    attended: bool = True
    proposed: int = 0  # The last entry that came from it.
    decided: int = 0  # The last entry that it had before a majority did.
    streaming: bool = False  # Its last append reached the end of the log, soon after a rest.
    sent_at: float = -math.inf
    rests_until: float = -math.inf
    snapshot: OutgoingSnapshot | None = None
    snapshot_lag: int = 0  # How far the log had run ahead when its snapshot was installed.
    leaves_at: float = math.inf  # A removed member is served a little longer, so that it learns of it.

    def end_snapshot(self) -> None:
        if self.snapshot:
            self.snapshot.close()
            self.snapshot = None


class Leadership:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._library = context.library
        self._log = context.log
        self._term = context.ballot.term
        self._first_index = context.log.last
        self._started_at = context.clock()
        self._followers: dict[str, Follower] = {}
        self._rewinds = 0
        self._snapshots = 0
        self._majority_index = 0
        self._recount = True
        self._heartbeat_at = 0.0
        self._race = DiskRace(context)
        self.successor: str | None = None
        self._successor_told = False
        self.holds_back = False
        self._declined: str | None = None
        self._transfer_ends_at = 0.0
        self._track_members()

    @property
    def pinned(self) -> bool:
        return any(follower.snapshot for follower in self._followers.values())

    @property
    def everywhere(self) -> int:
        """Every member has the log up to here, so none will ask for it again."""
        return min(map(self._library.matched, self._followers), default=self._log.last)

    def silence(self, member: str) -> float:
        follower = self._followers.get(member)
        return self._context.clock() - (follower.heard_at if follower else self._started_at)

    def end(self) -> None:
        for follower in self._followers.values():
            follower.end_snapshot()

    def propose(self, content: bytes | Members, origin: str = "") -> None:
        self._library.propose(content)
        if follower := self._followers.get(origin):
            follower.proposed = self._log.last
        self._race.enter(self._log.last)
        self._recount |= len(self._log.members.voters) == 1

    def send_ahead(self) -> None:
        """Before the log waits for a small sync, start a majority's followers: those that proposed last.

        The others would only compete with them, where nodes share a disk or processors.
        """
        log = self._log
        if log.durable < log.last and log.bytes_after(log.durable) <= self._context.tuning.jot_bytes:
            followers = [self._followers[voter] for voter in log.members.voters if voter in self._followers]
            followers.sort(key=lambda follower: (not follower.answering, -follower.proposed))
            for follower in followers[: len(log.members.voters) // 2]:
                self._replicate(follower, {})

    def flush(self) -> None:
        committed, now, rest = self._advance_commit(), self._context.clock(), self._context.tuning.rest
        encoded: Encoded = {}
        self.holds_back = False
        for follower in self._followers.values():
            if now < follower.rests_until and self._can_wait(follower):
                self.holds_back = True
                if not self._is_spare(follower):
                    self._replicate(follower, encoded)
                elif committed:
                    follower.rests_until = min(now + rest, follower.sent_at + _LONGEST_REST * rest)
            else:
                self._replicate(follower, encoded)
                self._tell_commit(follower)
        successor = self.successor
        if successor and not self._successor_told and self._library.matched(successor) == self._log.last:
            self._successor_told = True
            self._context.send(successor, TakeOver(self._term))

    def beat(self) -> None:
        context = self._context
        now = context.clock()
        if now < self._heartbeat_at:
            return
        self._heartbeat_at = now + context.tuning.heartbeat * 0.75  # It goes on the first tick after that.
        commit = self._library.commit
        for member in self._followers:
            sent = self._library.next_index(member) - 1
            context.send(member, Heartbeat(self._term, self._rewinds, commit, sent, self.everywhere))

    def check_timeouts(self) -> bool:
        """False when this member must step down."""
        context, tuning = self._context, self._context.tuning
        now = context.clock()
        if self.successor and now > self._transfer_ends_at:
            self._declined, self.successor = self.successor, None
            context.wake()
        if self._race.lost():
            self.transfer(None)
        heard = {context.member}
        for follower in list(self._followers.values()):
            if now - follower.heard_at <= tuning.election_max:
                heard.add(follower.member)
            if follower.snapshot:
                self._check_snapshot(follower, follower.snapshot, now)
            if now > follower.leaves_at:
                self._followers.pop(follower.member).end_snapshot()
                self._track_members()
        return self._log.members.is_majority(heard) and not context.disk.stalled(tuning.disk_stall)

    def receive(self, sender: str, message: Message) -> None:
        follower = self._followers.get(sender)
        if follower is None:
            return
        follower.heard_at = self._context.clock()
        if not follower.answering:
            follower.answering = True
            self._context.wake()
        match message:
            case Accepted():
                follower.prompt, follower.attended = message.prompt, message.attended
                self._accepted(follower, message.index)
            case Alive():
                if message.accepted > self._library.matched(sender) or follower.probe is not None:
                    self._accepted(follower, message.accepted)
                if message.missing and message.rewinds >= follower.rewound_at:
                    self._rewind(follower, follower.probe or 0)
            case Rejected() if message.rewinds >= follower.rewound_at:
                self._check_rollback(follower, message)
                self._rewind(follower, self._log.last_possible_match(message.index, message.index_term) + 1)
            case ChunksStored() if follower.snapshot:
                if not follower.snapshot.stored(message):
                    follower.end_snapshot()
                self._context.wake()

    def link_changed(self, member: str, connected: bool) -> None:
        if follower := self._followers.get(member):
            follower.answering = False
            if connected:
                self._rewind(follower, follower.probe or 0)
            else:  # The commits may now need one that rests.
                for other in self._followers.values():
                    other.rests_until = -math.inf
                self._context.wake()

    def compaction_limit(self) -> int:
        """The highest base that leaves each follower that is catching up the entries it needs."""
        tuning, limit = self._context.tuning, self._log.last
        for member, follower in self._followers.items():
            if follower.snapshot:
                limit = min(limit, follower.snapshot.index)
            elif self.silence(member) < tuning.absence:
                has = self._library.matched(member) if follower.probe is None else follower.probe - 1
                allowed = tuning.catch_up_bytes + follower.snapshot_lag
                if has >= self._log.base and self._log.bytes_after(has) <= allowed:
                    limit = min(limit, has)
        return limit

    def transfer(self, to: str | None) -> None:
        voters = [voter for voter in self._log.members.voters if voter != self._context.member]
        if to is None:
            to = max(filter(self._reachable, voters), key=self._fitness, default=None)
        if to in voters and self.successor is None:
            self.successor, self._successor_told = to, False
            self._transfer_ends_at = self._context.clock() + self._context.tuning.election_max
            self._context.wake()

    def reconcile(self, voters: Collection[str], learners: Collection[str]) -> None:
        if self.successor or not self._members_settled():
            return
        leader = self._context.member
        reachable = set(filter(self._reachable, self._followers))
        caught_up = set(filter(self._caught_up, reachable))
        step = next_step(self._log.members, voters, learners, leader, {leader, *reachable}, caught_up)
        if isinstance(step, str):
            self.transfer(step)
        elif step is not None:
            self.propose(step)
            self._track_members()
            self._context.wake()

    def _fitness(self, voter: str) -> tuple[bool, int]:
        return voter != self._declined, self._library.matched(voter)

    def _members_settled(self) -> bool:
        """The last change is committed, and so is this term's first entry, which is a `Members` too."""
        return self._library.commit >= self._log.members_index

    def _may_send(self, member: str) -> bool:
        """Those without a vote wait until the members are settled, for two reasons.

        A sole voter leads before its term is durable, and after a power cut could lead that term again.
        And a voter that alone had its own removal would neither stand nor vote for a shorter log.
        """
        return member in self._log.members.voters or self._members_settled()

    def _can_wait(self, follower: Follower) -> bool:
        """No client there waits for the news, and more is on its way."""
        return (
            not follower.attended
            and follower.streaming
            and follower.proposed <= follower.told_commit
            and follower.probe is None
            and not self.successor
        )

    def _is_spare(self, follower: Follower) -> bool:
        """The commits do not need it, so it may take several small entries in one sync."""
        return (
            follower.decided < self._library.commit - _RECENT_ENTRIES
            and self._log.bytes_after(self._library.next_index(follower.member) - 1)
            < self._context.tuning.jot_bytes // 2
        )

    def _reachable(self, member: str) -> bool:
        return self._followers[member].answering and self.silence(member) < self._context.tuning.election_min

    def _caught_up(self, member: str) -> bool:
        tuning, matched = self._context.tuning, self._library.matched(member)
        lag = self._log.bytes_after(matched)
        return matched >= self._log.members_index and lag <= tuning.window_bytes

    def _track_members(self) -> None:
        context, members = self._context, self._log.members
        now = context.clock()
        current = [member for member in members.voters + members.learners if member != context.member]
        self._library.set_members(members.voters, {*current, *self._followers}.difference(members.voters))
        for member in current:
            if member not in self._followers:
                self._followers[member] = Follower(member, now, self._log.last, rewound_at=self._rewinds)
                self._library.send_from(member, self._log.last)
        for member, follower in self._followers.items():
            leaves_at = min(follower.leaves_at, now + context.tuning.absence)
            follower.leaves_at = math.inf if member in current else leaves_at
        self._majority_index, self._recount = 0, True

    def _advance_commit(self) -> bool:
        """True if the commit index has moved."""
        if self._recount:
            self._recount = False
            self._majority_index = self._library.majority_index()
        # The majority includes the leader's own copy. And an older term's entry is not safe by count alone.
        index = min(self._majority_index, self._log.durable)
        if advances := index > self._library.commit and index >= self._first_index:
            self._library.commit = index
        return advances

    def _replicate(self, follower: Follower, encoded: Encoded) -> None:
        context, library, member = self._context, self._library, follower.member
        next_index = library.next_index(member)
        if (next_index > self._log.last and follower.probe is None) or not self._may_send(member):
            return
        if next_index <= self._log.base:
            if follower.snapshot:
                follower.snapshot.send_more()
            elif self._reachable(member):
                self._snapshots += 1
                follower.snapshot = OutgoingSnapshot(context, member, self._snapshots)
            return
        while self._may_append(follower):
            self._send_append(follower, library.next_append(member, self._rewinds), encoded)

    def _tell_commit(self, follower: Follower) -> None:
        if follower.probe is not None or follower.snapshot or not self._may_send(follower.member):
            return
        if (useful := self._commit_for(follower)) > follower.told_commit:
            follower.told_commit = useful
            self._context.send(follower.member, Commit(self._term, self._library.commit, self._log.durable))

    def _commit_for(self, follower: Follower) -> int:
        """What the follower would take as committed if it were told now, or once its prompt disk has it."""
        sent = self._library.next_index(follower.member) - 1
        commit, synced = min(self._library.commit, sent), min(self._log.durable, sent)
        pair = self._context.member, follower.member
        if synced > commit and follower.prompt and self._log.committed_by(synced, self._term, *pair):
            return synced
        return commit

    def _may_append(self, follower: Follower) -> bool:
        if follower.probe is not None:
            return not follower.in_flight
        log, tuning = self._log, self._context.tuning
        sent = self._library.next_index(follower.member) - 1
        if sent >= log.last or len(follower.in_flight) >= tuning.window:
            return False
        return (
            log.bytes_after(self._library.matched(follower.member)) - log.bytes_after(sent)
            < tuning.window_bytes
        )

    def _send_append(self, follower: Follower, append: Append, encoded: Encoded) -> None:
        last = append.previous_index + len(append.entries)
        span = append.previous_index, last
        if follower.probe is not None:
            append.term_history = tuple(self._log.outline.term_history)
            encoded = {}
        if span not in encoded:  # Followers that keep up are sent the same bytes.
            append.everywhere = self.everywhere
            encoded[span] = split(append, self._context.tuning.piece_bytes)
        follower.in_flight.append(last)
        now, rest = self._context.clock(), self._context.tuning.rest
        follower.streaming = last == self._log.last and now < follower.rests_until + 2 * rest
        follower.sent_at, follower.rests_until = now, now + rest
        follower.told_commit = self._commit_for(follower)
        self._context.send_pieces(follower.member, encoded[span])

    def _accepted(self, follower: Follower, index: int) -> None:
        library, log, member = self._library, self._log, follower.member
        library.accepted(member, index)
        while follower.in_flight and follower.in_flight[0] <= index:
            follower.in_flight.popleft()
        if follower.probe is not None and index >= max(follower.probe - 1, 1):
            follower.probe = None
        if follower.snapshot and index >= log.base:
            follower.end_snapshot()
            follower.snapshot_lag = log.bytes_after(index)
        elif index >= library.commit:
            follower.snapshot_lag = 0
        if index > self._majority_index:
            self._recount, follower.decided = True, index
        # The slower follower's answer mostly changes nothing.
        if self._recount or self.successor or index < log.last or follower.told_commit < index:
            self._context.wake()

    def _check_rollback(self, follower: Follower, rejection: Rejected) -> None:
        """A probe that follows the match index is rejected only by a follower that has lost entries."""
        match_index = self._library.matched(follower.member)
        if follower.probe == match_index + 1 and rejection.index < match_index:
            self._library.reset_matched(follower.member)
            self._majority_index, self._recount, follower.told_commit = 0, True, 0
            self._context.send(follower.member, RollbackNotice(self._term))

    def _rewind(self, follower: Follower, index: int) -> None:
        if follower.snapshot:
            return
        self._rewinds += 1
        follower.rewound_at = self._rewinds
        follower.probe = max(index, self._library.matched(follower.member) + 1)
        follower.in_flight.clear()
        self._library.send_from(follower.member, follower.probe)
        self._context.wake()

    def _check_snapshot(self, follower: Follower, snapshot: OutgoingSnapshot, now: float) -> None:
        tuning = self._context.tuning
        if now - follower.heard_at > tuning.absence or now - snapshot.progress_at > tuning.snapshot_stall:
            follower.end_snapshot()
        elif self._reachable(follower.member):
            snapshot.resend_if_stuck()
