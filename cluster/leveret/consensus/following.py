"""A follower's side of replication, for one term."""

from collections.abc import Sequence

from leveret.consensus.context import Context
from leveret.consensus.divergence import check_histories
from leveret.consensus.messages import Accepted, Alive, Append, Heartbeat, Piece, Rejected, TermStart
from leveret.consensus.pieces import Assembler


class Following:
    def __init__(self, context: Context, leader: str, known_commit_index: int) -> None:
        self._context = context
        self._known_commit_index = known_commit_index
        self.leader = leader
        self.term = context.ballot.term
        self.everywhere = 0
        self._verified = 0  # The log is known to equal this leader's up to here.
        self._acknowledged = 0
        self._leader_synced = 0
        self._assembler = Assembler()

    def commit(self, index: int, synced: int = 0) -> None:
        self._leader_synced = max(self._leader_synced, synced)
        # Where these two disks are a majority, there is no need to wait for the leader to count them.
        shared = min(self._safe_index(), self._leader_synced)
        pair = self.leader, self._context.member
        if shared > index and self._context.log.committed_by(shared, self.term, *pair):
            index = shared
        # Beyond the verified index may lie an older leader's entries.
        index, library = min(index, self._verified), self._context.library
        if library.leader != self.leader:
            library.follow(self.leader, index)
        elif index > library.commit:
            library.commit = index

    def heartbeat(self, heartbeat: Heartbeat) -> None:
        self.commit(heartbeat.commit)
        self.everywhere = heartbeat.everywhere
        missing = self._verified < heartbeat.sent
        self._context.send(self.leader, Alive(heartbeat.term, heartbeat.rewinds, self._safe_index(), missing))

    def piece(self, piece: Piece) -> bytearray | None:
        self._context.send(self.leader, Alive(self.term))  # The leader's heartbeats are queued behind it.
        return self._assembler.add(piece)

    def check_history(self, leader_history: Sequence[TermStart]) -> None:
        commit_index = max(self._known_commit_index, self._context.library.commit)
        check_histories(self._context.log.outline.term_history, commit_index, self.leader, leader_history)

    def append(self, append: Append) -> None:
        if append.term_history:
            self.check_history(append.term_history)
        log, self.everywhere = self._context.log, append.everywhere
        if self._store(append):
            self.verify(append.previous_index + len(append.entries))
        else:
            index = max(log.base, log.last_possible_match(append.previous_index, append.previous_term))
            self._context.send(self.leader, Rejected(append.term, append.rewinds, index, log.term_at(index)))
        self.commit(append.commit, append.synced)

    def verify(self, index: int) -> None:
        self._verified = max(self._verified, index)
        self._acknowledged = min(self._acknowledged, index - 1)  # A repeat means the leader has not heard.

    def acknowledge(self, attended: bool) -> None:
        context, index = self._context, self._safe_index()
        if index > self._acknowledged:
            self._acknowledged = index
            prompt = context.disk.last_wait < context.tuning.prompt_disk
            context.send(self.leader, Accepted(self.term, index, prompt, attended))
            if self._leader_synced > context.library.commit:  # This disk may have completed the pair.
                self.commit(context.library.commit)

    def _store(self, append: Append) -> bool:
        # The library drops all that follows the previous entry, acknowledged or not. So it sees only news.
        log = self._context.log
        previous = append.previous_index, append.previous_term
        held = 0
        for _, index, term in append.entries:
            if not log.holds(index, term):
                break
            previous = index, term
            held += 1
        if held == len(append.entries):
            return log.holds(*previous)
        return self._context.library.store(self.leader, *previous, append.entries[held:])

    def _safe_index(self) -> int:
        """What a reply may promise: that it is the leader's, and that it survives a power cut."""
        return min(self._verified, self._context.log.durable) if self._context.ballot.durable else 0
