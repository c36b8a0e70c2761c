"""Publishes the messages of a store that no node runs to the queues of the same names in a cluster."""

from collections.abc import Iterator

from leveret.cli.move_target import TargetQueue
from leveret.client import Client, Message
from leveret.model.arguments import QUEUE_ARGUMENTS
from leveret.model.errors import BrokerError, Code
from leveret.model.properties import decode_properties
from leveret.server.salvage import StoredQueue

_BATCH_MESSAGES = 500
_BATCH_BYTES = 1 << 20


def republish_queue(client: Client, queue: StoredQueue) -> int:
    """Returns the number of messages. The queue is declared if it is missing and has any."""
    message_count = 0
    for batch in _create_batches(queue):
        if not message_count:
            _declare_missing_queue(client, queue)
        _check_capacity(client, queue.name, batch, message_count)
        client.transact(publish=batch)
        message_count += len(batch)
    return message_count


def _declare_missing_queue(client: Client, queue: StoredQueue) -> None:
    try:
        client.get_queue(queue.name)
    except BrokerError as error:
        if error.code != Code.NOT_FOUND:
            raise
        # AMQP may have stored a misspelt argument, which has no effect and which gRPC refuses.
        arguments = {name: value for name, value in queue.arguments.items() if name in QUEUE_ARGUMENTS}
        client.declare_queue(queue.name, durable=queue.durable, arguments=arguments)


def _check_capacity(client: Client, name: str, batch: list[Message], published_count: int) -> None:
    """A `drop-head` queue would confirm the batch, and drop the messages that it has."""
    target = TargetQueue(client, name, drop_user_id=True, is_interrupted=lambda: False)
    if target.free_count < len(batch) or not target.has_capacity(sum(len(message.body) for message in batch)):
        text = f"queue {name!r} is at its length limit after {published_count} recovered messages"
        raise BrokerError(Code.QUEUE_FULL, f"{text}: raise the limit, and run the command again")


def _create_batches(queue: StoredQueue) -> Iterator[list[Message]]:
    batch: list[Message] = []
    batch_bytes = 0
    for stored in queue.messages:
        size = len(stored.body) + len(stored.properties)
        if batch and (len(batch) == _BATCH_MESSAGES or batch_bytes + size > _BATCH_BYTES):
            yield batch
            batch, batch_bytes = [], 0
        properties = decode_properties(stored.properties)
        properties.user_id = None  # It would have to be the operator's login.
        if properties.headers:
            properties.headers.pop("CC", None)  # The first publish has made those copies.
        batch.append(Message(queue.name, stored.body, properties=properties))
        batch_bytes += size
    if batch:
        yield batch
