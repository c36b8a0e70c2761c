"""Readiness, status, alarms and counters, as a load balancer, an operator and Prometheus see them."""

import json
import subprocess
import sys
from contextlib import suppress

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

from leveret.client import Client
from tests.cluster import declare, publish, wait_until
from tests.management.api import Api

STOP_ON_POISON_QUEUE = """
import runpy
from leveret.machine.virtual_host import VirtualHost
execute = VirtualHost.execute
VirtualHost.execute = lambda *args: 1 / 0 if getattr(args[2], "name", "") == "poison" else execute(*args)
runpy.run_module("leveret.server", run_name="__main__")
"""


def get_api(node):
    return Api(node.ports["http"])


def get_counters(node):
    families = text_string_to_metric_families(get_api(node).get("/metrics"))
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
        if family.type == "counter" and sample.name.startswith("leveret_")
    }


@pytest.fixture
def start_faulty_cluster(make_cluster):
    """The last node's replica stops when a queue named "poison" is declared."""
    faulty_nodes = []

    def start_cluster(node_count):
        cluster = make_cluster(nodes=node_count, start=False)
        faulty_nodes.append(cluster.nodes[-1])
        cluster.nodes[-1].command = [sys.executable, "-c", STOP_ON_POISON_QUEUE]
        cluster.start()
        cluster.wait_ready()
        return cluster

    yield start_cluster
    for node in faulty_nodes:
        node.kill()
        node.log_path.unlink()  # Its traceback is expected.


def stop_replica(node):
    with suppress(grpc.RpcError):
        declare(node, "poison")


def test_stopped_replica_fails_readiness_and_is_shown_through_any_node(start_faulty_cluster):
    healthy, _, faulty = start_faulty_cluster(3).nodes
    get_api(healthy).put("vhosts/other")
    get_api(faulty).get("queues/other")
    stop_replica(healthy)
    wait_until(lambda: "has stopped" in faulty.log(), "the replica to stop")

    assert (get_api(faulty).status("GET", "/ready"), faulty.ready()) == (503, False)
    assert get_api(faulty).status("GET", "health/checks/is-in-service") == 503
    assert "leveret_ready 0.0" in get_api(faulty).get("/metrics")
    wait_until(healthy.ready, "the other nodes to serve")
    assert get_api(healthy).status("GET", "healthchecks/node/node3") == 503
    assert get_api(healthy).status("GET", "healthchecks/node/node2") == 200
    wait_until(
        lambda: "node3: it stopped at entry" in get_api(healthy).get("cluster")["vhosts"][0]["problem"]
    )
    command = [sys.executable, "-c", "from leveret.cli import main; main()", "status", "--url", healthy.url()]
    wait_until(lambda: "node3: it stopped at entry" in subprocess.check_output(command, text=True))


def test_node_is_ready_while_it_serves_a_virtual_host_and_no_node_serves_the_stopped_one(
    start_faulty_cluster,
):
    (node,) = start_faulty_cluster(1).nodes
    api = get_api(node)
    api.put("vhosts/other")
    api.get("queues/other")
    stop_replica(node)
    wait_until(lambda: "has stopped" in node.log(), "the replica to stop")
    assert api.status("GET", "/ready") == 200
    api.ok("DELETE", "vhosts/other")
    assert api.status("GET", "/ready") == 503


def test_user_sees_only_the_names_of_its_own_virtual_hosts(single, api, vhost):
    (node,) = single.nodes
    tenant_api = api.add_user("status-tenant", "management", "/")
    api.add_user("status-monitor", "monitoring")

    def get_status(user):
        with Client(f"grpc://{user}:secret@{node.address()}") as client:
            return client.status()

    status = get_status("status-tenant")
    assert [each.name for each in status.vhosts] == ["/"]
    assert (status.nodes[0].peer_address, "peer" in status.nodes[0].addresses) == ("", False)
    assert vhost in [each.name for each in get_status("status-monitor").vhosts]
    checks = ("alarms", "local-alarms", "is-in-service", "virtual-hosts", "node-is-quorum-critical")
    routes = ("overview", "pulse", "cluster", "nodes", "nodes/node1", "vhosts", "/metrics", "/ready")
    for route in (*routes, *(f"health/checks/{check}" for check in checks)):
        assert vhost not in json.dumps(tenant_api.send("GET", route).body), route


def test_alarm_blocks_only_the_virtual_hosts_that_its_node_holds(make_cluster):
    cluster = make_cluster(nodes=2)
    get_api(cluster.nodes[0]).put("vhosts/replicated")
    with Client(cluster.url()) as client:
        client.set_replicas("/", 1)
        wait_until(
            lambda: len(cluster.nodes[0].status(20).vhosts[0].replicas) == 1, "a replica to be deleted"
        )
        (holder_name,) = client.nodes().vhosts[0].nodes
    alarmed, holder = sorted(cluster.nodes, key=lambda node: node.name == holder_name)
    alarmed.stop()
    alarmed.settings |= {"disk_free_limit": "1000000GB", "memory_limit": "1MiB"}
    alarmed.start()
    cluster.wait_ready()
    wait_until(lambda: get_api(holder).status("GET", "health/checks/alarms") == 503, "the alarm to spread")

    for node in (holder, alarmed):
        declare(node, "orders")
        publish(node, "orders", [b"accepted"])
        with Client(node.url(vhost="replicated")) as client:
            client.declare_queue("orders")
        body = {"routing_key": "orders", "payload": "refused"}
        answer = get_api(node).send("POST", "exchanges/replicated/amq.default/publish", body)
        assert (answer.status, f"{alarmed.name} has less than" in answer.body["reason"]) == (503, True)
    assert [bool(each.blocked) for each in holder.status(20).vhosts] == [False, True]
    assert get_api(holder).add_user("tenant", "management", "/").get("pulse")["blocked"] == ""


def test_counters_do_not_fall_when_a_queue_is_deleted_and_the_node_restarts(make_cluster):
    cluster = make_cluster(nodes=1)
    (node,) = cluster.nodes
    for queue, count in (("kept", 20), ("deleted", 1)):
        declare(node, queue)
        publish(node, queue, [b""] * count)
    published = ("leveret_messages_published_total", "/")
    wait_until(lambda: get_counters(node)[published] == 21)
    get_api(node).ok("DELETE", "queues/%2F/deleted")
    before = get_counters(node)
    node.stop()
    node.start()
    node.wait_ready()
    assert get_counters(node) == before
    assert get_api(node).get("overview")["message_stats"]["publish"] == 21


def test_replica_that_has_not_caught_up_reports_no_counters(make_cluster):
    cluster = make_cluster(nodes=2)
    node = cluster.nodes[0]
    declare(node, "orders")
    publish(node, "orders", [b""] * 5)
    wait_until(lambda: get_counters(node)["leveret_messages_published_total", "/"] == 5)
    for each in cluster.nodes:  # A clean stop writes a checkpoint, so the users are known without a majority.
        each.stop()
    node.start()
    wait_until(node.status, "the node to answer")
    assert get_counters(node) == {}
