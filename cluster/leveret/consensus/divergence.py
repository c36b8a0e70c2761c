"""Detects that a leader's log contradicts entries which this replica knows to be committed.

Raft rules that out, unless a voter has forgotten its state without being able to notice, as after a
filesystem snapshot was restored. The same term can then have two leaders, so each term also has an id.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter

from leveret.consensus.messages import TermStart


class DivergenceError(RuntimeError):
    """Following the leader would discard committed entries. The store is unchanged."""

    def __init__(self, leader: str, first_index: int) -> None:
        super().__init__(f"the log of leader {leader} differs from entry {first_index} on")
        self.leader = leader
        self.first_index = first_index  # The logs are equal before this index.


def check_histories(
    local: Sequence[TermStart], commit_index: int, leader: str, remote: Sequence[TermStart]
) -> None:
    """Raise DivergenceError if the leader's term history, `remote`, contradicts the `local` one."""
    local_start, remote_start = _find_term_start(local, commit_index), _find_term_start(remote, commit_index)
    remote_by_term = {start.term: start for start in remote}
    if (local_start and remote_start and not _is_same_term(local_start, remote_start)) or any(
        not _is_same_term(start, remote_by_term.get(start.term, start)) for start in local
    ):
        raise DivergenceError(leader, _find_first_difference(local, remote))


def _find_term_start(history: Sequence[TermStart], index: int) -> TermStart | None:
    position = bisect_right(history, index, key=attrgetter("index"))
    return history[position - 1] if position else None


def _is_same_term(first: TermStart, second: TermStart) -> bool:
    return first.term == second.term and (first.id == second.id or not first.id or not second.id)


def _find_first_difference(local: Sequence[TermStart], remote: Sequence[TermStart]) -> int:
    """Where the last common term ends in either log; 1 if the histories have no term in common."""
    ends = [
        min((start.index for start in (local_next, remote_next) if start), default=local_start.index)
        for local_start, local_next in pairwise([*local, None])
        for remote_start, remote_next in pairwise([*remote, None])
        if local_start and remote_start and _is_same_term(local_start, remote_start)
    ]
    return max(ends, default=1)
