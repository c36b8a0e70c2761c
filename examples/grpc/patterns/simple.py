"""One publisher, one queue, one consumer."""

from leveret.client import Client

with Client() as client:  # LEVERET_URL, or guest at 127.0.0.1:7672.
    client.declare_queue("hello")
    client.publish("hello", b"Hello, world")  # Returns once a majority has it on disk.

    with client.consume("hello", limit=1) as consumer:
        for delivery in consumer:
            print(delivery.body.decode())
            consumer.ack(delivery)
