"""What a subscriber gets when it leaves and returns."""

import pytest

from tests.cluster import wait_until
from tests.stomp.raw import frame


def test_receipt_precedes_the_backlog_of_a_durable_subscription(dial, link, name):
    subscription = {"destination": f"/topic/{name}", "id": "s", "durable": "true", "auto_delete": "false"}
    dial().connect().call("SUBSCRIBE", **subscription).call("DISCONNECT")
    link.send(f"/topic/{name}", b"one", b"two")
    subscriber = dial().connect().write(frame("SUBSCRIBE", receipt="resumed", **subscription))
    received = [subscriber.read() for _ in range(3)]
    assert [(answer.command, answer.body) for answer in received] == [
        ("RECEIPT", b""),
        ("MESSAGE", b"one"),
        ("MESSAGE", b"two"),
    ]


@pytest.mark.parametrize("last_command", ["UNSUBSCRIBE", "DISCONNECT", None])
@pytest.mark.parametrize(("ack_count", "expected"), [(1, (47, 0)), (0, (49, 1))], ids=["healthy", "poison"])
def test_leaving_counts_only_the_oldest_delivery(dial, link, client, name, last_command, ack_count, expected):
    client.declare_queue(name, arguments={"x-delivery-limit": 2})
    link.send(f"/queue/{name}", *(b"%d" % index for index in range(50)))
    for round_index in range(3):
        worker = dial().connect().subscribe(f"/queue/{name}", ack="client-individual")
        for message in worker.messages(50 - round_index * ack_count)[:ack_count]:
            worker.call("ACK", id=message["ack"])
        if last_command:
            worker.call(last_command, id="s")
        worker.close()
        wait_until(lambda: not client.get_queue(name).held, "no unacked deliveries")
    assert (client.get_queue(name).ready, client.get_queue(name).parked) == expected


@pytest.mark.parametrize(
    ("destination", "subscription_id", "rabbitmq_name"),
    [  # The names are those that RabbitMQ 4.2.5 chose.
        ("/topic/a.é", "sub1", "stomp-subscription-Wi-sqRgKV6wceq4XZRyKuA"),
        ("/exchange/amq.fanout", "sub3", "stomp-subscription-rU3xIilKkJqWcUcR6Z9Ksw"),
    ],
)
def test_durable_subscription_resumes_from_a_queue_imported_from_rabbitmq(
    link, client, destination, subscription_id, rabbitmq_name
):
    client.declare_queue(rabbitmq_name, arguments={"x-queue-type": "classic"})
    client.publish(rabbitmq_name, b"backlog")
    link.subscribe(destination, id=subscription_id, durable="true", auto_delete="false", exclusive="false")
    consumer_count = client.get_queue(rabbitmq_name).consumers
    link.call("UNSUBSCRIBE", id=subscription_id)
    client.delete_queue(rabbitmq_name)
    assert (consumer_count, [message.body for message in link.arrived]) == (1, [b"backlog"])
