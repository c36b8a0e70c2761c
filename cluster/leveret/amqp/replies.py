"""What one channel writes. Once it is closed it writes nothing, since its number may be in use again."""

from typing import Any

from leveret.amqp.client import Client
from leveret.model.message import Message
from leveret.wire.amqp import methods, writer


class Replies:
    def __init__(self, number: int, client: Client) -> None:
        self.number = number
        self.open = True
        self._client = client

    def write(self, data: bytes) -> None:
        if self.open:
            self._client.link.reply(data)

    def send(self, name: str, /, no_reply: bool = False, **fields: Any) -> None:
        if not no_reply:
            self.write(methods.encode(self.number, name, **fields))

    def send_message(self, name: str, message: Message, /, **fields: Any) -> None:
        method = methods.encode(self.number, name, exchange=message.exchange, key=message.key, **fields)
        data = b"".join([method, *writer.content(self.number, message, self._client.frame_max)])
        self.write(data)
