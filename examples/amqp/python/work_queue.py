"""work_queue.py send TASK... | work SECONDS PREFETCH

A prefetch of 0 deals tasks in turn. A prefetch of 1 gives each to a worker that is free.
"""

import sys

import pika
from broker import connect

connection = connect()
channel = connection.channel()
channel.queue_declare("tasks", durable=True)


def send(*tasks):
    for task in tasks:
        channel.basic_publish("", "tasks", task, pika.BasicProperties(delivery_mode=2))
    connection.close()


def work(seconds, prefetch):
    def perform(channel, delivery, _properties, body):
        print(body.decode() + (" redelivered" if delivery.redelivered else ""), flush=True)
        connection.sleep(float(seconds))
        channel.basic_ack(delivery.delivery_tag)

    channel.basic_qos(prefetch_count=int(prefetch))
    channel.basic_consume("tasks", perform)
    print("ready", flush=True)
    channel.start_consuming()


{"send": send, "work": work}[sys.argv[1]](*sys.argv[2:])
