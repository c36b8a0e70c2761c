"""A node that is started on an older copy of its data never helps to lose a confirmed message."""

import os
import shutil
import subprocess
import time

import pytest

from leveret.client import Client
from tests.cluster import declare, drain, publish, wait_until
from tests.rescue.test_procedures import build, leveret

BODIES = [b"%d" % number for number in range(1000)]
WAITING = "does not vote until"
# A restored filesystem snapshot keeps the identity of every file, which a test's copy cannot.
SNAPSHOT_FILESYSTEM = """
import leveret.node.node
from sys import modules
if stamp := modules.get("leveret.storage.stamp"):
    stamp._read_file_id = lambda path: "same"
"""


def copy_tree(source, target):
    subprocess.run(["cp", "-a", f"{source}/.", target], check=True)


def replace_directory(copy, data_directory):
    shutil.rmtree(data_directory)
    copy_tree(copy, data_directory)


def replace_one_store(copy, data_directory):
    replace_directory(copy / "groups" / "1", data_directory / "groups" / "1")


def overwrite_store_files(copy, data_directory):
    for name in ("data.mdb", "journal", "journal.end", "witness"):
        shutil.copyfile(copy / "groups" / "1" / name, data_directory / "groups" / "1" / name)


def take_copy(node):
    node.stop()
    copy_tree(node.data_dir, copy := node.directory / "copy")
    node.start()
    node.wait_ready()
    return copy


def assert_no_election(*nodes):
    """The nodes are connected, and the virtual host gets no leader in several election timeouts."""
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline:
        for status in filter(None, (node.status(timeout=0.5) for node in nodes)):
            assert [vhost.leader for vhost in status.vhosts if vhost.leader] == []


def start_and_connect(node, peer):
    text = f"linked with {node.name}"
    previous_count = peer.log().count(text)
    node.start()
    wait_until(lambda: peer.log().count(text) > previous_count, "the peer connection")


def restart_together(nodes, count):
    """Each restart raises the nodes' terms. Of two histories, the one with the higher term leads."""
    for _ in range(count):
        for node in nodes:
            node.kill()
        for node in nodes:
            node.start()
        for node in nodes:
            node.wait_ready()


def start_on_snapshot_filesystem(make_cluster):
    cluster = make_cluster(start=False)
    for node in cluster.nodes:
        build(node, SNAPSHOT_FILESYSTEM)
    cluster.start()
    cluster.wait_ready()
    declare(cluster.nodes[0], "orders")
    return cluster


@pytest.mark.parametrize("restore", [replace_directory, copy_tree, replace_one_store, overwrite_store_files])
def test_older_copy_does_not_vote_until_all_members_have_reported(make_cluster, restore):
    cluster = make_cluster()
    first, second, third = cluster.nodes
    declare(first, "orders")
    third.kill()
    copy = take_copy(second)
    publish(first, "orders", BODIES)
    second.stop()
    first.kill()
    restore(copy, second.data_dir)
    third.start()
    for _ in range(2):  # A second restart must not clear the condition.
        second.kill()
        start_and_connect(second, third)
        assert_no_election(second, third)
    assert WAITING in second.log()

    first.start()
    cluster.wait_ready()
    first.kill()
    assert drain(second, "orders") == BODIES


def test_older_copy_does_not_vote_in_a_virtual_host_that_it_lacks(make_cluster):
    cluster = make_cluster()
    first, second, third = cluster.nodes
    copy = take_copy(second)
    with Client(cluster.url()) as client:
        client.administer("CreateVhost", name="shop")
    with Client(cluster.url("shop")) as client:
        client.declare_queue("orders")
        client.publish("orders", b"one")
    wait_until((second.data_dir / "groups" / "2" / "commit").exists, "the replica")
    second.stop()
    copy_tree(copy, second.data_dir)
    second.start()
    second.wait_ready()
    assert "group 2 has recovered" in second.log()
    first.kill()
    with Client(third.url(vhost="shop")) as client:
        assert [message.body for message in client.browse("orders")] == [b"one"]


@pytest.mark.parametrize("node_count", [1, 3])
def test_all_directories_move_to_new_disks(make_cluster, node_count):
    cluster = make_cluster(node_count)
    declare(cluster.nodes[0], "orders")
    publish(cluster.nodes[0], "orders", BODIES)
    cluster.kill()
    for node in cluster.nodes:
        copy_tree(node.data_dir.rename(node.directory / "old"), node.data_dir)
    cluster.start()
    cluster.wait_ready()
    assert drain(cluster.nodes[-1], "orders") == BODIES


def test_restart_with_changed_ownership_and_path_is_not_taken_for_a_copy(make_cluster):
    cluster = make_cluster()
    majority = cluster.nodes[:2]
    declare(majority[0], "orders")
    publish(majority[0], "orders", BODIES)
    cluster.kill()
    for node in majority:
        for path in node.data_dir.rglob("*"):
            os.chown(path, os.getuid(), os.getgid())
            path.chmod(0o770)
            os.utime(path)
        node.data_dir = node.data_dir.rename(node.directory / "renamed")
        node.settings["data_dir"] = "renamed"
        node.start()
    for node in majority:
        node.wait_ready()
        assert WAITING not in node.log()
    assert drain(majority[1], "orders") == BODIES


def test_peer_tells_a_node_that_its_snapshot_is_older(make_cluster):
    cluster = start_on_snapshot_filesystem(make_cluster)
    first, second, third = cluster.nodes
    copy = take_copy(second)
    publish(second, "orders", [b"seen by all"])
    time.sleep(1)  # Nodes report their progress every 0.2 s.
    third.kill()
    publish(first, "orders", BODIES)
    cluster.kill()
    replace_directory(copy, second.data_dir)
    third.start()
    start_and_connect(second, third)
    assert_no_election(second, third)
    assert "the data directory was rolled back: node3 saw" in second.log()

    first.start()
    cluster.wait_ready()
    assert drain(second, "orders") == [b"seen by all", *BODIES]


def test_diverged_history_is_kept_and_its_messages_are_recovered(make_cluster):
    cluster = start_on_snapshot_filesystem(make_cluster)
    first, second, third = cluster.nodes
    publish(first, "orders", [b"common"])
    third.stop()
    copy = take_copy(second)
    declare(first, "invoices")
    publish(first, "invoices", [b"invoice"])
    publish(first, "orders", BODIES)
    with Client(first.url()) as client:
        client.administer("CreateVhost", name="shop")
    with Client(first.url(vhost="shop")) as client:
        client.declare_queue("carts")
        client.publish("carts", b"cart")
    cluster.kill()
    replace_directory(copy, second.data_dir)
    second.start()
    third.start()
    third.wait_ready()
    publish(third, "orders", [b"later"])
    restart_together([second, third], count=3)

    first.start()
    wait_until(
        lambda: "fault in Leveret" in first.log() or first.log().count("has diverged from") == 3,
        "the catalog and both virtual hosts to stop",
    )
    assert "fault in Leveret" not in first.log()
    first.stop()
    output = leveret("recover", "diverged", "--config", first.config_path)
    [kept] = first.data_dir.glob("diverged-*")
    assert f"leveret recover messages {kept} --url URL" in output
    first.start()
    cluster.wait_ready()
    leveret("recover", "messages", kept, "--url", cluster.url())
    third.kill()
    assert drain(first, "orders") == [b"common", b"later", *BODIES]
    assert drain(first, "invoices") == [b"invoice"]
    with Client(first.url(vhost="shop")) as client:
        assert [message.body for message in client.browse("carts")] == [b"cart"]


def test_diverged_history_is_kept_by_a_node_that_has_moved_to_another_disk(make_cluster):
    cluster = start_on_snapshot_filesystem(make_cluster)
    first, second, third = cluster.nodes
    third.stop()
    copy = take_copy(second)
    publish(first, "orders", BODIES)
    cluster.kill()
    replace_directory(copy, second.data_dir)
    restart_together([second, third], count=3)

    build(first, "")  # It reads real file ids, so its own directory counts as a copy.
    first.start()
    wait_until(
        lambda: "group 1 has stopped: its history on node1 has diverged" in first.log(), "the divergence"
    )


def test_majority_that_has_diverged_from_a_returning_leader_is_recovered(make_cluster):
    cluster = start_on_snapshot_filesystem(make_cluster)
    first, second, third = cluster.nodes
    third.stop()
    copy = take_copy(second)
    publish(first, "orders", [b"earlier"])
    restart_together([first, second], count=4)
    cluster.kill()
    replace_directory(copy, second.data_dir)
    restart_together([second, third], count=1)
    publish(third, "orders", [b"later"])

    first.start()
    for node in (second, third):
        wait_until(lambda node=node: node.log().count("has diverged") == 2, "both groups to stop")
    for node in (second, third):
        node.stop()
        leveret("recover", "diverged", "--config", node.config_path)
    cluster.start()
    cluster.wait_ready()
    leveret("recover", "messages", *third.data_dir.glob("diverged-*"), "--url", cluster.url())
    assert drain(second, "orders") == [b"earlier", b"later"]
