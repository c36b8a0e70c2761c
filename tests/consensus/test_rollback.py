"""Replicas whose store is an older copy."""

import copy

import pytest

from leveret import consensus
from leveret.consensus.messages import Poll, Vote, VoteRequest, encode
from tests.consensus.cluster import Cluster


def copy_store(cluster, member):
    cluster.settle()
    return copy.deepcopy(member.store)


def restore_store(cluster, member, store, is_detected=True):
    cluster.kill(member)
    member = cluster.start(member.name, store=store)
    if is_detected:
        member.replica.start_recovery()
    return member


def test_leader_refills_a_follower_that_has_forgotten_what_it_acknowledged():
    cluster = Cluster()
    leader, follower, _ = cluster.elect()
    store, term = copy_store(cluster, follower), leader.replica.term
    cluster.propose(b"one", b"two")
    follower = restore_store(cluster, follower, store, is_detected=False)
    cluster.run_until(lambda: follower.payloads == [b"one", b"two"])
    cluster.run_until(lambda: not follower.replica.is_recovering)
    assert (cluster.leader, leader.replica.term) == (leader, term)


def test_recovering_replica_neither_campaigns_nor_votes_while_a_voter_is_silent():
    cluster = Cluster()
    leader, restored, lagging = cluster.elect()
    store = copy_store(cluster, restored)
    cluster.isolate(lagging)
    cluster.propose(b"confirmed")
    cluster.kill(leader)
    restored = restore_store(cluster, restored, store)
    cluster.heal()
    cluster.sent.clear()
    cluster.run(5)
    assert cluster.leader is None
    assert [m for sender, _, m in cluster.sent if sender == restored.name and type(m) in (Poll, Vote)] == []
    assert restored.replica.get_awaited_voters() == [leader.name]

    cluster.restart(leader)
    cluster.run_until(lambda: restored.payloads == lagging.payloads == [b"confirmed"])


def test_recovered_replica_does_not_vote_again_in_the_highest_term():
    cluster = Cluster()
    leader, restored, other = cluster.elect()
    store = copy_store(cluster, restored)
    leader.replica.transfer(other.name)
    cluster.run_until(lambda: cluster.leader is other)
    restored = restore_store(cluster, restored, store)
    cluster.run_until(lambda: not restored.replica.is_recovering)
    restored = cluster.restart(restored)
    cluster.sent.clear()
    restored.replica.receive(leader.name, encode(VoteRequest(other.replica.term, 99, 99)))
    cluster.settle()
    assert cluster.sent_of(Vote) == []


def test_majority_of_intact_voters_is_enough_to_recover():
    cluster = Cluster("abcde")
    _, restored, stopped, *_ = cluster.elect()
    store = copy_store(cluster, restored)
    cluster.propose(b"one")
    cluster.kill(stopped)
    restored = restore_store(cluster, restored, store)
    cluster.run_until(lambda: not restored.replica.is_recovering and restored.payloads == [b"one"])


@pytest.mark.parametrize("seed", range(5))
def test_newest_log_wins_when_every_store_is_a_copy(seed):
    cluster = Cluster(seed=seed)
    leader, *followers = cluster.elect()
    stores = [copy_store(cluster, follower) for follower in followers]
    cluster.propose(b"one")
    stores.append(copy_store(cluster, leader))
    members = [restore_store(cluster, *pair) for pair in zip([*followers, leader], stores, strict=True)]
    cluster.run_until(lambda: all(member.payloads == [b"one"] for member in members))
    cluster.run_until(lambda: not any(member.replica.is_recovering for member in members))


@pytest.mark.parametrize("is_compacted", [False, True])
@pytest.mark.parametrize("is_term_reused", [False, True])
def test_diverged_replica_stops_with_its_log_unchanged(is_compacted, is_term_reused):
    cluster = Cluster(tail_entries=0)
    lagging, restored, diverged = cluster.elect()
    cluster.propose(b"common")
    store = copy_store(cluster, restored)
    cluster.kill(lagging)
    cluster.run_until(lambda: cluster.leader)
    cluster.propose(b"lost")
    diverged.checkpoint()
    cluster.settle()
    cluster.kill(diverged)
    restore_store(cluster, restored, store, is_detected=False)
    cluster.restart(lagging)
    leader, follower = cluster.elect()
    if not is_term_reused:
        leader.replica.transfer(follower.name)
        cluster.run_until(lambda: cluster.leader is follower)
    assert (cluster.leader.replica.term == diverged.replica.term) == is_term_reused
    cluster.propose(b"later", b"latest")
    if is_compacted:
        cluster.run(6)
        cluster.leader.checkpoint()
        cluster.settle()
        assert cluster.leader.replica.compacted > diverged.replica.last_index + 1

    diverged = cluster.restart(diverged)
    with pytest.raises(consensus.DivergenceError) as raised:
        cluster.run(2)
    assert raised.value.first_index == 3
    assert diverged.payloads == [b"common", b"lost"]
