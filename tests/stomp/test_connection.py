"""Users, permissions, alarms and stopping, on whole nodes."""

import base64
import json
import urllib.request

import pytest

from tests.cluster import followers, wait_until
from tests.stomp.raw import frame


def manage(node, method, path, **fields):
    login = {
        "Authorization": "Basic " + base64.b64encode(b"guest:guest").decode(),
        "Content-Type": "application/json",
    }
    data = json.dumps(fields).encode() if fields else None
    request = urllib.request.Request(f"http://{node.address('http')}/api/{path}", data, login, method=method)
    with urllib.request.urlopen(request) as response:
        return json.loads(response.read() or "null")


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"login": "nobody", "passcode": "hunter2"}, "wrong user name or password"),
        ({"host": "none"}, "'none'"),
    ],
)
def test_refused_login_says_why_and_nothing_sent_with_it_counts(single, dial, queue, headers, cause):
    error = dial().refusal(frame("CONNECT", headers), frame("SEND", destination=queue))
    assert cause in error["message"] and "hunter2" not in error["message"] + single.nodes[0].log()
    assert dial().connect().drain(queue) == []


def test_permissions_hold_and_the_console_lists_and_closes_the_connection(single, dial, name, queue):
    [node] = single.nodes
    manage(node, "PUT", f"users/{name}", password="a:b\\c", tags="")
    manage(node, "PUT", f"permissions/%2F/{name}", configure=f"^{name}$", write="^amq.default$", read="^$")

    def connect():
        return dial().connect(login=name, passcode="a:b\\c")

    for right, denied in {
        "configure": frame("SEND", destination=queue + "2"),
        "write": frame("SEND", destination="/topic/a"),
        "read": frame("SUBSCRIBE", destination=queue, id=1),
    }.items():
        assert f"no {right} permission" in connect().send(queue, b"allowed").refusal(denied)["message"]
    link = connect()
    [listed] = [one for one in manage(node, "GET", "connections") if one["user"] == name]
    assert listed["protocol"] == "STOMP 1.2"
    manage(node, "DELETE", f"users/{name}")
    assert "no access" in link.refusal()["message"]


def test_alarm_holds_sends_but_not_acks_and_a_receipt_needs_a_majority(make_cluster, dial, queue):
    cluster = make_cluster()
    node, (full, third) = cluster.leader(), followers(cluster)
    publisher, consumer = dial(node).connect().send(queue, b"1"), dial(node).connect()
    full.stop()
    full.settings["disk_free_limit"] = "1000000GB"
    full.start()
    wait_until(lambda: "publishers are blocked" in node.log(), "the alarm")
    publisher.write(frame("SEND", body=b"2", destination=queue, receipt="held"))
    consumer.call("ACK", id=consumer.subscribe(queue, ack="client").message()["ack"]).call(
        "UNSUBSCRIBE", id="s"
    )
    assert consumer.arrived == []
    full.stop()
    assert publisher.next_receipt() == "held"

    third.kill()
    publisher.write(frame("SEND", body=b"3", destination=queue, receipt="alone"))
    assert node.stop() == 0
    for link in (publisher, consumer):
        link.refusal()
