"""Where the examples connect, and how they read what a queue holds."""

import os

import pika

PARAMETERS = pika.URLParameters(os.environ.get("AMQP_URL", "amqp://guest:guest@localhost:5672/%2F"))


def connect():
    return pika.BlockingConnection(PARAMETERS)


def private_queue(channel):
    """Declare a queue that the server names, and that goes when this connection does."""
    return channel.queue_declare("", exclusive=True).method.queue


def drain(channel, queue):
    bodies = []
    while (body := channel.basic_get(queue, auto_ack=True)[2]) is not None:
        bodies.append(body.decode())
    return " ".join(bodies)
