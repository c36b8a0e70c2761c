"""simple.py send TEXT... | receive"""

import sys

from broker import connect


def send(*texts):
    for text in texts:
        with connect() as connection:
            channel = connection.channel()
            channel.queue_declare("hello")
            channel.basic_publish("", "hello", text)


def receive():
    channel = connect().channel()
    channel.queue_declare("hello")
    channel.basic_consume("hello", lambda _c, _d, _p, body: print(body.decode(), flush=True), auto_ack=True)
    print("ready", flush=True)
    channel.start_consuming()


{"send": send, "receive": receive}[sys.argv[1]](*sys.argv[2:])
