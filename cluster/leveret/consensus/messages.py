"""What replicas say to each other."""

import msgspec

from leveret.storage.store import Row


class Members(msgspec.Struct, frozen=True, array_like=True):
    """Who is in the group. As an entry it takes effect once appended, and each term opens with one."""

    voters: tuple[str, ...] = ()
    learners: tuple[str, ...] = ()
    term_id: int = 0  # In the entry that opens a term: tells apart two leaderships with the same term.

    def __len__(self) -> int:
        """The size of its payload, which the library asks of every entry."""
        return 0

    def is_majority(self, members: set[str]) -> bool:
        return 2 * len(members.intersection(self.voters)) > len(self.voters)


class Mark(msgspec.Struct, frozen=True, array_like=True):
    """The term and the members in force at an index."""

    index: int
    term: int
    members: Members


class TermStart(msgspec.Struct, frozen=True, array_like=True):
    index: int
    term: int
    id: int  # 0 if unknown.


Entry = tuple[bytes | Members, int, int]  # Content, index and term, in the library's order.


class Message(msgspec.Struct, array_like=True, gc=False):
    term: int


class Poll(Message, tag=1):
    """The pre-vote: would you vote for me in the next term?"""

    last_term: int
    last_index: int


class PollReply(Message, tag=2):
    granted: bool


class VoteRequest(Message, tag=3):
    last_term: int
    last_index: int


class Vote(Message, tag=4):
    pass


class TakeOver(Message, tag=5):
    """The leader asks a follower that has its whole log to stand at once."""


class Append(Message, tag=6):
    rewinds: int  # Echoed, so that the leader can tell a rejection that it has already acted on.
    commit: int
    previous_index: int
    previous_term: int
    entries: list[Entry]
    synced: int = 0  # The leader's own disk holds its log up to here.
    everywhere: int = 0  # And every member's up to here.
    term_history: tuple[TermStart, ...] = ()  # The leader's, in a probe.


class Accepted(Message, tag=7):
    index: int  # Equal to the leader's log up to here, and durable.
    prompt: bool = False  # Its disk is quick.
    attended: bool = True  # Clients there wait for what it applies.


class Rejected(Message, tag=8):
    rewinds: int
    index: int  # The follower's last entry that may still match.
    index_term: int


class Commit(Message, tag=9):
    """A new `commit` or `synced`, when no append is there to carry it. It has no reply."""

    commit: int
    synced: int = 0


class Heartbeat(Message, tag=10):
    rewinds: int
    commit: int
    sent: int
    everywhere: int = 0


class Alive(Message, tag=11):
    """Answers a heartbeat without waiting for the disk. Also tells a deposed leader the new term."""

    rewinds: int = 0
    accepted: int = 0
    missing: bool = False  # Something up to the heartbeat's `sent` never arrived.


class Chunk(Message, tag=12):
    snapshot: int  # Rises with each snapshot that the leader starts in its term.
    number: int
    content: bytes  # An encoded `Rows`.
    checksum: int


class Rows(msgspec.Struct, array_like=True):
    checkpoint: Mark
    state: list[Row]
    records: list[Row]
    last: bool
    term_history: tuple[TermStart, ...] = ()  # The leader's.


class ChunksStored(Message, tag=13):
    snapshot: int
    count: int | None  # None: the follower knows nothing of this snapshot, so it must start again.


class Piece(Message, tag=14):
    digest: int  # Of the whole message, which it names.
    total: int
    start: int
    content: memoryview


class LogQuery(Message, tag=15):
    """From a replica that may have been rolled back. It is answered whatever its term."""

    query_id: int


class LogReport(Message, tag=16):
    query_id: int
    last_term: int
    last_index: int
    members: Members
    is_recovering: bool


class RollbackNotice(Message, tag=17):
    """The follower has rejected entries that it once acknowledged."""


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(
    Poll
    | PollReply
    | VoteRequest
    | Vote
    | TakeOver
    | Append
    | Accepted
    | Rejected
    | Commit
    | Heartbeat
    | Alive
    | Chunk
    | ChunksStored
    | Piece
    | LogQuery
    | LogReport
    | RollbackNotice
).decode
