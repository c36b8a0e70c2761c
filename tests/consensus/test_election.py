import pytest

from leveret.consensus.messages import Poll
from tests.consensus.cluster import Cluster


def test_a_sole_voter_leads_without_a_tick():
    cluster = Cluster("a")
    cluster.settle()
    cluster.propose(b"one")
    assert cluster.leader.payloads == [b"one"]


@pytest.mark.parametrize("founders", ["abc", "abcde"])
@pytest.mark.parametrize("seed", range(20))
def test_a_frozen_leader_is_replaced_within_a_second(founders, seed):
    cluster = Cluster(founders, seed)
    leader, *_ = cluster.elect()
    leader.frozen = True
    assert cluster.run_until(lambda: cluster.leader, seconds=1)


def test_a_lost_link_to_the_leader_brings_a_quick_election():
    cluster = Cluster()
    leader, *followers = cluster.elect()
    cluster.kill(leader)
    for follower in followers:
        follower.replica.peer_lost(leader.name)
        cluster.settle()
    assert cluster.run_until(lambda: cluster.leader, seconds=0.1)


def test_one_followers_lost_link_does_not_depose_the_leader():
    cluster = Cluster()
    leader, follower, _ = cluster.elect()
    term = leader.replica.term
    cluster.filter = lambda sender, to, data: None if {sender, to} == {leader.name, follower.name} else data
    follower.replica.peer_lost(leader.name)
    cluster.run(5)
    cluster.heal()
    cluster.run(1)
    assert (follower.replica.leader, follower.replica.term) == (leader.name, term)


def test_a_stalled_loop_concludes_nothing_from_the_silence():
    cluster = Cluster()
    leader, follower, _ = cluster.elect()
    cluster.sent.clear()
    for _ in range(5):
        cluster.now += 30
        cluster.run(0.2)
    assert leader.replica.is_leader and not cluster.sent_of(Poll)
    assert leader.replica.silence(follower.name) < 0.2


def test_a_loop_that_is_always_late_still_replaces_a_dead_leader():
    cluster = Cluster()
    cluster.kill(cluster.elect()[0])
    for _ in range(10):
        cluster.now += 0.3
        cluster.run(0.05)
    assert cluster.leader


def test_a_leader_without_a_majority_steps_down():
    cluster = Cluster()
    leader, *_ = cluster.elect()
    cluster.isolate(leader)
    cluster.run(0.8)
    assert (leader.replica.is_leader, leader.replica.leader) == (False, None)


def test_a_leader_whose_disk_stalls_gives_way():
    cluster = Cluster()
    leader, *followers = cluster.elect()
    leader.disk_stalled = True
    cluster.propose(b"one")
    cluster.run_until(lambda: followers[0].payloads == [b"one"], seconds=4)
    assert cluster.leader in followers


def test_a_transfer_pauses_proposals_and_loses_none():
    cluster = Cluster()
    leader, _, successor = cluster.elect()
    assert leader.replica.propose(b"one")
    leader.replica.transfer(successor.name)
    assert not leader.replica.propose(b"two")
    cluster.settle()
    assert (cluster.leader, successor.payloads) == (successor, [b"one"])


def test_proposals_resume_when_a_transfer_fails():
    cluster = Cluster()
    leader, dead, _ = cluster.elect()
    cluster.kill(dead)
    leader.replica.transfer(dead.name)
    assert cluster.run_until(lambda: leader.replica.propose(b"one"), seconds=1)


@pytest.mark.parametrize("willing", [1, 2])
def test_resigned_members_pass_leadership_to_the_one_that_stays(willing):
    cluster = Cluster()
    members = cluster.elect()
    for member in members:
        if member is not members[willing]:
            member.replica.resign()
    cluster.run(1)
    assert cluster.leader is members[willing]


def test_a_sole_voter_that_resigns_serves_until_it_stops():
    cluster = Cluster("a")
    (member,) = cluster.elect()
    member.replica.resign()
    cluster.run(1)
    cluster.propose(b"one")
    assert member.payloads == [b"one"]


@pytest.mark.parametrize("seed", range(10))
def test_disks_slower_than_the_election_timeout_still_elect_a_leader(seed):
    cluster = Cluster(seed=seed)
    for _ in range(5):
        for member in cluster.members.values():
            member.disk_stalled = True
        cluster.run(1.5)
        for member in cluster.members.values():
            member.store.sync()
            member.store.report()
    assert cluster.leader.replica.term <= 2


@pytest.mark.parametrize(("slow", "hands_over"), [((0,), True), ((0, 1), False), ((0, 1, 2), False)])
def test_a_leader_with_a_slow_disk_hands_over_only_to_a_faster_majority(slow, hands_over):
    cluster = Cluster()
    members = cluster.elect()
    term, syncing = members[0].replica.term, dict.fromkeys(slow, 0)
    for position in slow:
        members[position].disk_stalled = True
    for step in range(100):
        cluster.leader.replica.propose(b"load")
        cluster.run(0.05)
        for position in slow:
            if step % 10 == 3 * position:  # Half a second for each sync, and out of step with the others.
                store = members[position].store
                store.sync(syncing[position])
                store.report()
                syncing[position] = len(store.queued)
    assert (cluster.leader is not members[0], cluster.leader.replica.term - term) == (hands_over, hands_over)
