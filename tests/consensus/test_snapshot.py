import asyncio

import pytest

from leveret.consensus.messages import Chunk, decode
from leveret.storage.lmdb_store import LmdbStore
from leveret.storage.store import Change
from tests.consensus.cluster import Cluster

PAYLOADS = [b"%d" % number for number in range(40)]


def left_behind():
    """A cluster whose leader has compacted past all that one follower has."""
    cluster = Cluster(tail_entries=2, batch_entries=2)
    leader, behind, _ = cluster.elect()
    cluster.isolate(behind)
    cluster.propose(*PAYLOADS)
    cluster.run(6)
    leader.checkpoint()
    cluster.settle()
    return cluster, leader, behind


def stop_at_chunk(cluster, number):
    def cut(sender, to, data):
        message = decode(data)
        return None if type(message) is Chunk and message.number >= number else data

    cluster.filter = cut
    cluster.run(0.5)


def test_a_snapshot_brings_the_state_and_the_records_that_remain():
    cluster, leader, behind = left_behind()
    leader.store.write([leader.replica.rewritten({2: None, 3: b"rewritten"})])
    cluster.heal()
    cluster.run_until(lambda: behind.installs)
    cluster.propose(b"after")
    assert not leader.replica.pinned
    assert behind.store.tables["records.0"] == behind.store.tables["state.0"] == {}
    behind = cluster.restart(behind)
    cluster.run_until(lambda: behind.payloads == [*PAYLOADS, b"after"])
    assert [behind.replica.payload(index) for index in (2, 3, 4)] == [None, b"rewritten", b"2"]


def test_a_follower_that_is_answering_holds_the_log_and_needs_no_snapshot():
    cluster = Cluster(tail_entries=2)
    leader, slow, _ = cluster.elect()
    slow.disk_stalled = True
    cluster.propose(*PAYLOADS)
    leader.checkpoint()
    cluster.run(10)
    slow.disk_stalled = False
    cluster.settle()
    assert (slow.installs, slow.payloads) == (0, PAYLOADS)


def test_the_view_closes_after_the_state_and_the_pin_lasts_until_the_end():
    cluster, leader, behind = left_behind()
    stop_at_chunk(cluster, 3)
    assert (leader.replica.pinned, leader.store.open_views) == (True, 1)
    assert max(chunk.number for chunk in cluster.sent_of(Chunk)) == 3 + cluster.tuning.window - 1
    stop_at_chunk(cluster, 25)
    cluster.run(1)
    assert (leader.replica.pinned, leader.store.open_views, behind.installs) == (True, 0, 0)


def test_entries_that_follow_a_snapshot_are_kept_for_its_receiver():
    cluster, leader, behind = left_behind()
    stop_at_chunk(cluster, 3)
    cluster.propose(*PAYLOADS)
    leader.checkpoint()
    cluster.heal()
    cluster.run_until(lambda: behind.payloads == PAYLOADS * 2)
    assert behind.installs == 1


def test_a_dead_receiver_releases_the_pin():
    cluster, leader, behind = left_behind()
    stop_at_chunk(cluster, 3)
    cluster.kill(behind)
    cluster.run(6)
    assert (leader.replica.pinned, leader.store.open_views) == (False, 0)


@pytest.mark.parametrize("chunk", [1, 10, 30, 41])
def test_power_loss_during_a_snapshot_leaves_the_old_state_and_the_snapshot_starts_again(chunk):
    cluster, _, behind = left_behind()
    stop_at_chunk(cluster, chunk)
    behind = cluster.restart(behind)
    assert behind.payloads == []
    cluster.heal()
    cluster.run_until(lambda: behind.payloads == PAYLOADS)


def test_a_checkpoint_during_an_install_cannot_undo_it():
    cluster, _, behind = left_behind()
    stop_at_chunk(cluster, 41)
    behind.disk_stalled = True
    cluster.heal()
    cluster.run(1)
    installs_when_done = []
    extra = [Change("meta", {b"group/key": b"kept"})]
    behind.replica.checkpoint({b"stale": b"row"}, extra, lambda: installs_when_done.append(behind.installs))
    behind.disk_stalled = False
    cluster.settle()
    assert (installs_when_done, behind.installs) == ([0], 1)
    behind = cluster.restart(behind)
    assert (behind.payloads, behind.store.get("meta", b"group/key")) == (PAYLOADS, b"kept")


async def test_a_snapshot_goes_from_one_lmdb_to_another_and_survives_reopening(tmp_path):
    def open_store(name):
        store = LmdbStore(tmp_path / name, asyncio.get_running_loop().call_soon_threadsafe, failures.append)
        store.queued = ()  # It syncs by itself.
        return store

    async def until(condition):
        async with asyncio.timeout(60):
            while not condition():
                cluster.settle()
                await asyncio.sleep(0.001)

    failures = []
    cluster = Cluster("", tail_entries=2, batch_entries=4)
    leader = cluster.start("a", "a", open_store("a"))
    await until(lambda: cluster.leader)
    cluster.propose(*PAYLOADS)
    await until(lambda: leader.payloads == PAYLOADS)
    leader.checkpoint()
    newcomer = cluster.start("b", store=open_store("b"))
    leader.replica.reconcile("a", "b")
    await until(lambda: newcomer.replica.learners and newcomer.installs)
    newcomer.store.close()
    newcomer = cluster.start("b", store=open_store("b"))
    assert (newcomer.payloads, newcomer.replica.payload(2), failures) == (PAYLOADS, b"0", [])
    leader.store.close()
    newcomer.store.close()
