"""The procedures of docs/membership.md, through the command line, with real processes under load."""

import json
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from leveret.client import BrokerError, Client, Code
from tests.cluster import Load, declare, drain, publish, wait_until
from tests.management.api import Api


def leveret(node, *words):
    command = [Path(sys.executable).with_name("leveret"), "node", *words, "--url", node.url()]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def done(node, *words):
    result = leveret(node, *words, "--wait")
    assert (result.returncode, "Done." in result.stdout) == (0, True), result


def listing(node):
    with Client(node.url()) as client:
        return client.nodes()


def stores(node):
    return len(list(node.data_dir.glob("groups/*/data.mdb"))) - 1


def replica_ids(node):
    identity = json.loads((node.data_dir / "identity.json").read_bytes())["identity"]
    return {group: identity["seats"].get(group, identity["member"]) for group in identity["groups"]}


def grow(cluster, count):
    first, new = cluster.nodes[0], [cluster.add_node() for _ in range(count)]
    for node in new:
        node.start()
    with Client(first.url()) as client:
        for node in new[1:]:
            client.add_node(node.name, node.address("peer"))
    done(first, "add", new[0].name, new[0].address("peer"))


def test_one_node_grows_to_three_and_five_and_shrinks_back_under_load(make_cluster):
    cluster = make_cluster(1)
    nodes = cluster.nodes
    vhosts = list("abcdefghi")
    for vhost in vhosts:
        Api(nodes[0].ports["http"]).put(f"vhosts/{vhost}")
        with Client(nodes[0].url(vhost=vhost)) as client:
            client.declare_queue("kept")
            client.publish("kept", vhost.encode())

    with Load(cluster, "orders") as load:
        grow(cluster, 2)
        assert [stores(node) for node in nodes] == [10, 10, 10]
        wait_until(lambda: sorted(n.leading for n in listing(nodes[0]).nodes) == [3, 3, 4], "even leaders")
        load.wait_for_more()

        grow(cluster, 2)
        held = Counter(node for vhost in listing(nodes[4]).vhosts for node in vhost.nodes)
        assert held == {node.name: 6 for node in nodes}
        wait_until(lambda: [stores(node) for node in nodes] == [6] * 5, "the old copies to go")
        load.wait_for_more()

        for node in nodes[:3]:
            with Client(nodes[4].url()) as client:
                client.remove_node(node.name)
        done(nodes[3], "remove", "node4")
        wait_until(
            lambda: [node.name for node in listing(nodes[4]).nodes] == ["node5"], "the other three to go"
        )
        for node in nodes[:4]:
            wait_until(lambda node=node: "has been removed from the cluster" in node.log(), "the notice")
            assert not node.ready()
            node.kill()
        load.wait_for_more()

    nodes[4].kill()
    nodes[4].start()  # Its configuration still names the others.
    nodes[4].wait_ready()
    load.check(drain(nodes[4], "orders"))
    for vhost in vhosts:
        with Client(nodes[4].url(vhost=vhost)) as client:
            assert [delivery.body for delivery in client.pull("kept")] == [vhost.encode()]
    assert "no active node would be left" in leveret(nodes[4], "remove", "node5").stderr


def test_dead_node_is_replaced_and_no_step_may_lose_the_majority(make_cluster):
    cluster = make_cluster()
    first, second, dead = cluster.nodes
    with Load(cluster, "orders") as load:
        dead.kill()
        wait_until(lambda: not listing(first).nodes[2].up, "it to be missed")
        with Client(first.url()) as client:
            for step in (client.remove_node, client.drain_node):
                with pytest.raises(BrokerError, match=r"no majority of .*bring back node3") as refusal:
                    step("node2")
                assert refusal.value.code == Code.CONFLICT

        new = cluster.add_node()
        with Client(first.url()) as client:
            assert client.replace_node("node3", "mistyped", new.address("peer")).nodes[3].state == "removing"
            assert [node.state for node in client.remove_node("mistyped").nodes] == ["active"] * 3
        new.start()
        done(first, "replace", "node3", "node4", new.address("peer"))
        assert listing(first).vhosts[0].nodes == ["node1", "node2", "node4"]
        first.kill()
        load.wait_for_more()

        dead.start()
        wait_until(lambda: "node3 is not among the peers" in dead.log(), "it to be shut out")
        assert not dead.ready()
        dead.kill()
    load.check(drain(new, "orders"))
    assert "node4" in leveret(second, "list").stdout


def test_drained_node_keeps_its_clients_and_never_gets_the_same_replica_back(make_cluster):
    cluster = make_cluster(4)
    first, *_, last = cluster.nodes
    declare(first, "orders")
    before = replica_ids(first)["1"]
    with Client(first.url()) as client, client.consume("orders") as consumer:
        publish(last, "orders", [b"held"])
        [held] = consumer.receive(30)

        done(last, "drain", "node1")
        view = listing(last)
        assert (view.nodes[0].state, view.vhosts[0].leaving) == ("drained", ["node1"])
        assert last.status().vhosts[0].members == ["node2", "node3", "node4"]
        assert not first.ready()
        assert "first bring back node1" in leveret(last, "drain", "node2").stderr
        publish(first, "orders", [b"relayed"])
        [later] = consumer.receive(30)
        assert (later.body, later.session) == (b"relayed", held.session)
        consumer.ack(held, later)
        consumer.flush()
    wait_until(lambda: stores(first) == 0, "the replica to go with its last client")

    assert first.stop() == 0
    first.start()
    done(last, "resume", "node1")
    first.wait_ready()
    done(last, "replicas", "/", "4")
    assert replica_ids(first)["1"] != before
    assert drain(first, "orders") == []


@pytest.mark.parametrize(
    ("call", "code"),
    [
        (lambda client: client.add_node("a b", "localhost"), Code.INVALID),
        (lambda client: client.add_node("new", "localhost:0"), Code.INVALID),
        (lambda client: client.replace_node("node1", "node1", "localhost"), Code.INVALID),
        (lambda client: client.replace_node("nobody", "new", "localhost"), Code.NOT_FOUND),
        (lambda client: client.remove_node("nobody"), Code.NOT_FOUND),
        (lambda client: client.drain_node("node1"), Code.CONFLICT),
        (lambda client: client.set_replicas("/", 0), Code.INVALID),
        (lambda client: client.set_replicas("nowhere", 3), Code.NOT_FOUND),
    ],
)
def test_bad_request_changes_nothing(single, call, code):
    with Client(single.url()) as client:
        with pytest.raises(BrokerError) as refusal:
            call(client)
        assert refusal.value.code == code
        assert [(node.name, node.state) for node in client.nodes().nodes] == [("node1", "active")]


@pytest.mark.parametrize("tag", ["policymaker", "monitoring"])
def test_only_an_administrator_changes_the_members(single, tag):
    [node] = single.nodes
    Api(node.ports["http"]).put(f"users/members-{tag}", password="secret", tags=tag)
    with Client(f"grpc://members-{tag}:secret@{node.address()}") as client:
        calls = [
            partial(client.add_node, "new", "localhost"),
            partial(client.replace_node, "node1", "new", "localhost"),
            partial(client.set_replicas, "/", 5),
            *(partial(call, "node1") for call in (client.drain_node, client.resume_node, client.remove_node)),
        ]
        if tag == "monitoring":
            assert client.nodes().nodes[0].name == "node1"
        else:
            calls.append(client.nodes)
        for call in calls:
            with pytest.raises(BrokerError) as refusal:
                call()
            assert refusal.value.code == Code.FORBIDDEN


def test_asking_for_more_replicas_than_nodes_says_how_many_there_are(make_cluster):
    first = make_cluster().nodes[0]
    said = leveret(first, "replicas", "/", "5")
    assert said.returncode == 0
    assert "'/' can have only 3 of its 5 replicas until more nodes join" in said.stderr
    assert listing(first).vhosts[0].replicas == 5
    assert leveret(first, "replicas", "/", "3").stderr == ""


def test_every_node_lists_its_own_address(trio):
    addresses = [node.address("peer") for node in trio.nodes]
    for node in trio.nodes:
        assert [one.address for one in listing(node).nodes] == addresses
