from unittest import mock

import pytest

from leveret.consensus.log import OUTLINE_KEY, record_key
from leveret.storage.store import DamagedError
from tests.consensus.cluster import Cluster


def filled(count=100, **tuning):
    """A sole voter whose entry `n` is `b"n"`, padded to 1,000 bytes. Entry 1 opens the term."""
    cluster = Cluster("a", **tuning)
    (member,) = cluster.elect()
    cluster.propose(*(body(index) for index in range(2, count + 1)))
    return cluster, member


def filled_with_one_away(**tuning):
    cluster = Cluster(**tuning)
    leader, away, _ = cluster.elect()
    cluster.kill(away)
    cluster.run(cluster.tuning.absence + 1)
    cluster.propose(*(body(index) for index in range(2, 101)))
    return cluster, leader


def body(index):
    return (b"%d" % index).ljust(1000)


def test_entries_survive_power_loss_on_every_member():
    cluster = Cluster()
    cluster.elect()
    cluster.propose(b"one", b"")
    cluster.leader.checkpoint()
    cluster.propose(b"three")
    for member in list(cluster.members.values()):
        cluster.restart(member)
    assert [member.payloads for member in cluster.elect()] == [[b"one", b"", b"three"]] * 3


@pytest.mark.parametrize("tail", [{"tail_entries": 10}, {"tail_bytes": 11_500}])
def test_a_checkpoint_compacts_all_but_a_tail_once_it_is_durable(tail):
    cluster, member = filled_with_one_away(**tail)
    member.checkpoint()
    assert (member.replica.checkpoint_index, member.replica.compacted) == (0, 1)
    cluster.settle()
    assert (member.replica.checkpoint_index, member.replica.compacted) == (100, 91)
    assert member.replica.stored(0, 91, 1000) == list(range(1, 91))


def test_no_tail_is_kept_of_what_every_member_has():
    cluster = Cluster()
    members = cluster.elect()
    cluster.propose(*(body(index) for index in range(2, 101)))
    cluster.run(0.3)
    for member in members:
        member.replica.checkpoint({}, [], lambda: None, dead=range(1, 100))
    cluster.settle()
    assert [(each.replica.compacted, each.replica.stored(0, 200, 200)) for each in members] == [
        (101, [100])
    ] * 3


def test_a_checkpoint_cannot_delete_what_a_member_may_ask_for():
    _, member = filled_with_one_away(tail_entries=10)
    with pytest.raises(ValueError, match="still in the log"):
        member.replica.checkpoint({}, [], lambda: None, dead=[91])


def test_only_compacted_records_can_be_rewritten():
    cluster, member = filled_with_one_away(tail_entries=10)
    member.checkpoint()
    cluster.settle()
    replica = member.replica
    member.store.write([replica.rewritten({2: None, 3: b"less"})])
    cluster.settle()
    assert [replica.payload(index) for index in (2, 3, 4, 100)] == [None, b"less", body(4), body(100)]
    assert replica.stored(2, 91, 2) == [3, 4]
    with pytest.raises(ValueError, match="still in the log"):
        replica.rewritten({91: None})


def test_a_restart_reads_only_the_records_after_the_checkpoint():
    cluster, member = filled()
    member.checkpoint()
    cluster.propose(b"tail")
    with (
        mock.patch.object(member.store, "scan", wraps=member.store.scan) as scan,
        mock.patch.object(member.store, "get", wraps=member.store.get) as get,
    ):
        member = cluster.restart(member)
        cluster.settle()
    starts = [call.args[1] for call in scan.mock_calls + get.mock_calls if call.args[0] == "records.0"]
    assert min(starts) == record_key(101)
    assert member.payloads[-2:] == [body(100), b"tail"]


def test_a_replay_goes_in_bounded_steps_and_bounded_memory():
    cluster, member = filled(apply_bytes=10_000, memory_bytes=5000)
    assert len(member.replica._log._memory) == 4
    member = cluster.restart(member)
    steps = [0]
    while member.step():
        steps.append(len(member.payloads) - sum(steps))
        assert len(member.replica._log._memory) <= 15
    assert (max(steps), sum(steps)) == (9, 99)
    cluster.run_until(lambda: cluster.leader)
    cluster.propose(body(101))
    assert len(member.replica._log._memory) <= 5


def test_an_entry_larger_than_the_memory_for_entries_is_applied_without_being_read_back():
    cluster, member = filled(memory_bytes=50_000)
    with mock.patch.object(member.store, "scan", side_effect=AssertionError("it was read")):
        cluster.propose(bytes(70_000))
    assert member.payloads[-1] == bytes(70_000)
    cluster.propose(b"next")
    member.checkpoint()
    cluster.settle()
    assert member.replica._log._memory_bytes <= 50_000


@pytest.mark.parametrize(("table", "key"), [("records.0", record_key(50)), ("meta", OUTLINE_KEY)])
def test_a_missing_row_is_damage(table, key):
    cluster, member = filled()
    del member.store.tables[table][key]
    with pytest.raises(DamagedError):
        cluster.restart(member)
