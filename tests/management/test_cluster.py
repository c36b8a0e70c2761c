import pika
import pytest

from tests.cluster import wait_until
from tests.management.api import Api, path


def apis(cluster):
    return [Api(node.ports["http"]) for node in cluster.nodes]


def test_any_node_lists_and_closes_the_connections_of_another(trio):
    first, second, _ = apis(trio)
    owner, other = (first.add_user(name, "management", "/") for name in ("con-owner", "con-other"))
    first.put("queues/%2F/held-here")
    first.publish("/", "held-here", "one")
    login = pika.PlainCredentials("con-owner", "secret")
    parameters = pika.ConnectionParameters("127.0.0.1", trio.nodes[2].ports["amqp"], credentials=login)
    channel = pika.BlockingConnection(parameters).channel()
    channel.basic_qos(prefetch_count=7)
    next(channel.consume("held-here"))

    (connection,) = second.get("connections/username/con-owner")
    url = path("connections", connection["name"])
    assert connection.items() >= {"node": "node3", "channels": 1, "peer_host": "127.0.0.1"}.items()
    (consumer,) = second.get("queues/%2F/held-here")["consumer_details"]
    described = second.get(path("channels", consumer["channel_details"]["name"]))
    assert (described["prefetch_count"], described["messages_unacknowledged"]) == (7, 1)

    assert (other.get("connections"), other.status("DELETE", url)) == ([], 404)
    assert owner.status("DELETE", url, headers={"X-Reason": "maintenance"}) == 204
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="maintenance"):
        channel.connection.sleep(30)
    wait_until(lambda: first.get("queues/%2F/held-here")["messages_ready"] == 1)


def test_a_login_on_one_node_holds_on_the_others(trio):
    first, second, third = apis(trio)
    second.authorization = third.authorization = f"Bearer {first.post('login')['token']}"
    assert second.get("aliveness-test/%2F") == {"status": "ok"}
    second.ok("DELETE", "login")
    assert third.status("GET", "whoami") == 401


def test_without_a_majority_a_node_answers_and_says_what_is_stale(make_cluster):
    cluster = make_cluster()
    api = apis(cluster)[0]
    api.put("queues/%2F/q")
    api.publish("/", "q", "kept")
    assert "X-Leveret-Stale" not in api.send("GET", "queues/%2F/q").headers
    assert api.status("GET", "health/checks/node-is-quorum-critical") == 200

    cluster.nodes[2].kill()
    wait_until(lambda: api.status("GET", "health/checks/node-is-quorum-critical") == 503)
    cluster.nodes[1].kill()
    answer = api.send("GET", "queues/%2F/q")
    assert (answer.body["messages"], "X-Leveret-Stale" in answer.headers) == (1, True)
    wait_until(lambda: api.status("GET", "/ready") == 503)
    assert [node["running"] for node in api.get("nodes")] == [True, False, False]
    assert api.status("GET", "health/checks/is-in-service") == 503
    assert "leveret_ready 0.0" in api.get("/metrics")


def test_a_node_answers_for_virtual_hosts_that_it_has_no_replica_of(make_cluster):
    nodes = apis(make_cluster(nodes=4))
    vhosts = [f"v{n}" for n in range(4)]
    queues = [{"vhost": vhost, "name": f"q{n}"} for vhost in vhosts for n in range(3)]
    definitions = {"vhosts": [{"name": name} for name in vhosts], "queues": queues}
    assert nodes[0].status("POST", "definitions", definitions) == 204
    for depth, vhost in enumerate(vhosts):
        for _ in range(depth + 1):
            nodes[0].publish(vhost, "q1", "body")
    placed = [set(one["cluster_state"]) for one in nodes[0].get("vhosts") if one["name"] in vhosts]
    assert any("node1" not in holders for holders in placed)

    for api in (nodes[0], nodes[3]):
        wait_until(lambda api=api: api.get("history")["ready"][-1:] == [10], "all nodes to have counted")
        overview = api.get("overview")
        assert (overview["queue_totals"]["messages"], overview["object_totals"]["queues"]) == (10, 12)
        assert api.get("queues?columns=vhost,name") == queues
        page = api.get("queues?sort=messages&sort_reverse=true&page=2&page_size=2&name=q1")
        assert [(one["vhost"], one["messages"]) for one in page["items"]] == [("v1", 2), ("v0", 1)]
        assert (page["filtered_count"], page["total_count"]) == (4, 12)
        assert len(api.get("definitions")["queues"]) == 12
        assert api.ok("POST", "definitions?dry_run=true", definitions)["imported"]["queues"] == 12
        assert api.get("health/checks/virtual-hosts") == {"status": "ok"}
