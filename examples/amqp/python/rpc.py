"""rpc.py serve | call NUMBER...    The server answers with each number's square."""

import sys
import uuid

import pika
from broker import connect, private_queue

connection = connect()
channel = connection.channel()
channel.queue_declare("squares")


def serve():
    print("ready", flush=True)
    for delivery, request, body in channel.consume("squares"):
        answer = pika.BasicProperties(correlation_id=request.correlation_id)
        channel.basic_publish("", request.reply_to, str(int(body) ** 2), answer)
        channel.basic_ack(delivery.delivery_tag)


def call(*numbers):
    queue = private_queue(channel)
    answers = channel.consume(queue, auto_ack=True)
    for number in numbers:
        request = pika.BasicProperties(reply_to=queue, correlation_id=str(uuid.uuid4()))
        channel.basic_publish("", "squares", number, request)
        print(
            next(
                body for _, answer, body in answers if answer.correlation_id == request.correlation_id
            ).decode()
        )
    connection.close()


{"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
