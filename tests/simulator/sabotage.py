"""Ways to break the product for the length of a `with` block, which prove that the simulator notices."""

import inspect
import sys
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

from leveret.consensus.election import Election
from leveret.consensus.following import Following
from leveret.consensus.leadership import Leadership
from leveret.consensus.library import Library, _Raft
from leveret.consensus.log import Log
from leveret.consensus.replica import Replica
from leveret.consensus.snapshot import IncomingSnapshots, OutgoingSnapshot
from leveret.machine.publishers import Publishers
from leveret.machine.virtual_host import VirtualHost


class Edit(NamedTuple):
    owner: type
    method: str
    old: str
    new: str


EDITS = {
    "1: a checkpoint is one write": Edit(
        Log,
        "save_checkpoint",
        "self._disk.write([*self._take_changes(), *changes], written)",
        "self._disk.write(self._take_changes()); self._disk.write(changes, written)",
    ),
    "1: a truncation reaches the disk": Edit(
        Log, "truncate", "self._unwritten[record_key(index)] = None", "pass"
    ),
    "1: a truncation lowers the durable index": Edit(
        Log, "truncate", "min(self.durable, self.last)", "self.durable"
    ),
    "1: a jot waits for the entries before it": Edit(Log, "flush", "self.durable == previous and ", ""),
    "1: a truncation shortens the unfinished jot": Edit(
        Log, "truncate", "min(self._jot_end, self.last)", "self._jot_end"
    ),
    "1: a jotted entry stays in memory until it can be read": Edit(
        Log, "_evict", "self._readable", "self.durable"
    ),
    "2: a vote waits for the disk": Edit(
        Election, "vote_requested", "context.ballot.once_durable(vote)", "vote()"
    ),
    "2: a candidate waits for the disk": Edit(
        Election, "stand", "self._context.ballot.once_durable(ask)", "ask()"
    ),
    "2: an acknowledgement waits for the disk": Edit(Following, "_safe_index", "log.durable", "log.last"),
    "2: a sole voter sends nothing before its term is durable": Edit(
        Leadership, "_may_send", "self._members_settled()", "True"
    ),
    "3: a leader commits only what it has synced": Edit(
        Leadership, "_advance_commit", "log.durable", "log.last"
    ),
    "3: a leader commits only entries of its term": Edit(
        Leadership, "_advance_commit", " and index >= self._first_index", ""
    ),
    "3: a leader whose disk stalls steps down": Edit(
        Leadership, "check_timeouts", " and not context.disk.stalled(tuning.disk_stall)", ""
    ),
    "4: a message of an older term is dropped": Edit(Replica, "_meet_term", "return False", "return True"),
    "4: a reply of an older term is dropped": Edit(
        Replica, "_meet_term", "return False", "return type(message) in FROM_FOLLOWER"
    ),
    "4: a newer term is adopted": Edit(Replica, "_meet_term", "self._library.adopt(message.term)", "pass"),
    "5: entries already held are stripped": Edit(Following, "_store", "not log.holds(index, term)", "True"),
    "5: only the verified index is acknowledged": Edit(
        Following, "_safe_index", "self._verified", "self._context.log.last"
    ),
    "6: a commit index is capped": Edit(Following, "commit", "min(index, self._verified)", "index"),
    "6: a follower counts only its synced copy": Edit(
        Following, "commit", "self._safe_index()", "self._verified"
    ),
    "6: a follower counts only the leader's synced copy": Edit(
        Library, "next_append", "self._log.durable", "self._log.last"
    ),
    "6: two disks commit only where they are a majority": Edit(
        Log, "committed_by", "mark.members.is_majority({leader, follower})", "True"
    ),
    "6: two disks commit only entries of the term": Edit(
        Log, "committed_by", "index >= mark.index and mark.term == term and ", ""
    ),
    "7: a success never lowers the next index": Edit(
        Library, "accepted", "max(sending, index + 1)", "index + 1"
    ),
    "7: one rejection causes one rewind": Edit(
        Leadership, "receive", "Rejected() if message.rewinds >= follower.rewound_at", "Rejected()"
    ),
    "7: batches in flight are bounded": Edit(Leadership, "_may_append", ">= tuning.window", ">= 1000"),
    "7: a slice has two entries where there are two": Edit(
        _Raft, "_SyncObj__getEntries", "count == 1 or start == log.last", "True"
    ),
    "8: an exception in apply stops the replica": Edit(Replica, "_apply", "self._stopped = True", "pass"),
    "9: a chunk is checked": Edit(
        IncomingSnapshots, "receive", "xxh3_64_intdigest(chunk.content) != chunk.checksum", "False"
    ),
    "9: a snapshot is acknowledged once installed": Edit(
        IncomingSnapshots,
        "receive",
        "if rows.last:",
        "if rows.last: context.send(following.leader, messages.Accepted(chunk.term, rows.checkpoint.index))\n"
        "            if rows.last:",
    ),
    "9: a snapshot pins its records": Edit(Leadership, "pinned", "any(", "False and any("),
    "9: a snapshot waits for earlier deletions": Edit(
        OutgoingSnapshot, "__init__", "context.disk.write([], self._open)", "self._open()"
    ),
    "9: a snapshot starts in empty tables": Edit(IncomingSnapshots, "_clear_spare_tables", "True", "False"),
    "10: a poll comes before an election": Edit(
        Election, "poll_answered", "self._context.log.members.is_majority(self._support)", "True"
    ),
    "10: a transfer pauses proposals": Edit(Replica, "propose", " or self._leadership.successor", ""),
    "members: a voter counts once": Edit(Election, "vote_received", " and sender not in votes", ""),
    "members: learners do not count": Edit(
        Leadership, "_track_members", "set_members(members.voters,", "set_members(current,"
    ),
    "members: a leader first commits in its term": Edit(
        Leadership,
        "reconcile",
        "not self._members_settled()",
        "not (self._members_settled() or self._log.members_index == self._first_index)",
    ),
    "members: one change at a time": Edit(Leadership, "reconcile", " or not self._members_settled()", ""),
}

BROKER_FAULTS = {
    "a retry is taken for a new request": mock.patch.object(Publishers, "begin", return_value=True),
    "live bodies are collected": mock.patch.object(VirtualHost, "live_records", return_value={}),
    "an ended lease keeps its deliveries": mock.patch.object(VirtualHost, "lease_ended"),
}


@contextmanager
def switched_off(rule):
    """Runs one method from edited source."""
    owner, method, old, new = EDITS[rule]
    original = vars(owner)[method]
    source = inspect.getsource(getattr(original, "fget", original))
    if source.count(old) != 1:
        raise LookupError(f"{owner.__name__}.{method} does not have exactly one {old!r}")
    names = {**vars(sys.modules[owner.__module__]), "messages": sys.modules["leveret.consensus.messages"]}
    exec(f"class Edited:\n{source.replace(old, new)}", names)
    with mock.patch.object(owner, method, vars(names["Edited"])[method]):
        yield
