"""A topic exchange routes by pattern: * stands for one word, and # for any number."""

from leveret.client import Client

with Client() as client:
    client.declare_exchange("events", "topic")
    subscribers = {pattern: client.subscribe("events", [pattern]) for pattern in ("shop", "shop.*", "shop.#")}
    for key in ("shop", "shop.order", "shop.order.paid"):
        client.publish(key, b"{}", exchange="events")

    for pattern, subscriber in subscribers.items():
        subscriber.cancel()  # Iteration then ends after what is on its way.
        deliveries = list(subscriber)
        print(pattern, "got", *(delivery.key for delivery in deliveries))
        subscriber.ack(*deliveries)
