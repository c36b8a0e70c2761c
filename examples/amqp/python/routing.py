"""A queue gets the keys that it is bound to at the time of the publish."""

from broker import connect, drain, private_queue

with connect() as connection:
    channel = connection.channel()
    channel.exchange_declare("logs", "direct")
    queue = private_queue(channel)

    def show(step):
        for level in ("info", "warning", "error"):
            channel.basic_publish("logs", level, level)
        print(f"{step}: {drain(channel, queue)}")

    channel.queue_bind(queue, "logs", "warning")
    channel.queue_bind(queue, "logs", "error")
    show("bound")
    channel.queue_unbind(queue, "logs", "warning")
    show("unbound")
    channel.basic_publish("logs", "warning", "too-early")
    channel.queue_bind(queue, "logs", "warning")
    show("bound again")
