"""The Python client: `AsyncClient` for asyncio, and `Client`, which blocks. See docs/python-client.md."""

from leveret.client.asynchronous import AsyncClient
from leveret.client.blocking import BlockingConsumer, Client
from leveret.client.confirms import Confirm, PublishError
from leveret.client.consumer import Consumer
from leveret.client.messages import Browsed, Delivery, Message
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Field
from leveret.model.properties import Properties

__all__ = [
    "AsyncClient",
    "BlockingConsumer",
    "BrokerError",
    "Browsed",
    "Client",
    "Code",
    "Confirm",
    "Consumer",
    "Delivery",
    "Field",
    "Message",
    "Properties",
    "PublishError",
]
