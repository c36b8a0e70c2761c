"""Consumers come and go."""

from collections.abc import Callable
from operator import attrgetter

from leveret.machine.clock import NEVER
from leveret.machine.queues.queue import Queue
from leveret.machine.queues.registry import Queues
from leveret.machine.queues.session import (
    Cancelled,
    ConsumerRow,
    SessionRow,
)
from leveret.machine.sessions.registry import Sessions
from leveret.machine.step import Step
from leveret.model.arguments import Position
from leveret.model.commands import (
    Cancel,
    Consume,
    SharePrefetch,
)
from leveret.model.errors import BrokerError, Code


class Consuming:
    def __init__(
        self, step: Step, queues: Queues, sessions: Sessions, unused: Callable[[Queue], object]
    ) -> None:
        self._step = step
        self._queues = queues
        self._sessions = sessions
        self._unused = unused

    def consume(self, lease: int, command: Consume) -> None:
        queue = self._queues.find(command.queue, (lease, command.holder.connection))
        self._sessions.refuse_closing(command.holder)
        others = queue.consumers.all
        if others and (command.exclusive or next(iter(others.values()))[1].exclusive):
            raise BrokerError(Code.FORBIDDEN, f"queue {command.queue!r} in exclusive use")
        position = command.settings.position or (
            Position("next") if queue.settings.type == "stream" else None
        )
        if position and not queue.retains:
            text = f"x-stream-offset needs a queue that retains messages: set x-max-age on {command.queue!r}"
            raise BrokerError(Code.CONFLICT, text)
        session = self._sessions.open(lease, command.holder)
        queue.row.turn += 1
        consumer = ConsumerRow(
            *(self._step.new_number(), command.tag, queue.id, command.prefetch, command.auto_ack),
            *(command.exclusive, command.settings.priority, command.settings.timeout),
            remaining=NEVER if command.limit is None else command.limit,
            offset=queue.history.offset_of(position, queue.row.next_id) if position else None,
            turn=queue.row.turn,
        )
        session.consumers[consumer.number] = consumer
        queue.consumers.add(session, consumer)
        queue.touch()
        self._sessions.save(session)

    def cancel(self, command: Cancel) -> None:
        if session := self._sessions.find(command.session):
            for consumer in [one for one in session.consumers.values() if one.tag == command.tag]:
                self.end(session, consumer)

    def end(
        self, session: SessionRow, consumer: ConsumerRow, reason: str = "", is_voluntary: bool = True
    ) -> None:
        """What it holds stays with the session."""
        queue = self._queues.by_id[consumer.queue]
        self._detach(queue, session, consumer, reason)
        if queue.row.auto_delete and not queue.consumers.all:
            # A durable queue's messages survive a node's stop, and scheduled ones wait until they are due.
            is_needed = queue.row.delayed.count > 0 or (not is_voluntary and queue.has_messages())
            if is_needed and queue.row.durable and self._step.version >= 2:
                return
            self._unused(queue)

    def _detach(self, queue: Queue, session: SessionRow, consumer: ConsumerRow, reason: str) -> None:
        del session.consumers[consumer.number]
        self._sessions.save(session)
        queue.consumers.remove(consumer)
        queue.row.used_at = self._step.service_time
        queue.touch()
        if reason:
            self._step.effects.append(Cancelled(session.lease, session.holder.session, consumer.tag, reason))

    def cancel_all(self, queue: Queue) -> None:
        for _, (session, consumer) in sorted(queue.consumers.all.items()):
            self._detach(queue, session, consumer, f"queue {queue.row.name!r} was deleted")

    def cancel_readers(self, queue: Queue) -> None:
        reason = f"queue {queue.row.name!r} stopped retaining messages, which x-stream-offset needs"
        for _, (session, reader) in sorted(queue.consumers.readers.items()):
            self._detach(queue, session, reader, reason)

    def share_prefetch(self, lease: int, command: SharePrefetch) -> None:
        self._sessions.refuse_closing(command.holder)
        session = self._sessions.open(lease, command.holder)
        session.prefetch = command.prefetch
        self._sessions.save(session)
        self.wake_all(session)

    def wake_all(self, session: SessionRow) -> None:
        # Least recently served first, so that one busy queue cannot keep all of a shared prefetch.
        for consumer in sorted(session.consumers.values(), key=attrgetter("last_tag")):
            self.wake(consumer)

    def wake(self, consumer: ConsumerRow) -> None:
        queue = self._queues.by_id[consumer.queue]
        queue.consumers.wake(consumer)
        queue.touch()
