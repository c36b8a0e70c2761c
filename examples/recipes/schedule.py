from datetime import UTC, datetime, timedelta

from leveret.client import Client

with Client() as client:
    client.declare_queue("reminders")
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    client.publish("reminders", b"pay the invoice", headers={"x-deliver-at": tomorrow, "invoice": 17})
    client.publish("reminders", b"take the tea out", headers={"x-delay": 300})

    (delivery,) = client.pull("reminders", wait=30)
    print("now:", delivery.body.decode())
    client.ack(delivery)

    print("still to come:", client.get_queue("reminders").delayed)
    paid = client.browse("reminders", states=["delayed"], headers={"invoice": 17})
    print("cancelled:", client.discard("reminders", [reminder.id for reminder in paid]))
