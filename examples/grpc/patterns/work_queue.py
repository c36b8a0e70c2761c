"""Workers share a queue. A task whose worker fails goes to another."""

from leveret.client import Client

with Client() as client:
    client.declare_queue("tasks")
    # With a prefetch of 1, a worker gets its next task only when it has finished one.
    with client.consume("tasks", prefetch=1) as steady:
        with client.consume("tasks", prefetch=1) as failing:
            for task in (b"resize", b"upload"):
                client.publish("tasks", task)
            print("a worker took", next(failing).body.decode(), "and quit without an ack")

        for _ in range(2):
            delivery = next(steady)
            print("the other did", delivery.body.decode() + (", redelivered" if delivery.redelivered else ""))
            steady.ack(delivery)
