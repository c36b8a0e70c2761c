"""Each procedure of docs/recovery.md, by its commands, on real clusters."""

import re
import subprocess
import sys
from contextlib import suppress

import grpc

from leveret.client import Client
from tests.cluster import Load, declare, drain, publish, wait_until


def leveret(*words, status=0):
    command = [sys.executable, "-c", "from leveret.cli import main; main()", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def build(node, patch):
    """Run the node as another release would be."""
    source = f"import runpy\nfrom leveret.machine.virtual_host import VirtualHost\n{patch}\n"
    node.command = [sys.executable, "-c", source + "runpy.run_module('leveret.server', run_name='__main__')"]


def fully_replicated(cluster):
    return all(len(vhost.members) == 3 for vhost in cluster.nodes[0].status(20).vhosts)


def test_a_backup_under_load_restores_all_that_was_confirmed_before_it(make_cluster, tmp_path):
    old, backup = make_cluster(admin_user="owner", admin_password="old password"), tmp_path / "backup"
    with Client(old.url()) as client:
        client.declare_queue("large")
        client.publish("large", bytes(16 << 20))
    with Load(old, "orders") as load:
        load.wait_for_more()
        before = {name: len(bodies) for name, bodies in load.confirmed.items()}
        leveret("backup", "create", backup, "--url", old.url())
    leveret("backup", "create", tmp_path / "later", "--url", old.url())
    old.kill()

    new = make_cluster(start=False, admin_user="owner", admin_password="old password")
    first = new.nodes[0]
    first.write_config()
    leveret("backup", "restore", backup, "--config", first.config_path)
    assert "restore into an empty" in leveret(
        "backup", "restore", backup, "--config", first.config_path, status=1
    )
    new.start()
    new.wait_ready()
    wait_until(lambda: fully_replicated(new), "three replicas")
    first.kill()
    with Client(new.url()) as client, client.consume("large", limit=1) as consumer:
        assert [delivery.body for delivery in consumer] == [bytes(16 << 20)]
    restored = drain(new.nodes[1], "orders")
    for name, confirmed in load.confirmed.items():
        own = [body for body in restored if body.startswith(name.encode())]
        assert len(own) >= before[name]
        assert own == confirmed[: len(own)]

    file = backup / "vhost-0.backup"
    whole = file.read_bytes()
    file.write_bytes(whole[:100_000] + bytes([whole[100_000] ^ 1]) + whole[100_001:])
    assert str(file) in leveret("backup", "verify", backup, status=1)
    (tmp_path / "later" / file.name).replace(file)
    assert "come from different backups" in leveret("backup", "verify", backup, status=1)
    file.unlink()
    assert "has no file for 1" in leveret("backup", "verify", backup, status=1)


def test_a_survivor_starts_a_new_cluster_and_the_old_members_are_shut_out(make_cluster):
    cluster = make_cluster(start=False)
    for node in cluster.nodes:  # The warning must not depend on a checkpoint.
        build(node, "from leveret.node.group import Group\nGroup.checkpoint_seconds = 1000")
    cluster.start()
    cluster.wait_ready()
    survivor = cluster.leader()
    returning, lost = (node for node in cluster.nodes if node is not survivor)
    declare(survivor, "orders")
    publish(survivor, "orders", [b"one", b"two"])
    assert "another node is using" in leveret(
        "recover", "survivor", "--config", survivor.config_path, status=1
    )
    cluster.kill()
    lost.wipe()

    warning = leveret("recover", "survivor", "--config", survivor.config_path, status=1)
    assert re.search(r"/ +what was confirmed after 2", warning)
    leveret("recover", "survivor", "--config", survivor.config_path, "--yes")
    survivor.start()
    survivor.wait_ready()
    publish(survivor, "orders", [b"three"])
    returning.start()
    wait_until(lambda: "belongs to cluster" in returning.log() + survivor.log(), "the refusal")

    returning.wipe()
    cluster.start()
    cluster.wait_ready()
    wait_until(lambda: fully_replicated(cluster), "three replicas")
    survivor.kill()
    assert drain(lost, "orders") == [b"one", b"two", b"three"]


_POISON = """
execute = VirtualHost.execute
VirtualHost.execute = lambda *args: 1 / 0 if getattr(args[2], "name", "") == "poison" else execute(*args)
"""


_DEAF = """
from leveret.node.groups import Groups
Groups.skip = lambda *_: None
"""
_SLOW_TO_HEAR = """
from leveret.node.groups import Groups
skip, calls = Groups.skip, iter(range(10))
Groups.skip = lambda *args: next(calls, None) is None and skip(*args)
"""


def test_an_entry_that_stops_every_replica_is_skipped_even_by_a_release_that_could_apply_it(make_cluster):
    cluster = make_cluster(start=False)
    late = cluster.nodes[2]  # It has not heard of the skip by the time it is upgraded.
    for node in cluster.nodes:
        build(node, _POISON + _DEAF * (node is late))
    cluster.start()
    cluster.wait_ready()
    declare(cluster.nodes[0], "orders")
    publish(cluster.nodes[0], "orders", [b"one"])
    assert "cannot be skipped" in leveret("recover", "skip-entry", "/", 2, "--url", cluster.url(), status=1)

    leader = cluster.leader()
    with suppress(grpc.RpcError):
        declare(leader, "poison")
    wait_until(lambda: sum("has stopped" in node.log() for node in cluster.nodes) >= 2, "replicas to stop")
    index = re.search(r"stopped at entry (\d+)", leveret("status", "--url", leader.url()))[1]
    leveret("recover", "skip-entry", "/", index, "--url", cluster.url())
    late.kill()
    build(late, _SLOW_TO_HEAR)
    late.start()
    late.wait_ready()
    wait_until(lambda: all(not node.status(20).vhosts[0].problem for node in cluster.nodes), "service")
    publish(late, "orders", [b"two"])
    assert drain(leader, "orders") == [b"one", b"two"]
    with Client(late.url()) as client:
        assert [queue.name for queue in client.queues()] == ["orders"]
    cluster.kill()
    for node in cluster.nodes:
        node.log_path.unlink()  # Its traceback was wanted.


# From its version 3 on, this machine counts a purge differently.
_NEXT_RELEASE = """
VirtualHost.newest_version = 3
purge = VirtualHost._purge
VirtualHost._purge = lambda self, *arguments: purge(self, *arguments) + 1000 * (self.version == 3)
"""


def test_a_rolling_upgrade_changes_behaviour_only_once_every_node_can(make_cluster):
    cluster = make_cluster()
    with Load(cluster, "orders") as load, Client(cluster.url()) as client:
        client.declare_queue("empty")
        for node in cluster.nodes:
            assert client.purge_queue("empty") == 0
            assert node.stop() == 0
            build(node, _NEXT_RELEASE)
            node.start()
            node.wait_ready()
            load.wait_for_more()
        wait_until(lambda: client.purge_queue("empty") == 1000, "the new version")
    load.check(drain(cluster.nodes[0], "orders"))

    node.stop()
    build(node, "")
    node.start()
    wait_until(lambda: "upgrade this node" in node.log(), "the older release's refusal")
    node.kill()
    node.log_path.unlink()
