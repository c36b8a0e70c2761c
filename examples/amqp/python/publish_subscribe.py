"""publish_subscribe.py send TEXT... | receive"""

import sys

from broker import connect, private_queue

connection = connect()
channel = connection.channel()
channel.exchange_declare("news", "fanout")


def send(*texts):
    for text in texts:
        channel.basic_publish("news", "", text)
    connection.close()


def receive():
    queue = private_queue(channel)
    channel.queue_bind(queue, "news")
    print("ready", queue, flush=True)
    for _delivery, _properties, body in channel.consume(queue, auto_ack=True):
        print(body.decode(), flush=True)


{"send": send, "receive": receive}[sys.argv[1]](*sys.argv[2:])
