"""A real node's files are damaged, and it says so and heals from its peers."""

import os
import random

import grpc
import pytest

from tests.cluster import declare, drain, publish, wait_until

BODIES = [b"precious %04d " % n * 100 for n in range(600)]


def filled(cluster):
    declare(cluster.nodes[0], "orders")
    for first in range(0, len(BODIES), 50):
        publish(cluster.nodes[0], "orders", BODIES[first : first + 50])
    victim = cluster.nodes[-1]
    declare(victim, "orders")  # Through its own log, so it has applied the rest.
    return victim, victim.data_dir / "groups" / "1" / "data.mdb"


def flip_bodies(file):
    file.write_bytes(file.read_bytes().replace(b"precious 0007", b"precious 0006"))


def truncate(file):
    os.truncate(file, file.stat().st_size // 2)


def scramble_pages(file):
    """Everything but LMDB's two meta pages, in place."""
    start = 2 * os.sysconf("SC_PAGE_SIZE")
    with file.open("r+b") as stream:
        stream.seek(start)
        stream.write(random.Random(1).randbytes(file.stat().st_size - start))


def check_healed(cluster, victim):
    wait_until(lambda: "it is set aside" in victim.log(), "the damage to be noticed")
    victim.wait_ready()
    [aside] = victim.data_dir.glob("damaged-*")
    assert (aside / "groups" / "1" / "data.mdb").exists()
    cluster.nodes[0].kill()  # Now there is no majority without the healed node.
    cluster.leader()
    assert drain(victim, "orders") == BODIES


@pytest.mark.parametrize("damage", [flip_bodies, truncate, scramble_pages])
def test_replica_that_was_damaged_at_rest_heals(make_cluster, damage):
    cluster = make_cluster()
    victim, file = filled(cluster)
    victim.stop()
    damage(file)
    victim.start()
    check_healed(cluster, victim)


def test_replica_whose_file_shrinks_under_it_survives_the_crash_in_lmdb(make_cluster):
    cluster = make_cluster()
    victim, file = filled(cluster)
    os.truncate(file, 0)
    declare(cluster.nodes[0], "other")
    check_healed(cluster, victim)
    assert "SIGBUS" in victim.log()


def test_damaged_node_without_peers_serves_nothing_false_and_refuses_to_start(make_cluster):
    victim, file = filled(make_cluster(1))
    victim.stop()
    flip_bodies(file)
    for _ in range(2):
        victim.start()
        wait_until(lambda: not victim.running or victim.ready())
        with pytest.raises(grpc.RpcError):
            drain(victim, "orders")
        assert victim.wait_stopped() == 1
    assert victim.log().count("no peers to copy from") == 2
    assert file.exists()
