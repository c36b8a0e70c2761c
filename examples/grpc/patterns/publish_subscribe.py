"""A fanout exchange gives every subscriber a copy."""

from leveret.client import Client

with Client() as client:
    client.declare_exchange("news", "fanout")
    # Each subscriber has a private queue, which goes when it does.
    with client.subscribe("news") as screen, client.subscribe("news") as archive:
        # Without allow_unroutable, it is an error that nobody listens.
        client.publish("", b"the bridge is open", exchange="news", allow_unroutable=True)

        for name, subscriber in (("screen", screen), ("archive", archive)):
            delivery = next(subscriber)
            print(name, "got:", delivery.body.decode())
            subscriber.ack(delivery)
