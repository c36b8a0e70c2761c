"""What must hold after every step, whatever the workload."""

from collections import Counter

from leveret.consensus import messages
from leveret.consensus.ballot import Ballot
from leveret.consensus.disk import Disk
from leveret.consensus.log import Outline, record_key, table_names


def disk_holds(store, index, term):
    outline = Outline.read(store)
    if outline is None or index < outline.marks[0].index:
        return outline is not None
    stored = index <= outline.checkpoint or store.recovered(table_names(outline.tables)[0], record_key(index))
    return stored is not None and outline.mark_before(index).term == term


class Invariants:
    def __init__(self, world):
        self.world = world
        self.leaders = {}  # By term.
        self.votes = {}
        self.terms = {0: 0}  # Of the committed entries that some replica's commit index has rested on.
        self.commit = self.committed_in = 0
        self.members = None
        self.commits = {}
        self.keeps = {}  # The last committed entry whose majority included each disk.
        self.unanswered = Counter()
        self.appends = {}  # The last on each link in each term.
        self.rejections = set()  # Those that caused a rewind.

    def started(self, node):
        self.commits[node] = 0

    def heard(self, node, sender):
        self.unanswered[node.name, sender] = 0

    def receiving(self, node, sender, message):
        self.heard(node, sender)
        return node.replica._leadership._rewinds if node.replica.is_leader else None

    def received(self, node, sender, message, rewinds):
        replica, kind = node.replica, type(message)
        if rewinds is None or not replica.is_leader:
            return
        if kind is messages.Rejected and replica._leadership._rewinds > rewinds:
            rejection = sender, message.term, message.rewinds
            assert rejection not in self.rejections, "one rejection caused two rewinds"
            self.rejections.add(rejection)
        elif kind is messages.Accepted and (index := replica.matched(sender)) > self.commit:
            overruled = max(self.leaders) > replica.term
            stored = disk_holds(self.world.nodes[sender].store, index, replica._log.term_at(index))
            assert stored or overruled, "the leader counts a copy that does not exist"

    def sent(self, node, to, message):
        kind = type(message)
        if kind is messages.Append:
            self.lead(node, message.term)
            self.unanswered[node.name, to] += 1
            assert self.unanswered[node.name, to] <= self.world.tuning.window + 1, "a follower is flooded"
            link = node, to, message.term
            rewinds, sent = self.appends.get(link, (0, 0))
            assert message.previous_index >= sent or message.rewinds > rewinds, "entries were sent twice"
            self.appends[link] = message.rewinds, message.previous_index + len(message.entries)
        elif kind is messages.Accepted and message.index >= node.replica._log.base:
            term = node.replica._log.term_at(message.index)
            assert disk_holds(node.store, message.index, term), "an acknowledgement ran ahead of the disk"
        elif kind is messages.Vote or kind is messages.VoteRequest:
            self.unanswered[node.name, to] = 0
            choice = to if kind is messages.Vote else node.name
            assert self.votes.setdefault((node.name, message.term), choice) == choice, "two votes in a term"
            stored = Ballot(Disk(node.store, None, None))
            durable = stored.term > message.term or (stored.term, stored.vote) == (message.term, choice)
            assert durable, "a vote ran ahead of the disk"

    def synced(self, node):
        if index := self.keeps.get(node):
            assert disk_holds(node.store, index, self.terms[index]), "a committed entry left a disk"

    def stepped(self, node):
        replica = node.replica
        commit = replica.commit_index
        if replica.is_leader:
            *_, earlier, latest = [None, *replica._log.outline.marks[-2:]]
            if earlier and earlier.term == latest.term:
                assert earlier.index <= commit, "members changed before the last change was committed"
            if replica.matched(node.name) >= latest.index:
                self.lead(node, replica.term)
        if commit != self.commits[node]:
            assert commit > self.commits[node], "a commit index went back"
            self.commits[node] = commit
            if commit > self.commit:
                self.committed(node, commit)
            assert replica._log.holds(commit, self.terms[commit]), "replicas committed different entries"

    def lead(self, node, term):
        if term not in self.leaders:
            self.leaders[term] = node, node.life
            self.world.reached["elections"] += 1
            for member in self.world.nodes:
                self.unanswered[node.name, member] = 0
            voters = node.replica.voters
            votes = sum(voter == node.name or self.votes.get((voter, term)) == node.name for voter in voters)
            assert 2 * votes > len(voters), "a leader was elected by a minority"
            complete = node.replica._log.holds(self.commit, self.terms[self.commit])
            assert complete or term < self.committed_in, "a leader lacks a committed entry"
        assert self.leaders[term] == (node, node.life), "two leaders in a term"

    def committed(self, node, commit):
        replica, log = node.replica, node.replica._log
        if replica.is_leader:
            self.lead(node, replica.term)
        else:
            self.world.reached["commits by followers"] += 1
        assert log.term_at(commit) == replica.term, "an older term's entry was committed by count"
        assert log.holds(self.commit, self.terms[self.commit]), "a committed entry was replaced"
        nodes = [self.world.nodes[voter] for voter in replica.voters]
        holders = [other for other in nodes if disk_holds(other.store, commit, replica.term)]
        assert 2 * len(holders) > len(nodes), "a committed entry is not on a majority of disks"
        self.keeps.update(dict.fromkeys(holders, commit))
        for index in range(self.commit + 1, commit + 1):
            mark = log.outline.mark_before(max(index, log.base))
            self.terms[index] = mark.term
            self.world.reached["membership changes"] += self.members != mark.members
            self.members = mark.members
        self.world.reached["commits"] += commit - self.commit
        self.commit, self.committed_in = commit, replica.term
