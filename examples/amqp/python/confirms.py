"""A confirm says that the cluster has the message. Wait for each, or count them as they come."""

import pika
from broker import PARAMETERS, connect, private_queue

COUNT = 200

with connect() as connection:
    channel = connection.channel()
    queue = private_queue(channel)
    channel.confirm_delivery()
    for number in range(COUNT):
        channel.basic_publish("", queue, str(number))  # Raises unless it is confirmed.
    print("waiting:", channel.queue_declare(queue, passive=True).method.message_count)

unanswered, confirmed = set(range(1, COUNT + 1)), []


def publish_all(channel, queue):
    channel.confirm_delivery(count_answer)
    for number in range(COUNT):
        channel.basic_publish("", queue, str(number))


def count_answer(frame):
    last = frame.method.delivery_tag
    for tag in [tag for tag in unanswered if tag <= last] if frame.method.multiple else [last]:
        unanswered.remove(tag)
        if isinstance(frame.method, pika.spec.Basic.Ack):
            confirmed.append(tag)
    if not unanswered:
        connection.close()


def declare(channel):
    channel.queue_declare("", exclusive=True, callback=lambda reply: publish_all(channel, reply.method.queue))


connection = pika.SelectConnection(
    PARAMETERS,
    on_open_callback=lambda opened: opened.channel(on_open_callback=declare),
    on_close_callback=lambda closed, _reason: closed.ioloop.stop(),
)
connection.ioloop.start()
print("asynchronous:", len(confirmed))
