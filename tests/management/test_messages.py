from base64 import b64encode

import pytest

from tests.cluster import wait_until

TRACE = {"traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01", "tracestate": "a=b"}


@pytest.fixture
def queue(api, vhost):
    api.put(f"queues/{vhost}/q", arguments={"x-delivery-limit": 0, "x-max-age": "1h"})
    return f"queues/{vhost}/q"


def payloads(messages):
    return [one["payload"] for one in messages]


def test_get_returns_what_was_published_and_a_look_costs_no_delivery(api, vhost, queue):
    properties = {
        "headers": {**TRACE, "big": 2**62, "list": [1.5, True]},
        "priority": 3,
        "expiration": "90000",
    }
    binary = b64encode(bytes(range(256))).decode()
    assert api.publish(vhost, "q", "订单", properties=properties)
    assert api.publish(vhost, "q", binary, payload_encoding="base64", properties=[])
    assert not api.publish(vhost, "nobody", "lost")

    first, second = api.post(f"{queue}/get", count="5", ackmode="ack_requeue_true")
    assert (first["payload"], first["properties"], first["message_count"]) == ("订单", properties, 1)
    assert (second["payload"], second["payload_encoding"], second["payload_bytes"]) == (binary, "base64", 256)

    (cut,) = api.post(f"{queue}/get", ackmode="ack_requeue_false", truncate=4)
    assert (cut["payload"], cut["payload_bytes"], cut["redelivered"]) == ("订", 6, True)
    assert api.get(queue).items() >= {"messages": 1, "messages_parked": 0}.items()
    assert api.post(f"{queue}/rewind", offset=0) == {"count": 1}


def test_browse_pages_filters_and_changes_nothing(api, vhost, queue):
    for n in range(5):
        api.publish(vhost, "q", f"body {n}", properties={"headers": {"even": n % 2 == 0}})
    page = api.get(f"{queue}/messages?count=3")
    assert payloads(api.get(f"{queue}/messages?cursor={page['cursor']}")["items"]) == ["body 3", "body 4"]
    assert payloads(api.get(f'{queue}/messages?headers={{"even":false}}&contains=3')["items"]) == ["body 3"]
    assert api.post(f"{queue}/discard", ids=[page["items"][1]["id"]]) == {"count": 1}
    taken = api.post(f"{queue}/get", count=9, ackmode="ack_requeue_false")
    assert payloads(taken) == ["body 0", "body 2", "body 3", "body 4"]
    assert not any(one["redelivered"] for one in taken)


def test_a_dead_letter_is_redriven_to_where_it_died(api, vhost):
    api.put(f"queues/{vhost}/dead")
    api.put(
        f"queues/{vhost}/work", arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    )
    api.publish(vhost, "work", "bad", properties={"headers": TRACE})
    api.post(f"queues/{vhost}/work/get", ackmode="reject_requeue_false")
    (letter,) = api.get(f"queues/{vhost}/dead/messages")["items"]
    assert letter["properties"]["headers"]["x-death"][0]["reason"] == "rejected"
    assert api.post(f"queues/{vhost}/dead/redrive", state="ready") == {"count": 1}
    (back,) = api.get(f"queues/{vhost}/work/messages")["items"]
    assert (back["payload"], back["properties"]["headers"]) == ("bad", TRACE)


def test_a_paused_queue_says_so_and_its_history_shows_the_backlog(api, vhost, queue):
    api.ok("PATCH", queue, {"paused": True, "arguments": {"x-max-age": None}})
    api.publish(vhost, "q", "waits")
    api.publish(vhost, "q", "later", properties={"headers": {"x-delay": 3_600_000}})
    (found,) = api.get(f"queues/{vhost}?attention=true")
    assert [one["code"] for one in found["diagnosis"]] == ["paused", "delayed"]
    assert found["arguments"] == {"x-delivery-limit": 0}
    wait_until(lambda: api.get(f"{queue}/history")["delayed"][-1:] == [1])
    assert api.get(f"vhosts/{vhost}/overview")["queue_totals"]["messages_ready"] == 1
    api.ok("DELETE", f"{queue}/contents")
    assert api.get(queue)["messages_delayed"] == 1
    api.ok("DELETE", f"{queue}/contents?delayed=true")
    api.ok("PATCH", queue, {"paused": False})
    assert api.get(queue)["diagnosis"] == []


@pytest.mark.parametrize(
    "change",
    [
        {"payload_encoding": "base64"},
        {"routing_key": "k" * 256},
        {"properties": {"priority": 256}},
        {"properties": {"expiration": "soon"}},
        {"properties": {"user_id": "someone else"}},
    ],
    ids=str,
)
def test_a_bad_message_is_refused(api, change):
    message = {"routing_key": "k", "payload": "not Base64!"} | change
    assert api.status("POST", "exchanges/%2F/amq.direct/publish", message) == 400
