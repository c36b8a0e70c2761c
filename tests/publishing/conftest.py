import secrets

import pika
import pytest

from leveret.client import Client


@pytest.fixture
def client(single):
    with Client(single.url()) as client:
        yield client


@pytest.fixture
def queue(client):
    return client.declare_queue(f"publishing-{secrets.token_hex(4)}").name


@pytest.fixture
def channel(single):
    with pika.BlockingConnection(pika.URLParameters(single.nodes[0].url("amqp"))) as connection:
        yield connection.channel()
