"""A headers exchange compares values, of any type, in place of a routing key."""

import pika
from broker import connect, drain, private_queue

DOCUMENTS = {
    "both": {"pages": 3, "signed": True},
    "pages": {"pages": 3, "signed": False},
    "signed": {"pages": 4, "signed": True},
    "neither": {"pages": "3", "signed": False},
}

with connect() as connection:
    channel = connection.channel()
    channel.exchange_declare("documents", "headers")
    queues = {match: private_queue(channel) for match in ("all", "any")}
    for match, queue in queues.items():
        channel.queue_bind(queue, "documents", "", {"x-match": match, "pages": 3, "signed": True})
    for name, headers in DOCUMENTS.items():
        channel.basic_publish("documents", "", name, pika.BasicProperties(headers=headers))
    for match, queue in queues.items():
        print(f"{match}: {drain(channel, queue)}")
