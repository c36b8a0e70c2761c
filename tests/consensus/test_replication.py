from collections import Counter

import pytest

from leveret.consensus.messages import Accepted, Alive, Append, Commit, Heartbeat, Rejected
from tests.consensus.cluster import Cluster


def test_an_entry_costs_an_append_a_reply_and_a_commit_for_each_follower_and_one_write_each():
    cluster = Cluster()
    members = cluster.elect()
    cluster.sent.clear()
    writes = [member.store.writes for member in members]
    cluster.propose(b"one")
    assert Counter(type(message) for *_, message in cluster.sent) == {Append: 2, Accepted: 2, Commit: 2}
    assert [member.store.writes - 1 for member in members] == writes
    assert [member.payloads for member in members] == [[b"one"]] * 3


def streaming(attended):
    """A leader, a follower that the commits wait for, and one that answers after it."""
    cluster = Cluster()
    leader, quick, spare = cluster.elect()
    quick.replica.attended = spare.replica.attended = attended
    spare.frozen = True
    cluster.propose(*[b"warm"] * 6)
    spare.frozen = False
    cluster.settle()
    cluster.sent.clear()
    return cluster, leader, quick, spare


def test_a_follower_that_nothing_waits_for_gets_small_entries_together():
    cluster, leader, quick, spare = streaming(attended=False)
    cluster.propose(*[b"small"] * 20)
    assert leader.payloads.count(b"small") == len(cluster.sent_of(Append, quick)) == 20
    assert cluster.sent_of(Append, spare) == cluster.sent_of(Commit) == []
    assert leader.replica.holds_back
    cluster.run(0.1)
    assert len(cluster.sent_of(Append, spare)) == 1
    assert quick.payloads == spare.payloads == leader.payloads
    assert not leader.replica.holds_back


def test_a_rest_goes_on_while_commits_do_but_not_for_ever():
    cluster, leader, _, spare = streaming(attended=False)
    sent = []
    for _ in range(8):
        cluster.propose(b"small")
        sent.append(len(cluster.sent_of(Append, spare)))
        cluster.now += 0.006
    assert sent == [0] * 7 + [1]
    assert spare.replica.last_index == leader.replica.last_index


def test_a_long_rest_ends_as_soon_as_a_short_one_would_once_commits_stop():
    cluster, leader, quick, _ = streaming(attended=False)
    for _ in range(3):
        cluster.now += 0.006
        cluster.propose(b"small")
    quick.disk_stalled = True
    cluster.propose(b"waits")
    assert b"waits" not in leader.payloads
    cluster.now += 0.011
    leader.wake()
    cluster.settle()
    assert leader.payloads[-1] == b"waits"


def test_a_rest_ends_at_once_when_the_link_to_another_follower_closes():
    cluster, leader, quick, _ = streaming(attended=False)
    cluster.kill(quick)
    cluster.propose(b"waits")
    assert b"waits" not in leader.payloads
    leader.replica.peer_lost(quick.name)
    cluster.settle()
    assert leader.payloads[-1] == b"waits"


def test_a_follower_that_is_behind_does_not_rest_until_it_has_caught_up():
    cluster = Cluster(batch_entries=2, window=2)
    leader, _, spare = cluster.elect()
    spare.replica.attended = False
    spare.frozen = True
    cluster.propose(*[b"small"] * 30)
    spare.frozen = False
    cluster.now += cluster.tuning.rest
    cluster.settle()
    assert spare.replica.last_index == leader.replica.last_index


def test_a_follower_with_clients_does_not_rest():
    cluster, _, quick, spare = streaming(attended=True)
    cluster.propose(b"last")
    assert quick.payloads[-1] == spare.payloads[-1] == b"last"


def test_a_resting_follower_is_sent_a_large_entry_and_its_own_proposal_at_once():
    cluster, leader, _, spare = streaming(attended=False)
    cluster.propose(bytes(40_000))
    assert spare.replica.last_index == leader.replica.last_index
    leader.replica.propose(b"its own", spare.name)
    cluster.settle()
    assert spare.payloads[-1] == b"its own"


def test_a_resting_follower_takes_the_place_of_one_that_stalls():
    cluster, leader, quick, _ = streaming(attended=False)
    quick.disk_stalled = True
    cluster.propose(b"waits")
    assert b"waits" not in leader.payloads
    cluster.run(0.05)
    cluster.propose(b"does not")
    assert leader.payloads[-2:] == [b"waits", b"does not"]


@pytest.mark.parametrize(("founders", "applied"), [("abc", [b"one"]), ("abcde", [])])
def test_a_follower_commits_without_being_counted_only_where_two_disks_are_a_majority(founders, applied):
    cluster = Cluster(founders)
    leader, *followers = cluster.elect()
    cluster.filter = lambda sender, to, data: None if to == leader.name else data
    cluster.propose(b"one")
    assert leader.payloads == []
    assert [follower.payloads for follower in followers] == [applied] * len(followers)


def test_an_idle_group_sends_only_heartbeats_and_writes_nothing():
    cluster = Cluster()
    members = cluster.elect()
    cluster.sent.clear()
    writes = [member.store.writes for member in members]
    cluster.run(1)
    assert len(cluster.sent_of(Heartbeat)) == len(cluster.sent_of(Alive)) == len(cluster.sent) / 2 == 20
    assert [member.store.writes for member in members] == writes


@pytest.mark.parametrize("stalled", [(0,), (1, 2)], ids=["leader", "followers"])
def test_nothing_is_applied_before_the_leader_and_a_majority_have_synced_it(stalled):
    cluster = Cluster()
    members = cluster.elect()
    for position in stalled:
        members[position].disk_stalled = True
    cluster.propose(b"one")
    cluster.run(2)
    assert [member.payloads for member in members] == [[]] * 3
    assert members[0].replica.unapplied_bytes > 0
    members[stalled[0]].disk_stalled = False
    cluster.settle()
    assert (members[0].payloads, members[0].replica.unapplied_bytes) == ([b"one"], 0)


def test_only_a_leader_takes_proposals():
    _, follower, _ = Cluster().elect()
    assert not follower.replica.propose(b"one")


def test_a_lost_append_is_sent_again_after_the_next_heartbeat():
    cluster = Cluster()
    leader, follower, _ = cluster.elect()
    cluster.isolate(leader)
    cluster.propose(b"one")
    cluster.heal()
    cluster.run(0.1)
    assert follower.payloads == [b"one"]


def test_a_long_divergence_is_repaired_with_one_rejection():
    cluster = Cluster()
    old, *others = cluster.elect()
    cluster.isolate(old)
    cluster.propose(*[b"lost"] * 200)
    cluster.run_until(lambda: cluster.leader in others)
    cluster.propose(*[b"kept"] * 100)
    new = cluster.leader
    new.replica.transfer()
    cluster.run_until(lambda: cluster.leader not in (new, None))
    cluster.heal()
    cluster.run_until(lambda: old.payloads == [b"kept"] * 100)
    assert len(cluster.sent_of(Rejected)) == 1


@pytest.mark.parametrize(("size", "appends"), [(10, 8), (600_000, 2)])
def test_a_slow_follower_is_sent_a_bounded_window(size, appends):
    cluster = Cluster(window_bytes=1_000_000)
    _, slow, _ = cluster.elect()
    slow.disk_stalled = True
    cluster.sent.clear()
    cluster.propose(*[bytes(size)] * 20)
    cluster.run(1)
    assert len(cluster.sent_of(Append, slow)) == appends
    slow.disk_stalled = False
    cluster.settle()
    assert len(slow.payloads) == 20


def test_an_entry_that_takes_seconds_to_cross_the_network_causes_no_election():
    cluster = Cluster(piece_bytes=1000)
    leader, *followers = cluster.elect()
    term, payload = leader.replica.term, bytes(range(250)) * 400
    wires = {follower.name: [] for follower in followers}
    cluster.filter = lambda sender, to, data: wires[to].append(data) if sender == leader.name else data
    cluster.propose(payload)
    while not all(follower.payloads for follower in followers):
        for follower in followers:
            follower.inbox.append((leader.name, wires[follower.name].pop(0)))
        cluster.run(0.05)
        assert leader.replica.is_leader
    assert (followers[0].payloads, followers[0].replica.term) == ([payload], term)


def test_a_message_may_be_a_view_of_a_buffer_that_is_then_reused():
    cluster = Cluster(piece_bytes=100)
    leader, follower, _ = cluster.elect()

    def deliver(sender, to, data):
        if to != follower.name:
            return data
        buffer = bytearray(data)
        follower.replica.receive(sender, memoryview(buffer))
        buffer[:] = bytes(len(buffer))
        return None

    cluster.filter = deliver
    cluster.propose(b"small", b"large" * 100)
    assert follower.payloads == leader.payloads == [b"small", b"large" * 100]


@pytest.mark.parametrize("data", [b"", b"\xc1", b"\x92\x63\x01", b"\x92\x06\x01"])
def test_a_malformed_message_is_logged_and_dropped(data, caplog):
    cluster = Cluster()
    leader, follower, _ = cluster.elect()
    follower.replica.receive(leader.name, data)
    cluster.propose(b"one")
    assert follower.payloads == [b"one"]
    assert "malformed" in caplog.text


def test_an_exception_in_apply_stops_the_replica():
    cluster = Cluster("a")
    (member,) = cluster.elect()
    member.apply = lambda index, payload: 1 / 0
    with pytest.raises(ZeroDivisionError):
        cluster.propose(b"one")
    cluster.run(2)
    assert not member.replica.propose(b"two")
    with pytest.raises(RuntimeError, match="stopped"):
        member.checkpoint()
