"""A direct exchange routes by exact key, and reports a message that has nowhere to go."""

from leveret.client import BrokerError, Client

with Client() as client:
    client.declare_exchange("logs", "direct")
    with client.subscribe("logs", ["warning", "error"]) as pager:
        for level in ("warning", "info", "error"):
            try:
                client.publish(level, b"disk 91% full", exchange="logs")
            except BrokerError as error:
                print(level, "failed:", error.code.name)

        for _ in range(2):
            delivery = next(pager)
            print("pager got", delivery.key)
            pager.ack(delivery)
