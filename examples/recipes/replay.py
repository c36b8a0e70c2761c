from leveret.client import Client

with Client() as client:
    client.declare_queue("ledger", arguments={"x-max-age": "7D"})
    for entry in (b"opened", b"credited", b"closed"):
        client.publish("ledger", entry)
    client.ack(*client.pull("ledger", 3))

    # A reader has a place of its own, and takes nothing from the queue's workers.
    with client.consume("ledger", limit=2, auto_ack=True, arguments={"x-stream-offset": 1}) as reader:
        for delivery in reader:
            print("read", delivery.headers["x-stream-offset"], delivery.body.decode())

    # A rewind gives the workers the last hour again.
    print("rewound", client.rewind("ledger", "1h"))
    again = client.pull("ledger", 3)
    print(*(delivery.body.decode() for delivery in again))
    client.ack(*again)
