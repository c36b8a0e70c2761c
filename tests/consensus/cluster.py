"""Replicas on a perfect network, moved by hand, for tests that read as a script."""

import random
from collections import deque

from leveret.consensus import Replica, Tuning, messages
from tests.simulator.memory_store import MemoryStore

TICK = 0.05


class Member:
    """Its state is the list of payloads that it has applied."""

    def __init__(self, cluster, name, founders, store):
        self.name = name
        self.store = store
        self.woken = True
        self.frozen = self.disk_stalled = False
        self.inbox = deque()
        self.installs = 0
        self.replica = Replica(
            name,
            founders,
            store,
            self,
            lambda to, data: cluster.send(name, to, data),
            self.wake,
            lambda: cluster.now,
            random.Random(f"{cluster.seed}{name}"),
            cluster.tuning,
        )
        self.load()

    def wake(self):
        self.woken = True

    def load(self):
        self.applied = dict(self.store.scan(self.replica.state_table, b"", None, 1 << 30, 1 << 40))

    def apply(self, index, payload):
        self.applied[index.to_bytes(8)] = bytes(payload)

    def installed(self):
        self.installs += 1
        self.load()

    def checkpoint(self):
        self.replica.checkpoint(dict(self.applied), [], lambda: None)

    @property
    def payloads(self):
        return list(self.applied.values())

    def step(self):
        writing = bool(self.store.queued) and not self.disk_stalled
        if self.frozen or not (self.inbox or self.woken or writing):
            return False
        while self.inbox:
            self.replica.receive(*self.inbox.popleft())
        if writing:
            self.store.sync()
            self.store.report()
        if self.woken:
            self.woken = False
            self.replica.flush()
        return True


class Cluster:
    def __init__(self, founders="abc", seed=0, **tuning):
        self.now = 0.0
        self.seed = seed
        self.tuning = Tuning(**tuning)
        self.members = {}
        self.sent = []
        self.filter = lambda sender, to, data: data
        for name in founders:
            self.start(name, founders)

    def start(self, name, founders=(), store=None):
        self.members[name] = Member(self, name, list(founders), store or MemoryStore())
        return self.members[name]

    def kill(self, member):
        self.members.pop(member.name, None)
        member.store.cut_power()

    def restart(self, member):
        self.kill(member)
        return self.start(member.name, store=member.store)

    def isolate(self, *members):
        names = {member.name for member in members}
        self.filter = lambda sender, to, data: data if (sender in names) == (to in names) else None

    def heal(self):
        self.isolate()

    def send(self, sender, to, data):
        self.sent.append((sender, to, messages.decode(data)))
        if to in self.members and (data := self.filter(sender, to, data)):
            self.members[to].inbox.append((sender, data))

    def sent_of(self, kind, to=None):
        return [m for _, receiver, m in self.sent if type(m) is kind and (to is None or receiver == to.name)]

    def settle(self):
        for _ in range(100_000):
            if not sum(member.step() for member in self.members.values()):
                return
        raise AssertionError("the replicas never fall silent")

    def run(self, seconds):
        for _ in range(round(seconds / TICK)):
            self.settle()
            self.now += TICK
            for member in self.members.values():
                if not member.frozen:
                    member.replica.tick()
        self.settle()

    def run_until(self, condition, seconds=10):
        self.settle()
        deadline = self.now + seconds
        while not (result := condition()):
            assert self.now < deadline, "the condition was never met"
            self.run(TICK)
        return result

    @property
    def leader(self):
        leaders = [m for m in self.members.values() if m.replica.is_leader and not m.frozen]
        return max(leaders, key=lambda member: member.replica.term, default=None)

    def elect(self):
        """The leader, and then the others."""
        leader = self.run_until(lambda: self.leader)
        return leader, *(member for member in self.members.values() if member is not leader)

    def propose(self, *payloads):
        for payload in payloads:
            assert self.leader.replica.propose(payload)
            self.settle()

    def reconcile(self, voters, learners=""):
        def reached():
            if leader := self.leader:
                leader.replica.reconcile(voters, learners)
                self.settle()
                return (leader.replica.voters, leader.replica.learners) == (tuple(voters), tuple(learners))
            return False

        self.run_until(reached)
