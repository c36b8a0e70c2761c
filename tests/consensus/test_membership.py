import pytest

from leveret.consensus.messages import Append, Members
from tests.consensus.cluster import Cluster


def history(cluster):
    """Each membership that was sent, as "voters+learners"."""
    entries = {index: content for append in cluster.sent_of(Append) for content, index, _ in append.entries}
    members = [entries[index] for index in sorted(entries) if isinstance(entries[index], Members)]
    return list(dict.fromkeys(f"{''.join(each.voters)}+{''.join(each.learners)}" for each in members))


def test_a_wiped_member_is_removed_after_its_replacement_catches_up_and_before_it_votes():
    cluster = Cluster()
    cluster.elect()
    cluster.propose(b"one")
    cluster.kill(cluster.members["c"])
    newcomer = cluster.start("d")
    cluster.reconcile("abd")
    assert history(cluster) == ["abc+", "abc+d", "ab+d", "abd+"]
    assert newcomer.payloads == [b"one"]


def test_a_group_grows_from_one_to_five_and_moves_to_another_one():
    cluster = Cluster("a")
    cluster.elect()
    cluster.propose(b"one")
    for name in "bcdef":
        cluster.start(name)
    cluster.reconcile("abcde")
    cluster.reconcile("f")
    cluster.propose(b"two")
    assert (cluster.leader.name, cluster.leader.payloads) == ("f", [b"one", b"two"])


def test_a_removed_leader_hands_over_first_and_learns_of_its_removal():
    cluster = Cluster()
    leader, *others = cluster.elect()
    remaining = tuple(member.name for member in others)
    cluster.reconcile(remaining)
    term = cluster.leader.replica.term
    cluster.run(10)
    assert (leader.replica.voters, cluster.leader.replica.term) == (remaining, term)


def test_a_demoted_voter_follows_but_does_not_count():
    cluster = Cluster()
    cluster.elect()
    cluster.reconcile("ab", "c")
    cluster.propose(b"one")
    cluster.kill(cluster.members["b" if cluster.leader.name == "a" else "a"])
    cluster.propose(b"two")
    cluster.run(3)
    assert (cluster.leader, cluster.members["c"].payloads) == (None, [b"one"])
    assert cluster.members["c"].replica.leader is None


def test_no_step_gives_up_the_reachable_majority():
    cluster = Cluster()
    leader, dead, alive = cluster.elect()
    cluster.kill(dead)
    cluster.run(1)
    for _ in range(20):
        leader.replica.reconcile([leader.name, dead.name])
        cluster.run(0.1)
    assert alive.name in leader.replica.voters


def test_a_newcomer_that_never_answers_replaces_nobody():
    cluster = Cluster()
    leader, *_ = cluster.elect()
    for _ in range(20):
        leader.replica.reconcile("abd")
        cluster.run(0.1)
    assert history(cluster) == ["abc+", "abc+d"]


def test_blank_members_never_form_a_group():
    cluster = Cluster("")
    cluster.start("a"), cluster.start("b")
    cluster.run(5)
    assert (cluster.leader, cluster.sent) == (None, [])


def test_founders_are_ignored_once_the_store_has_members():
    cluster = Cluster()
    _, follower, _ = cluster.elect()
    assert cluster.start(follower.name, follower.name, follower.store).replica.voters == ("a", "b", "c")


def test_a_group_needs_a_voter():
    with pytest.raises(ValueError, match="at least one voter"):
        Cluster().elect()[0].replica.reconcile([])
