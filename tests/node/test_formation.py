"""Who may form or join a cluster, with real processes."""

import shutil

from leveret.client import Client
from leveret.server.local import LocalCluster
from tests.cluster import Load, declare, drain, publish, wait_until


def test_cluster_forms_only_when_every_node_is_there_with_the_secret(make_cluster):
    cluster = make_cluster(start=False)
    first, second, third = cluster.nodes
    (cluster.directory / "other").write_text("not the secret of the others")
    third.settings["secret_file"] = "../other"
    cluster.start()
    wait_until(lambda: all("different secrets" in node.log() for node in (first, third)), "the refusal")
    wait_until(lambda: "waiting for node3: a new cluster forms only" in second.log(), "the reason")
    assert not any(node.ready() for node in cluster.nodes)

    assert third.stop() == 0
    third.settings["secret_file"] = "../secret"
    third.start()
    cluster.wait_ready()
    assert not any((cluster.directory / "secret").read_text() in node.log() for node in cluster.nodes)


def test_every_node_in_turn_is_wiped_under_load_and_nothing_is_lost(make_cluster):
    cluster = make_cluster()
    with Load(cluster, "orders") as load:
        for node in cluster.nodes:
            load.wait_for_more()
            node.wipe()
            node.start()
            node.wait_ready()
        load.wait_for_more()
    load.check(drain(cluster.nodes[0], "orders"))


def test_two_wiped_nodes_do_not_start_afresh(make_cluster):
    cluster = make_cluster()
    *wiped, survivor = cluster.nodes
    declare(survivor, "orders")
    publish(survivor, "orders", [b"precious"])
    cluster.kill()
    for node in wiped:
        node.data_dir.rename(node.directory / "unplugged")
        node.start()
    wait_until(lambda: "waiting for node3: a new cluster forms only" in wiped[0].log(), "the reason")
    survivor.start()
    wait_until(lambda: all(node.log().count("joined cluster") == 2 for node in wiped), "them to meet")
    # This waits for a majority for as long as any call does, and finds none.
    assert wiped[0].status(timeout=20) is None
    assert not any(node.ready() for node in cluster.nodes)

    wiped[0].wipe()
    (wiped[0].directory / "unplugged").rename(wiped[0].data_dir)
    wiped[0].start()
    cluster.wait_ready()
    assert drain(wiped[1], "orders") == [b"precious"]


def test_data_of_a_replaced_member_is_shut_out(make_cluster):
    cluster = make_cluster()
    node = cluster.nodes[2]
    node.kill()
    node.data_dir.rename(node.directory / "old")
    node.start()
    node.wait_ready()
    node.wipe()
    shutil.move(node.directory / "old", node.data_dir)
    node.start()
    wait_until(
        lambda: any("data of a replaced member" in other.log() for other in cluster.nodes), "the warning"
    )
    assert not node.ready()


def test_one_node_grows_to_three(make_cluster):
    alone = make_cluster(1)
    declare(alone.nodes[0], "orders")
    publish(alone.nodes[0], "orders", [b"one"])
    alone.stop()
    with LocalCluster(alone.directory, 3, port_offset=None) as cluster:
        cluster.nodes[0].kill()
        cluster.leader()
        assert drain(cluster.nodes[2], "orders") == [b"one"]


def test_a_node_that_began_alone_and_lost_its_disk_does_not_start_afresh(make_cluster):
    cluster = make_cluster(1)
    first, *added = cluster.nodes[0], cluster.add_node(), cluster.add_node()
    declare(first, "orders")
    publish(first, "orders", [b"one"])
    with Client(first.url()) as client:
        for node in added:
            client.add_node(node.name, node.address("peer"))
            node.start()
        wait_until(lambda: not client.nodes().pending, "three replicas")
    peers = first.settings.pop("peers")
    first.wipe()
    first.start()
    wait_until(lambda: "forms no cluster alone" in first.log() or first.ready(), "its choice")
    assert not first.ready()

    first.kill()
    first.settings["peers"] = peers
    first.start()
    first.wait_ready()
    assert drain(first, "orders") == [b"one"]
