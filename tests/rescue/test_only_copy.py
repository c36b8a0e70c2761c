"""No default gives up the only copy of a message."""

from leveret.client import Client
from tests.cli.terminal import run_on_terminal
from tests.cluster import declare, drain, publish, wait_until
from tests.rescue.test_procedures import leveret


def test_node_with_the_only_replica_is_not_replaced_by_an_empty_directory(make_cluster):
    cluster = make_cluster()
    declare(cluster.nodes[0], "orders")
    publish(cluster.nodes[0], "orders", [b"one"])
    leveret("node", "replicas", "/", 1, "--wait", "--url", cluster.url())
    with Client(cluster.url()) as client:
        [holder_name] = client.nodes().vhosts[0].nodes
    [holder] = [node for node in cluster.nodes if node.name == holder_name]
    others = [node for node in cluster.nodes if node is not holder]
    holder.stop()
    unmounted = holder.data_dir.rename(holder.directory / "unmounted")
    holder.start()

    def read_logs():
        return "".join(node.log() for node in others)

    refusal = f"{holder.name} has lost its data directory, without which virtual host '/' has no majority"
    wait_until(lambda: refusal in read_logs() or "admitting" in read_logs(), "the leader's decision")
    assert "admitting" not in read_logs()
    assert refusal in leveret("node", "list", "--url", others[0].url())
    holder.wipe()
    unmounted.rename(holder.data_dir)
    holder.start()
    holder.wait_ready()
    assert drain(holder, "orders") == [b"one"]


def test_restored_node_blocks_publishers_until_a_peer_has_a_copy(make_cluster, tmp_path):
    old = make_cluster(1)
    declare(old.nodes[0], "orders")
    publish(old.nodes[0], "orders", [b"one"])
    leveret("backup", "create", tmp_path / "backup", "--url", old.url())
    old.stop()
    cluster = make_cluster(start=False)
    first = cluster.nodes[0]
    first.write_config()
    leveret("backup", "restore", tmp_path / "backup", "--config", first.config_path)
    first.start()
    first.wait_ready()
    assert "publishers are blocked: node1 has the only copy of the restored data" in first.log()
    assert drain(first, "orders") == [b"one"]
    cluster.start()
    wait_until(lambda: "publishers may go on" in first.log(), "the alarm to clear")
    publish(first, "orders", [b"two"])

    leveret("recover", "messages", old.nodes[0].data_dir, "--url", cluster.url())
    assert drain(first, "orders") == [b"two", b"one"]
    assert "another node is using" in leveret(
        "recover", "messages", first.data_dir, "--url", cluster.url(), status=1
    )


def test_giving_up_replicas_asks_on_a_terminal(trio):
    for arguments, expected in [
        (("replicas", "/", "1"), "This deletes 2 of the 3 replicas of '/'"),
        (("remove", "node9"), "shuts its data out for good"),
    ]:
        status, output = run_on_terminal(trio.url(), "node", *arguments, answer="n")
        assert (status, expected in output) == (1, True)
