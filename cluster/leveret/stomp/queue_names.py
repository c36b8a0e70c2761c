"""The names of the queues behind subscriptions to topics and exchanges."""

import hashlib
from base64 import urlsafe_b64encode

from leveret.wire.stomp.destinations import Destination

SUBSCRIPTION_PREFIX = "stomp-subscription-"


def derive_durable_name(destination: Destination, subscription_id: str) -> str:
    digest = hashlib.sha256(repr((destination.exchange, destination.key, subscription_id)).encode())
    return SUBSCRIPTION_PREFIX + digest.hexdigest()[:32]


def derive_rabbitmq_durable_name(destination: Destination, subscription_id: str) -> str:
    """The name that the subscription's queue has if it was imported from RabbitMQ.

    It is the MD5 of the pair (routing key, id) in Erlang's external term format.
    """
    pair = b"\x83h\x02" + _encode_erlang_string(destination.key) + _encode_erlang_string(subscription_id)
    digest = hashlib.md5(pair, usedforsecurity=False).digest()
    return SUBSCRIPTION_PREFIX + urlsafe_b64encode(digest).decode().rstrip("=")


def _encode_erlang_string(text: str) -> bytes:
    data = text.encode()
    return b"k" + len(data).to_bytes(2) + data if data else b"j"  # STRING_EXT or NIL_EXT.
