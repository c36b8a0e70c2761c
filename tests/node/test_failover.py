"""Real processes are killed, frozen and stopped while every node takes publishes."""

import grpc
import pytest

from tests.cluster import Load, declare, drain, followers, publish, wait_until


def test_no_confirmed_message_is_lost_or_reordered_by_any_kill(make_cluster):
    cluster = make_cluster()
    with Load(cluster, "orders") as load:
        load.wait_for_more()
        for choose in (cluster.leader, lambda: followers(cluster)[0]):
            choose().kill()
            load.wait_for_more()
            cluster.start()
            cluster.wait_ready()
        cluster.kill()
        cluster.start()
        load.wait_for_more()
    cluster.wait_ready()
    load.check(drain(cluster.nodes[0], "orders"))


def test_frozen_leader_is_replaced_and_follows_when_it_wakes(make_cluster):
    cluster = make_cluster()
    with Load(cluster, "orders") as load:
        load.wait_for_more()
        frozen = cluster.leader()
        frozen.freeze()
        load.wait_for_more()
        frozen.thaw()
        load.wait_for_more()
    frozen.wait_ready()
    load.check(drain(frozen, "orders"))


def test_leader_hands_over_before_a_clean_stop(make_cluster):
    cluster = make_cluster()
    with Load(cluster, "orders") as load:
        load.wait_for_more()
        leader = cluster.leader()
        assert leader.stop() == 0
        assert "handed over" in leader.log()
        load.wait_for_more()
        leader.start()
    leader.wait_ready()
    load.check(drain(leader, "orders"))


def test_without_a_majority_calls_fail_and_say_why(make_cluster):
    cluster = make_cluster()
    survivor = cluster.leader()
    declare(survivor, "orders")
    publish(survivor, "orders", [b"before"])
    for node in followers(cluster):
        node.kill()
    wait_until(lambda: not survivor.ready(), "the survivor to notice")

    with pytest.raises(grpc.RpcError) as failure:
        declare(survivor, "other")
    assert failure.value.code() == grpc.StatusCode.UNAVAILABLE
    assert "majority" in failure.value.details()
    assert [node.name for node in survivor.status(timeout=20).nodes if node.up] == [survivor.name]

    cluster.start()
    cluster.wait_ready()
    assert drain(survivor, "orders") == [b"before"]
