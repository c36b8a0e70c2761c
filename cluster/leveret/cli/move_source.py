"""The queue that `move-in` empties, and how a message that cannot be moved stays in it.

A RabbitMQ 4.2 quorum queue counts every return of a delivery towards its delivery limit, whether by
basic.nack, basic.reject or a closed channel or connection, and AMQP does not reveal the limit. Any return may
therefore drop the message. So a refused message is not returned: a copy is published to the queue's tail,
and the original is acked. A classic queue counts nothing, and Leveret parks at the limit: in those, a refused
message stays unacked, and returns to its position when the connection closes.
"""

import re
import secrets
from contextlib import suppress

from leveret.cli.amqp_source import ChannelClosedError, Source, SourceMessage
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import encode_table, typed, typed_table
from leveret.model.properties import Properties, decode_properties, encode_properties

ORIGINAL_USER_ID = "x-original-user-id"

_FIRST_VERSION_THAT_NAMES_QUEUE_TYPES = (3, 10)


def read_properties(message: SourceMessage) -> Properties:
    """Without the headers that must not accompany a message into another queue."""
    properties = decode_properties(message.properties)
    if properties.headers:
        properties.headers.pop("CC", None)  # Its copies were made when it was first published.
        if message.redelivered:
            properties.headers.pop("x-delivery-count", None)
    return properties


class SourceQueue:
    def __init__(self, connection: Source, url: str, name: str) -> None:
        self._connection = connection
        self._url = url
        self.name = name
        self.initial_count = self.get_ready_count()
        self.counts_returns = not connection.is_leveret and not self._is_classic_queue()
        if self.counts_returns and self.initial_count:
            self._check_write_permission()

    def _is_classic_queue(self) -> bool:
        """RabbitMQ refuses a stream's consumer argument with an error that names the queue's type."""
        server = self._connection.server_properties
        version = tuple(map(int, re.findall(r"\d+", str(server.get("version")))[:2]))
        if server.get("product") != "RabbitMQ" or version < _FIRST_VERSION_THAT_NAMES_QUEUE_TYPES:
            return False
        arguments = encode_table(typed_table({"x-stream-offset": "next"}))
        try:
            self._connection.call("basic.consume", queue=self.name, arguments=arguments)
        except ChannelClosedError as error:
            self._connection.reopen_channel()
            return "of queue type rabbit_classic_queue" in error.text
        raise BrokerError(Code.INVALID, f"queue {self.name!r} is a stream, which cannot be moved")

    def _check_write_permission(self) -> None:
        try:
            self._publish_message(f"leveret-probe-{secrets.token_hex(16)}", Properties(), b"")
        except ChannelClosedError as error:
            text = "the --from user needs write permission on amq.default, to keep a refused message there"
            raise BrokerError(Code.FORBIDDEN, f"{text}; {error}") from None
        except BrokerError as error:
            if error.code != Code.BLOCKED:  # Moving messages out is how an alarm is cleared.
                raise

    def get_ready_count(self) -> int:
        return int(self._connection.call("queue.declare", queue=self.name, passive=True)["messages"])

    def get_message(self) -> SourceMessage | None:
        return self._connection.get_message(self.name)

    def ack_message(self, message: SourceMessage) -> None:
        self._connection.send("basic.ack", tag=message.tag)

    def keep_message(self, message: SourceMessage) -> str:
        """Leaves a refused message in the queue, and says where it is."""
        if not self.counts_returns:
            return "it stays in the source queue"
        try:
            outcome = self._publish_copy(message)
        except (BrokerError, OSError) as error:
            return f"the source accepted no copy, so it returns there and counts as a delivery: {error}"
        self.ack_message(message)
        return outcome

    def _publish_copy(self, message: SourceMessage) -> str:
        outcome = "it is now at the tail of the source queue"
        properties: Properties | bytes = message.properties
        with suppress(BrokerError):  # Properties that Leveret cannot decode are copied as they are.
            properties = read_properties(message)
        try:
            self._publish_message(self.name, properties, message.body)
        except ChannelClosedError:
            if isinstance(properties, bytes) or properties.user_id is None:
                raise
            # RabbitMQ accepts another user's user_id only from an impersonator.
            properties.headers = (properties.headers or {}) | {ORIGINAL_USER_ID: typed(properties.user_id)}
            properties.user_id = None
            self._publish_message(self.name, properties, message.body)
            return f"{outcome}, with its user_id in the header {ORIGINAL_USER_ID}"
        return outcome

    def _publish_message(self, queue: str, properties: Properties | bytes, body: bytes) -> None:
        """Uses its own connection: an error or an alarm would end or block the one that holds messages."""
        publisher = Source(self._url)
        try:
            publisher.call("confirm.select")
            encoded = properties if isinstance(properties, bytes) else encode_properties(properties)
            publisher.publish_message(queue, encoded, body)
            publisher.close()
        finally:
            publisher.abort()
