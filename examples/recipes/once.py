from leveret.client import Client, Message

with Client() as client:
    client.declare_queue("payments", arguments={"x-deduplication-window": 24 * 3_600_000})
    client.declare_queue("receipts")

    for _ in range(2):  # The sender crashed, started again, and could not tell whether it had sent this.
        client.publish("payments", b"order 17", headers={"x-deduplication-id": "order 17"})

    for payment in client.pull("payments", 10):
        client.transact(publish=[Message("receipts", b"paid: " + payment.body)], ack=[payment])

    for receipt in client.pull("receipts", 10):
        print(receipt.body.decode())
        client.ack(receipt)
