import json
import secrets
import subprocess

import pytest

from leveret.client import Client
from leveret.model.errors import BrokerError
from leveret.model.fields import Field
from leveret.server.local import LocalCluster
from tests.amqp.raw import Raw, properties, publication
from tests.cli.conftest import LEVERET
from tests.cluster import wait_until


def listed(leveret, *words):
    return json.loads(leveret(*words, "list", "--json"))


def test_a_team_gets_a_virtual_host_with_a_user_a_policy_and_a_limit(leveret, trio):
    team = f"team-{secrets.token_hex(4)}"
    own = f"grpc://{team}:open%20sesame@{trio.nodes[0].address()}/{team}"
    leveret("vhost", "add", team)
    leveret("user", "set", team, "--password", stdin=b"open sesame\r\n")
    leveret("permission", "set", team, team, "--configure", "^orders", "--write", ".*", "--read", ".*")
    leveret("policy", "set", "short", "^orders", "-a", "max-length=1", "--url", trio.url(team))
    leveret("limit", "set", "max-queues", "1", "--vhost", team)
    assert [team, "-", "max-queues", "1"] in [
        line.split() for line in leveret("limit", "list").decode().splitlines()
    ]
    assert "is written max-length" in leveret("policy", "set", "p", ".", "-a", "x-max-length=1", status=2)
    assert "does not have the tag" in leveret("user", "list", "--url", own, status=1)

    with Client(own) as client:
        client.declare_queue("orders")
        for body in (b"one", b"two"):
            client.publish("orders", body)
        assert client.get_queue("orders").ready == 1
        with pytest.raises(BrokerError, match="limit of 1 queues"):
            client.declare_queue("orders2")
        with pytest.raises(BrokerError, match="no configure permission"):
            client.declare_queue("other")
        with client.consume("orders"):
            assert team in [one["user"] for one in listed(leveret, "connection")]

    # Other tests share the cluster, and leave definitions in it that an import reports.
    definitions = json.loads(leveret("definitions", "export"))
    for section in definitions.values():
        if isinstance(section, list):
            section[:] = [item for item in section if team in (item.get("name"), item.get("vhost"))]
    exported = json.dumps(definitions, indent=2).encode()
    leveret("vhost", "delete", team)
    leveret("user", "delete", team)
    saved_on_windows = b"\xef\xbb\xbf" + exported.replace(b"\n", b"\r\n")
    leveret("definitions", "import", "-", "--dry-run", stdin=saved_on_windows)
    assert {"name": team} not in listed(leveret, "vhost")
    leveret("definitions", "import", "-", stdin=saved_on_windows)
    assert b"orders" in leveret("queue", "list", "--url", own)
    (policy,) = json.loads(leveret("policy", "list", "--json", "--url", trio.url(team)))
    assert policy["arguments"] == {"max-length": 1}
    leveret("vhost", "delete", team)


def test_audit_finds_the_replicas_equal(leveret, client, queue):
    client.publish(queue, b"one")
    (default,) = (row for row in json.loads(leveret("audit", "--json")) if row["vhost"] == "/")
    assert default["equal"] and default["index"] > 0


def test_audit_names_a_node_that_is_down(leveret, tmp_path):
    with LocalCluster(tmp_path, port_offset=None) as cluster:
        cluster.nodes[2].kill()
        assert "bring back node3" in leveret("audit", "--url", cluster.nodes[0].url(), status=1)


def test_top_shows_a_queue_and_its_depth(leveret, client, queue):
    client.publish(queue, b"one")
    lines = leveret("top", "--frames", "1", "--interval", "0.1", "--rows", "10000").decode().splitlines()
    assert [queue, "0", "0", "0", "1"] in [line.split()[:5] for line in lines]


def test_move_in_acks_there_only_what_is_confirmed_here(leveret, client, queue, single):
    source = single.nodes[0].url("amqp")
    link = Raw(source).open()
    there = link.declare()
    sent = properties({"small": Field("b", -1), "exact": Field("f", 0.5)})
    link.write(b"".join(publication(1, b"%d" % number, sent, key=there) for number in range(3)))
    full = client.declare_queue(
        queue + "-full", arguments={"x-max-length": 2, "x-overflow": "reject-publish"}
    )
    with Client(single.url()) as origin:
        wait_until(lambda: origin.get_queue(there).ready == 3)
        assert "length limit" in leveret("move-in", there, "--from", source, "--to", full.name, status=1)
        wait_until(lambda: origin.get_queue(there).ready == 3)
        assert leveret("move-in", there, "--from", source, "--to", queue) == b"moved 3 messages\n"
        assert origin.get_queue(there).ready == origin.get_queue(there).held == 0
    link.socket.close()
    with client.consume(queue, limit=3) as consumer:
        moved = list(consumer)
    assert [one.body for one in moved] == [b"0", b"1", b"2"]
    assert moved[0].properties.headers == {"small": Field("b", -1), "exact": Field("f", 0.5)}


def test_a_user_without_a_password_must_be_asked_for(leveret):
    name = f"user-{secrets.token_hex(4)}"
    assert "needs a password" in leveret("user", "set", name, "--tags", "monitoring", status=1)
    assert name not in [user["name"] for user in listed(leveret, "user")]
    leveret("user", "set", name, "--no-password")
    leveret("user", "set", name, "--tags", "monitoring")
    assert [user["tags"] for user in listed(leveret, "user") if user["name"] == name] == [["monitoring"]]


def test_move_in_knows_its_own_queue_through_any_node(leveret, client, queue, trio, single):
    client.publish(queue, b"one")
    assert "same queue" in leveret("move-in", queue, "--from", trio.nodes[1].url("amqp"), status=2)
    assert client.get_queue(queue).totals["published"] == 1
    with Client(single.url()) as namesake:
        namesake.declare_queue(queue)
        namesake.publish(queue, b"two")
    assert leveret("move-in", queue, "--from", single.nodes[0].url("amqp")) == b"moved 1 messages\n"


def test_limits_are_the_same_through_a_node_without_a_replica(leveret, make_cluster):
    cluster = make_cluster()
    with Client(cluster.url()) as client:
        client.set_replicas("/", 1)
        wait_until(lambda: len((v := client.nodes().vhosts[0]).nodes) == 1 and not (v.leaving or v.moving))
        [name] = client.nodes().vhosts[0].nodes
    [holder] = (node for node in cluster.nodes if node.name == name)
    other = next(node for node in cluster.nodes if node is not holder)
    leveret("limit", "set", "max-connections", "9", "--vhost", "/", "--url", holder.url())
    leveret("limit", "set", "max-queues", "0", "--vhost", "/", "--url", holder.url())
    for node in cluster.nodes:
        limits = json.loads(leveret("limit", "list", "--json", "--url", node.url()))
        assert [(one["name"], one["value"]) for one in limits] == [("max-connections", 9), ("max-queues", 0)]

    holder.kill()
    said = subprocess.run([LEVERET, "limit", "list", "--url", other.url()], capture_output=True, text=True)
    assert said.returncode == 0 and "max-connections" in said.stdout
    assert "max-queues of '/' is unknown" in said.stderr
