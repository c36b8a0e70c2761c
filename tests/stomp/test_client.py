"""What Leveret adds to the specification: destinations, queue features, and what a receipt promises."""

import socket

import pytest

from tests.cluster import wait_until
from tests.stomp.raw import frame

FULL = {"x_max_length": 1, "x_overflow": "reject-publish"}


def bodies(messages):
    return [message.body for message in messages]


def test_topic_subscribers_each_get_what_matches_and_leave_no_queue(link, dial, client, name):
    other = dial().connect().subscribe(f"/exchange/amq.topic/{name}.#")
    link.subscribe(f"/topic/{name}.*").send(f"/topic/{name}.a.b", b"1").send(f"/topic/{name}.a", b"2")
    assert (link.message().body, bodies(other.messages(2))) == (b"2", [b"1", b"2"])
    link.call("UNSUBSCRIBE", id="s")
    other.close()
    wait_until(lambda: name not in str(client.bindings()), "the subscriptions' queues to go")


def test_durable_subscription_keeps_messages_until_it_is_ended(dial, name):
    topic, durable = f"/topic/{name}", {"durable": "true", "auto_delete": "false"}
    dial().connect().subscribe(topic, **durable).call("DISCONNECT")
    link = dial().connect().send(topic, b"kept").subscribe(topic, **durable)
    assert link.message().body == b"kept"
    link.call("UNSUBSCRIBE", id="s", **durable).send(topic, b"missed").subscribe(topic, **durable)
    assert link.send(topic, b"new").message().body == b"new"


def test_each_caller_gets_its_own_reply_and_a_departed_one_harms_nobody(link, dial, queue):
    callers = [dial().connect().send(queue, b"%d" % n, reply_to="/temp-queue/r") for n in range(3)]
    callers.pop().call("DISCONNECT")
    for request in link.subscribe(queue).messages(3):
        link.send(request["reply-to"], request.body + b"!")
    answers = [caller.message() for caller in callers]
    assert [(one["subscription"], one.body) for one in answers] == [
        ("/temp-queue/r", b"0!"),
        ("/temp-queue/r", b"1!"),
    ]


def test_prefetch_limits_what_is_held_and_nack_redelivers(link, client, name, queue):
    first, _ = link.send(queue, b"1", b"2", b"3").subscribe(queue, ack="client", prefetch_count=2).messages(2)
    assert client.get_queue(name).ready == 1
    again = link.call("NACK", id=first["ack"]).message()
    assert (first["redelivered"], again["redelivered"], again.body) == ("false", "true", b"1")
    assert link.call("ACK", id=again["ack"]).message().body == b"3"


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_older_versions_ack_by_message_id(dial, queue, version):
    link = dial().connect(version).send(queue, b"1", b"2")
    message = link.subscribe(queue, id=None if version == "1.0" else "s", ack="client").message()
    link.call("ACK", message_id=message["message-id"]).call("DISCONNECT")
    assert "ack" not in message.headers and dial().connect().drain(queue) == [b"2"]


def test_unsubscribing_requeues_and_a_late_ack_is_never_confirmed(link, dial, queue):
    late = link.send(queue, b"1").subscribe(queue, ack="client").message()["ack"]
    link.call("UNSUBSCRIBE", id="s").write(frame("ACK", id=late)).call("BEGIN", transaction="t")
    assert dial().connect().drain(queue) == [b"1"]
    assert "no longer held" in link.refusal(frame("ACK", id=late, receipt=1))["message"]


def test_ack_of_a_message_that_was_taken_back_is_never_confirmed(link, client, name, queue):
    taken = link.send(queue, b"1").subscribe(queue, ack="client").message()
    client.release(name, [client.browse(name, states=["held"])[0].id])
    assert "no longer held" in link.refusal(frame("ACK", id=taken["ack"], receipt=1))["message"]


def test_abort_makes_its_acks_possible_again(link, dial, queue):
    ack = link.send(queue, b"1").subscribe(queue, ack="client").message()["ack"]
    link.call("BEGIN", transaction="t").call("ACK", id=ack, transaction="t").call("ABORT", transaction="t")
    link.call("ACK", id=ack)
    assert "already settled" in link.refusal(frame("ACK", id=ack))["message"]
    assert dial().connect().drain(queue) == []


def test_headers_reach_dead_lettering_deduplication_and_replay(link, client, name, queue):
    client.declare_queue(f"{name}-dead", arguments={"x-max-age": "1D"})
    arguments = {"x_dead_letter_exchange": "", "x_dead_letter_routing_key": f"{name}-dead"}
    link.send(queue, b"1", b"repeat", x_deduplication_id="a", **arguments).send(queue, b"2")
    taken = link.subscribe(queue, ack="client").messages(2)
    link.call("NACK", id=taken[1]["ack"], requeue="false")
    dead = link.subscribe(f"/amq/queue/{name}-dead", id="d", ack="client", x_stream_offset="first").messages(
        2
    )
    assert bodies(taken) == bodies(dead) == [b"1", b"2"]
    assert dead[0]["x-first-death-reason"] == "rejected" and '"count":1' in dead[0]["x-death"]


def test_queue_serves_as_declared_unless_the_headers_ask_for_another(link, queue):
    link.send(queue, b"1", x_queue_type="quorum").send(queue, b"2")
    assert "inequivalent" in link.refusal(frame("SEND", destination=queue, x_max_length=1))["message"]


def test_send_makes_a_deleted_queue_again(link, client, name, queue):
    link.send(queue, b"1")
    client.delete_queue(name)
    assert link.send(queue, b"2").drain(queue) == [b"2"]


def test_subscriber_is_told_when_its_queue_is_deleted(link, client, name, queue):
    link.subscribe(queue)
    client.delete_queue(name)
    assert "was deleted" in link.refusal()["message"]


@pytest.mark.parametrize(
    "bad", [FULL, {"user_id": "other"}, {"x_max_length": "many"}, {"priority": "high"}], ids=str
)
def test_receipts_stop_at_the_send_that_fails(link, queue, bad):
    first, second, third = (
        frame("SEND", destination=queue, receipt=n, **headers) for n, headers in enumerate([FULL, bad, FULL])
    )
    assert link.write(first, second, third, frame("DISCONNECT", receipt="end")).next_receipt() == "0"
    assert link.refusal()["receipt-id"] == "1"


def test_ack_after_a_refused_send_does_not_count(link, dial, queue):
    task = (
        link.send(queue + "-out", b"fills it", **FULL)
        .send(queue, b"task")
        .subscribe(queue, ack="client")
        .message()
    )
    link.refusal(frame("SEND", destination=queue + "-out"), frame("ACK", id=task["ack"]))
    assert dial().connect().drain(queue) == [b"task"]


@pytest.mark.parametrize("target", ["/amq/queue/missing", "/exchange/missing/a", "{}-out"])
def test_transaction_with_one_refused_send_does_nothing(link, dial, queue, target):
    task = (
        link.send(queue + "-out", b"fills it", **FULL)
        .send(queue, b"task")
        .subscribe(queue, ack="client")
        .message()
    )
    link.call("BEGIN", transaction="t").call("ACK", id=task["ack"], transaction="t")
    sends = [
        frame("SEND", destination=to, transaction="t") for to in (queue, "/topic/a", target.format(queue))
    ]
    assert link.refusal(*sends, frame("COMMIT", transaction="t", receipt="c"))["receipt-id"] == "c"
    assert dial().connect().drain(queue) == [b"task"]


def test_open_transactions_are_bounded(dial):
    begins = [frame("BEGIN", transaction=n) for n in range(1025)]
    assert "1024 open transactions" in dial().connect().refusal(*begins)["message"]
    sends = [frame("SEND", destination="/topic/a", transaction=n) * 20_000 for n in range(2)]
    assert "commit sooner" in dial().connect().refusal(*begins[:2], *sends)["message"]


def test_error_reaches_a_client_that_is_still_writing(link, queue):
    assert (
        "max_message_size"
        in link.refusal(frame("SEND", body=b"x" * (17 << 20), destination=queue))["message"]
    )


def test_subscriber_that_stops_reading_is_sent_a_bounded_share_and_then_the_rest(
    link, dial, client, name, queue
):
    sent = [b"%d" % n + b"x" * (1 << 20) for n in range(24)]
    for reads_on in (False, True):
        slow = dial()
        slow.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        slow.connect().subscribe(queue)
        link.send(queue, *sent)
        assert client.get_queue(name).held >= 12
        if reads_on:
            assert bodies(slow.messages(24)) == sent
        else:
            slow.close()
            wait_until(lambda: not client.get_queue(name).consumers, "the subscription to end")
            assert client.purge_queue(name) >= 12
