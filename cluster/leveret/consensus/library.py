"""pysyncobj, driven one step at a time. This is the only file that imports it or uses its private names.

The library counts votes, grants them, builds appends, checks and stores them, and finds the commit
index. Its own timers are set to never fire, its journal is our log, and what it sends is handed back
to the caller, who decides when it may leave.
"""

import _socket
import socket
from collections.abc import Callable, Collection
from typing import Any

from msgspec.structs import replace
from pysyncobj import SyncObj, SyncObjConf
from pysyncobj.transport import Transport

from leveret.consensus.ballot import Ballot
from leveret.consensus.divergence import DivergenceError
from leveret.consensus.log import Log
from leveret.consensus.messages import Append, Entry, Members, VoteRequest

# Importing the library replaces this, on every platform, with one that works only on Windows.
socket.inet_ntop = _socket.inet_ntop

NEVER = 1e12
FOLLOWER, LEADER = 0, 2

Packet = dict[str, Any]


class _Node(str):
    """A member as the library wants it, which still hashes and compares as its id."""

    __slots__ = ()

    @property
    def id(self) -> str:
        return str(self)


class _Outbox(Transport):  # type: ignore[misc]
    ready = True

    def __init__(self) -> None:
        super().__init__(None, None, ())
        self.packets: list[Packet] = []
        self.connected: set[str] = set()

    def send(self, node: str, message: Packet) -> bool:
        self.packets.append(message)
        # The library sends until a follower has everything or disconnects. We want one batch a call.
        self.connected.clear()
        return True


class _Journal:
    def __init__(self, log: Log, ballot: Ballot, create_id: Callable[[], int]) -> None:
        self._log = log
        self._create_id = create_id
        self.setCurrentTerm = ballot.record

    def __getitem__(self, position: int) -> Entry:
        assert position == 0, "only the first entry is read by position"
        return b"", self._log.base, 0

    def add(self, content: bytes | Members, index: int, term: int) -> None:
        log = self._log
        assert index == log.last + 1
        # A term opens with the library's no-op, for which we restate the members.
        opening = term != log.last_term and not isinstance(content, Members)
        log.append(replace(log.members, term_id=self._create_id()) if opening else content, term)

    def deleteEntriesFrom(self, position: int) -> None:
        self._log.truncate(self._log.base + position)

    def setRaftCommitIndex(self, index: int) -> None:
        """Not stored: after a restart the leader says it again."""

    def onOneSecondTimer(self) -> None:
        pass


class _NoSockets:
    def poll(self, timeout: float) -> None:
        pass


class _Raft(SyncObj):  # type: ignore[misc]
    def __init__(
        self,
        member: str,
        log: Log,
        ballot: Ballot,
        outbox: _Outbox,
        batch_bytes: int,
        create_id: Callable[[], int],
    ) -> None:
        self.log = log
        self.batch_bytes = batch_bytes
        conf = SyncObjConf(
            autoTick=False,
            appendEntriesPeriod=NEVER,
            raftMinTimeout=4 * NEVER,
            raftMaxTimeout=5 * NEVER,
            connectionTimeout=5 * NEVER,
            leaderFallbackTimeout=5 * NEVER,
            appendEntriesBatchSizeBytes=1 << 62,  # Turns off its chunking, which pickles.
        )
        super().__init__(member, (), conf, nodeClass=_Node, transport=outbox)
        self._poller = _NoSockets()
        self._SyncObj__raftLog = _Journal(log, ballot, create_id)
        self._SyncObj__raftCurrentTerm = ballot.term
        self._SyncObj__votedForNodeId = ballot.vote
        self._SyncObj__raftCommitIndex = log.checkpoint
        self._SyncObj__raftLastApplied = 0
        self._SyncObj__connectedNodes = outbox.connected

    def _SyncObj__getCurrentLogIndex(self) -> int:
        return self.log.last

    def _SyncObj__getCurrentLogTerm(self) -> int:
        return self.log.last_term

    def _SyncObj__getEntries(
        self, start: int, count: int | None = None, size: int | None = None
    ) -> list[Entry]:
        log = self.log
        if not log.base <= start <= log.last:
            return []
        if size is not None:
            return log.entries(start, log.last + 1, self.batch_bytes)
        # It wants only a term, and whether a second entry follows: that is its cue to truncate.
        first = (b"", start, log.term_at(start))
        return [first] if count == 1 or start == log.last else [first, (b"", start + 1, 0)]

    def _SyncObj__connectedToAnyone(self) -> bool:
        return True

    def _checkCommandsToApply(self) -> None:
        """Proposals go straight to the log, and not through its queue."""

    def _SyncObj__applyLogEntries(self) -> bool:
        """The replica applies entries, outside the library's call stack."""
        return False

    def _SyncObj__tryLogCompaction(self) -> None:
        """The owner's checkpoints compact the log."""


class Library:
    def __init__(
        self, member: str, log: Log, ballot: Ballot, batch_bytes: int, create_id: Callable[[], int]
    ) -> None:
        self._member = member
        self._log = log
        self._ballot = ballot
        self._outbox = _Outbox()
        self._raft: Any = _Raft(member, log, ballot, self._outbox, batch_bytes, create_id)

    @property
    def is_leader(self) -> bool:
        return bool(self._raft._SyncObj__raftState == LEADER)

    @property
    def leader(self) -> str | None:
        leader = self._raft._SyncObj__raftLeader
        return None if leader is None else str(leader)

    @property
    def commit(self) -> int:
        commit: int = self._raft._SyncObj__raftCommitIndex
        return commit

    @commit.setter
    def commit(self, index: int) -> None:
        self._raft._SyncObj__raftCommitIndex = index

    def set_members(self, voters: Collection[str], others: Collection[str]) -> None:
        """Say whose votes and copies count, and who else is sent the log."""
        raft = self._raft
        raft._SyncObj__otherNodes = set(voters) - {self._member}
        raft._SyncObj__readonlyNodes = set(others)
        peers = raft._SyncObj__otherNodes | raft._SyncObj__readonlyNodes
        next_index, matched = raft._SyncObj__raftNextIndex, raft._SyncObj__raftMatchIndex
        raft._SyncObj__raftNextIndex = {peer: next_index.get(peer, self._log.last) for peer in peers}
        raft._SyncObj__raftMatchIndex = {peer: matched.get(peer, 0) for peer in peers}
        raft._SyncObj__lastResponseTime = dict.fromkeys(peers, NEVER)

    # Elections.

    def adopt(self, term: int) -> None:
        """Follow a newer term. A vote request that cannot win makes the library do so."""
        self.consider(self._member, VoteRequest(term, -1, -1))

    def stand(self) -> VoteRequest:
        members = self._log.members
        self.set_members(members.voters, members.learners)
        request = VoteRequest(self._ballot.term + 1, self._log.last_term, self._log.last)
        self._raft._SyncObj__raftElectionDeadline = -NEVER
        commit = self.commit
        self._raft.doTick()
        self.commit = commit  # A sole voter wins and commits in the same tick, before anything is durable.
        self._outbox.packets.clear()
        return request

    def consider(self, candidate: str, request: VoteRequest) -> bool:
        """True when the vote is granted."""
        packet = {
            "type": "request_vote",
            "term": request.term,
            "last_log_term": request.last_term,
            "last_log_index": request.last_index,
        }
        return self._deliver(_Node(candidate), packet) is not None

    def count_vote(self, voter: str) -> None:
        self._deliver(voter, {"type": "response_vote", "term": self._ballot.term})

    def step_down(self) -> None:
        self._raft._SyncObj__raftState = FOLLOWER
        self.forget_leader()

    def forget_leader(self) -> None:
        self._raft._SyncObj__raftLeader = None

    # Following.

    def follow(self, leader: str, commit: int) -> None:
        self._deliver(leader, {"type": "append_entries", "term": self._ballot.term, "commit_index": commit})

    def store(self, leader: str, previous_index: int, previous_term: int, entries: list[Entry]) -> bool:
        """Replace everything after the previous entry, if that entry is here."""
        if previous_index < self.commit:
            raise DivergenceError(leader, previous_index + 1)
        packet = {
            "type": "append_entries",
            "term": self._ballot.term,
            "commit_index": 0,
            "prevLogIdx": previous_index,
            "prevLogTerm": previous_term,
            "entries": entries,
        }
        reply = self._deliver(leader, packet)
        return bool(reply and reply["success"])

    # Leading.

    def propose(self, content: bytes | Members) -> None:
        self._log.append(content, self._ballot.term)

    def next_index(self, follower: str) -> int:
        index: int = self._raft._SyncObj__raftNextIndex[follower]
        return index

    def matched(self, follower: str) -> int:
        index: int = self._raft._SyncObj__raftMatchIndex.get(follower, 0)
        return index

    def next_append(self, follower: str, rewinds: int) -> Append:
        self._outbox.connected.add(follower)
        self._raft._SyncObj__sendAppendEntries()
        sent = self._outbox.packets.pop()
        return Append(
            sent["term"],
            rewinds,
            sent["commit_index"],
            sent["prevLogIdx"],
            sent["prevLogTerm"],
            sent["entries"],
            self._log.durable,
        )

    def accepted(self, follower: str, index: int) -> None:
        sending = self.next_index(follower)
        self._deliver(
            follower, {"type": "next_node_idx", "next_node_idx": index + 1, "success": True, "reset": False}
        )
        # The library has just gone back to the acknowledged entry, and would resend all that is in flight.
        self.send_from(follower, max(sending, index + 1))

    def reset_matched(self, follower: str) -> None:
        self._raft._SyncObj__raftMatchIndex[follower] = 0

    def send_from(self, follower: str, index: int) -> None:
        self._raft._SyncObj__raftNextIndex[follower] = index

    def majority_index(self) -> int:
        """The last entry of this term that a majority has, taking the leader's copy as durable."""
        commit = self.commit
        self._raft.doTick()
        index, self.commit = self.commit, commit
        return index

    def _deliver(self, sender: str, packet: Packet) -> Packet | None:
        self._raft._SyncObj__onMessageReceived(sender, packet)
        return self._outbox.packets.pop() if self._outbox.packets else None
