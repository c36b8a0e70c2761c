"""Moves messages from a source queue to a target queue, in batches."""

import math
from collections.abc import Callable
from contextlib import suppress

from leveret.cli.amqp_source import SourceMessage
from leveret.cli.move_source import SourceQueue
from leveret.cli.move_target import TargetQueue
from leveret.client import Client, Confirm
from leveret.model.errors import BrokerError, Code
from leveret.model.properties import decode_properties

MAX_BATCH_MESSAGES = 500
MAX_BATCH_BODY_BYTES = 1 << 20
MAX_BATCH_PROPERTIES_BYTES = 1 << 16  # Keeps a request within the node's limits on header values.
MAX_REFUSALS = 10
_PREVIEW_BYTES = 40

Batch = list[tuple[SourceMessage, Confirm | BrokerError]]


class Mover:
    """Each message is sent as soon as it is taken, so a killed run holds few that the target lacks."""

    def __init__(
        self,
        client: Client,
        source: SourceQueue,
        target: TargetQueue,
        is_interrupted: Callable[[], bool],
        report_refusal: Callable[[str], None],
    ) -> None:
        self._client = client
        self._source = source
        self._target = target
        self._is_interrupted = is_interrupted
        self._report_refusal = report_refusal
        self._batch_size = 1  # Doubles after each batch without a refusal.
        self._remaining_count = math.inf  # Finite after a refusal, so that its copy is not taken again.
        self._max_body_bytes = 0  # So far. A message that does not fit may lose its position in the source.
        self.moved_count = self.refused_count = 0

    def move_batch(self) -> bool:
        """False once the run is over. Raises, with nothing held, if the target can accept no more."""
        batch = self._send_batch()
        errors = []
        for message, outcome in batch:
            if error := self._wait_for_outcome(outcome):
                errors.append(error)
                self._refuse_message(message, error)
                self._remaining_count = min(self._remaining_count, batch[-1][0].remaining_count)
            else:
                self._source.ack_message(message)
                self.moved_count += 1
        for error in errors:
            if error.code != Code.INVALID:
                raise error
        self._batch_size = 1 if errors else min(2 * self._batch_size, MAX_BATCH_MESSAGES)
        return bool(batch) and self.refused_count < MAX_REFUSALS

    def _send_batch(self) -> Batch:
        batch: Batch = []
        body_bytes = properties_bytes = 0
        self._target.refresh_capacity()
        if not self._target.has_capacity(self._max_body_bytes) and self._source.get_ready_count():
            self._target.wait_for_capacity(self._max_body_bytes)
        while (
            len(batch) < self._batch_size
            and self._target.has_capacity(self._max_body_bytes)
            and self._remaining_count > 0
            and body_bytes < MAX_BATCH_BODY_BYTES
            and properties_bytes < MAX_BATCH_PROPERTIES_BYTES
            and not self._is_interrupted()
            and (message := self._source.get_message())
        ):
            self._remaining_count -= 1
            body_bytes += len(message.body)
            properties_bytes += len(message.properties)
            try:
                batch.append((message, self._target.send_message(message)))
                self._max_body_bytes = max(self._max_body_bytes, len(message.body))
            except BrokerError as error:
                batch.append((message, error))
                break
            if message.redelivered and self._source.counts_returns:
                break  # It may be at the delivery limit, so it is settled before another is taken.
        return batch

    def _wait_for_outcome(self, outcome: Confirm | BrokerError) -> BrokerError | None:
        if isinstance(outcome, BrokerError):
            return outcome
        try:
            self._client.wait(outcome)
        except BrokerError as error:
            return error
        return None

    def _refuse_message(self, message: SourceMessage, error: BrokerError) -> None:
        self.refused_count += 1
        location = self._source.keep_message(message)
        self._report_refusal(f"{_describe_message(message)} was not moved: {error}; {location}")


def _describe_message(message: SourceMessage) -> str:
    details = [f"{len(message.body)} bytes", f"body {message.body[:_PREVIEW_BYTES]!r}"]
    with suppress(BrokerError):
        if (message_id := decode_properties(message.properties).message_id) is not None:
            details.insert(0, f"message_id {message_id!r}")
    return f"message {message.tag} ({', '.join(details)})"
