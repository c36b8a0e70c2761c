"""One seed: a storm of faults, and then a calm in which the group must recover."""

import math
from collections import Counter

from tests.simulator.broker import BrokerWorkload
from tests.simulator.faults import Faults
from tests.simulator.ledger import LedgerWorkload
from tests.simulator.world import World

STORM = 6.0
PATIENCE = 20.0


class Scenario:
    def __init__(self, seed, workload):
        self.reached = Counter(seeds=1)
        self.world = World(seed, self.reached)
        self.faults = Faults(self.world)
        self.workload = self.world.workload = workload(self.world)

    @property
    def members(self):
        return [self.world.nodes[name] for name in self.faults.voters + self.faults.learners]

    def leader(self):
        """The leader, if it has the wanted members and they all follow it."""
        wanted = tuple(sorted(self.faults.voters)), tuple(sorted(self.faults.learners))
        for leader in self.world.leaders():
            if all(
                node.program
                and (node.replica.voters, node.replica.learners) == wanted
                and (node.replica.leader, node.replica.term) == (leader.name, leader.replica.term)
                for node in self.members
            ):
                return leader
        return None

    def expect_progress(self, failure):
        before = self.workload.progress()
        self.world.run_until(lambda: self.workload.progress() > before, PATIENCE, failure)

    def run(self):
        world = self.world
        self.faults.begin()
        world.run(STORM)
        self.faults.end()
        world.run(0.3)
        world.run_until(self.leader, PATIENCE, "the group never reached the members that it should have")
        self.expect_progress("the group never committed again")
        if len(self.faults.voters) > 1:
            trial = world.rng.choice([self.rejoin_quietly, self.lose_the_leaders_disk, self.hand_over, None])
            if trial:
                world.run(
                    2.0 if world.stragglers else 1.0
                )  # The storm's last messages are still on their way.
                world.run_until(self.leader, PATIENCE, "the group lost its leader")
                leader = self.leader()
                trial(leader, world.nodes[min(set(self.faults.voters) - {leader.name})])
        self.workload.finish()
        world.run_until(self.finished, PATIENCE, "the replicas never converged")
        self.workload.check(self.members)
        for node in world.running():
            assert node.replica.pinned or not node.store.open_views, "a view was left open"
        return self.reached

    def converged(self):
        leader = self.leader()
        return leader and all(
            node.replica.applied_index == leader.replica.last_index for node in self.members
        )

    def finished(self):
        return self.converged() and self.workload.finished(self.members)

    def rejoin_quietly(self, leader, follower):
        term = leader.replica.term
        self.world.cut.add((leader.name, follower.name))
        self.world.run(0.9)
        self.world.cut.clear()
        self.world.run(0.2)
        assert leader.replica.is_leader and leader.replica.term == term, (
            "a cut-off follower deposed the leader"
        )

    def lose_the_leaders_disk(self, leader, follower):
        leader.disk_stalled_until = math.inf
        self.world.run(0.1)
        self.expect_progress("a leader with a stalled disk blocked the group")
        leader.disk_stalled_until = 0.0

    def hand_over(self, leader, follower):
        def load():
            if leader.replica.is_leader:
                self.workload.propose(leader)
                leader.after(0.001, load)

        self.world.run_until(self.converged, PATIENCE, "the replicas never converged")
        leader.after(0, load)
        leader.after(0.01, leader.replica.transfer, follower.name)
        self.world.run_until(lambda: follower.replica.is_leader, 0.3, "a transfer failed under load")


WORKLOADS = {"ledger": LedgerWorkload, "broker": BrokerWorkload}


def simulate(seed, workload="ledger"):
    """Raises if the seed breaks an invariant. Returns a count of what it reached."""
    return Scenario(seed, WORKLOADS[workload]).run()
