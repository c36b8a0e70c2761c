"""The queue that `move-in` fills. A confirm alone does not show that the queue kept a message."""

import math
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from leveret.cli.amqp_source import SourceMessage
from leveret.cli.confirmation import get_queue_length
from leveret.cli.move_source import ORIGINAL_USER_ID, read_properties
from leveret.cli.output import record
from leveret.client import Client, Confirm, Message
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Field
from leveret.model.message import DEDUPLICATION_ID, DELAY, traits_of
from leveret.model.times import DELIVER_AT

ORIGINAL_DEDUPLICATION_ID = "x-original-deduplication-id"

_CAPACITY_TIMEOUT_SECONDS = 30
_CAPACITY_POLL_SECONDS = 0.1


class TargetQueue:
    """Publishes only within the queue's length limits, because `drop-head` confirms and then drops."""

    def __init__(
        self, client: Client, name: str, drop_user_id: bool, is_interrupted: Callable[[], bool]
    ) -> None:
        self._client = client
        self.name = name
        self._drop_user_id = drop_user_id
        self._is_interrupted = is_interrupted
        self._last_confirm: Confirm | None = None
        self._sent_bytes = 0
        self.renamed_id_count = 0
        self.refresh_capacity()

    def refresh_capacity(self) -> None:
        self._wait_for_confirms()
        self._queue = queue = self._client.get_queue(self.name)
        self._settings = settings = record(queue)["effective_settings"]
        self.free_count: float = math.inf
        self._free_bytes: float = settings.get("retention_bytes", math.inf) - self._sent_bytes
        if settings.get("type") != "stream":
            self.free_count = settings.get("max_length", math.inf) - get_queue_length(queue)
            self._free_bytes = settings.get("max_length_bytes", math.inf) - queue.bytes

    def check_can_accept(self, message_count: int) -> None:
        """Raises, before any message is taken, for a failure that does not depend on the message."""
        if self._settings.get("message_ttl") == 0:
            text = f"queue {self.name!r} has a message TTL of 0, and would discard the messages"
            raise BrokerError(Code.CONFLICT, text)
        if message_count > self.free_count and not self._queue.consumers:
            text = f"the length limit of queue {self.name!r} admits {max(0, self.free_count)} more messages"
            raise BrokerError(Code.QUEUE_FULL, f"{text}, and the source has {message_count}: raise the limit")
        # An unroutable message tests the write permission, the alarms and the quorum.
        self._client.publish(f"leveret-probe-{secrets.token_hex(16)}", b"", allow_unroutable=True)

    def wait_for_capacity(self, body_bytes: int) -> None:
        """Waits for consumers to make room for one message, if there are any. Raises QUEUE_FULL."""
        deadline = time.monotonic() + _CAPACITY_TIMEOUT_SECONDS
        if not self.has_capacity(body_bytes):
            self.refresh_capacity()
        while not self.has_capacity(body_bytes):
            if not self._queue.consumers or time.monotonic() > deadline or self._is_interrupted():
                raise BrokerError(Code.QUEUE_FULL, f"queue {self.name!r} is at its length limit")
            time.sleep(_CAPACITY_POLL_SECONDS)
            self.refresh_capacity()

    def has_capacity(self, body_bytes: int) -> bool:
        return self.free_count >= 1 and self._free_bytes >= body_bytes

    def send_message(self, source_message: SourceMessage) -> Confirm:
        """Raises BrokerError if the message is refused before it is sent."""
        message, has_deduplication_id = self._convert_message(source_message)
        self.wait_for_capacity(len(message.body))
        if has_deduplication_id:
            self._last_confirm = self._send_without_deduplication(message)
        else:
            self._last_confirm = self._client.send(message)
        self.free_count -= 1
        self._free_bytes -= len(message.body)
        self._sent_bytes += len(message.body)
        return self._last_confirm

    def _convert_message(self, source_message: SourceMessage) -> tuple[Message, bool]:
        """Also returns whether the message has a deduplication id."""
        properties = read_properties(source_message)
        headers, traits = properties.headers or {}, traits_of(properties, time.time_ns() // 1_000_000)
        if self._drop_user_id:
            properties.user_id = None
        elif ORIGINAL_USER_ID in headers:  # Any publisher can set a header, so it never becomes a user_id.
            text = f"its user_id is in the header {ORIGINAL_USER_ID}: move it with --drop-user-id"
            raise BrokerError(Code.INVALID, text)
        if traits.delay and DELAY in headers and DELIVER_AT not in headers:
            headers[DELAY] = Field("l", -traits.delay)  # It was ready in the source, so its delay is spent.
        return Message(self.name, source_message.body, properties=properties), bool(traits.deduplication_id)

    def _send_without_deduplication(self, message: Message) -> Confirm:
        """If the queue drops the message as a duplicate, sends it again with its id under another header."""
        self._wait_for_confirms()
        count_before = self._get_deduplicated_count()
        confirm = self._client.send(message)
        self._client.wait(confirm)
        if self._get_deduplicated_count() == count_before:
            return confirm
        assert message.properties and message.properties.headers
        headers = message.properties.headers
        headers[ORIGINAL_DEDUPLICATION_ID] = headers.pop(DEDUPLICATION_ID)
        self.renamed_id_count += 1
        return self._client.send(message)

    def _get_deduplicated_count(self) -> int:
        return self._client.get_queue(self.name).totals["deduplicated"]

    def _wait_for_confirms(self) -> None:
        if self._last_confirm:
            with suppress(BrokerError):  # The caller of `send_message` reads each outcome.
                self._client.wait(self._last_confirm)
