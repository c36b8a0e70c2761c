from leveret.client import Client

with Client() as client:
    retries = {"x-delayed-retry-min": 100, "x-delayed-retry-max": 60_000, "x-delivery-limit": 2}
    client.declare_queue("emails", arguments=retries)
    client.publish("emails", b"welcome")

    with client.consume("emails", limit=3) as consumer:
        for delivery in consumer:
            print("attempt", delivery.delivery_count + 1, "failed")
            consumer.requeue(delivery)  # It comes back after 100 ms, and then after 200 ms.

    for parked in client.browse("emails", states=["parked"]):
        print(parked.body.decode(), "is parked:", parked.reason)

    client.redrive("emails", state="parked")  # Once the cause is put right.
    (delivery,) = client.pull("emails")
    print(delivery.body.decode(), "is sent")
    client.ack(delivery)
