"""Hands messages to sessions: to a consumer whose turn it is, or for a pull."""

from msgspec import Struct

from leveret.machine.clock import NEVER
from leveret.machine.queues.history import count_covering
from leveret.machine.queues.queue import Queue
from leveret.machine.queues.registry import Queues
from leveret.machine.queues.session import (
    ConsumerRow,
    Deliver,
    Held,
    SessionRow,
)
from leveret.machine.sessions.registry import Sessions
from leveret.machine.span import Span
from leveret.machine.step import Step
from leveret.model import limits
from leveret.model.commands import (
    Pull,
)
from leveret.model.errors import BrokerError, Code

_PULL_STEPS = 2048


class Pulled(Struct):
    deliveries: list[Deliver]
    remaining: int
    unfinished: bool  # It gave up among expired, waiting or returning messages: ask again.


class Delivering:
    def __init__(self, step: Step, queues: Queues, sessions: Sessions) -> None:
        self._step = step
        self._queues = queues
        self._sessions = sessions

    def deliver(self, queue: Queue, session: SessionRow, consumer: ConsumerRow, span: Span) -> None:
        count = len(span.ids)
        consumer.held += count
        consumer.remaining -= count
        consumer.last_tag = session.last_tag + count
        self._step.effects.append(self._hold(queue, session, consumer, span, consumer.timeout))

    def _hold(
        self, queue: Queue, session: SessionRow, consumer: ConsumerRow | None, span: Span, timeout: int | None
    ) -> Deliver:
        count, number, row = len(span.ids), session.holder.session, queue.row
        auto_ack = consumer is not None and consumer.auto_ack
        replayed = consumer is not None and consumer.offset is not None
        shared = consumer is not None and not auto_ack
        deadline = (
            NEVER
            if auto_ack or replayed
            else self._step.service_time + (timeout or queue.settings.consumer_timeout)
        )
        first_tag = session.last_tag + 1
        session.last_tag += count
        session.held.append(
            Held(
                session.last_tag, span, row.id, consumer.number if consumer else 0, deadline, shared, replayed
            )
        )
        if shared:
            session.shared += count
        if deadline < session.timer:
            self._sessions.set_timer(session, deadline)
        self._sessions.save(session)
        row.counters.delivered += count
        if span.marks.redelivered:
            row.counters.redelivered += count
        if not replayed:
            row.held += count
        tag = consumer.tag if consumer else ""
        return Deliver(
            session.lease, number, tag, row.name, first_tag, span, auto_ack, queue.counts_deliveries, replayed
        )

    def pull(self, lease: int, command: Pull) -> Pulled:
        queue = self._queues.find(command.queue, (lease, command.holder.connection))
        if queue.settings.type == "stream":
            raise BrokerError(Code.CONFLICT, f"queue {command.queue!r} is a stream: consume or browse it")
        self._sessions.refuse_closing(command.holder)
        known = self._sessions.all.get(command.holder.session)
        if known and known.pulled >= limits.HELD_MESSAGES:
            raise BrokerError(Code.LIMIT, f"{known.pulled} pulled messages are unsettled: ack some first")
        queue.row.used_at = self._step.service_time
        queue.touch()
        if queue.row.returning:
            return Pulled([], queue.row.ready.count + queue.row.waiting.count, unfinished=True)
        deliveries: list[Deliver] = []
        count, size, steps = 0 if queue.row.paused else command.count, command.size, 0
        while count and (first := queue.ready.spans.first()) and (steps := steps + 1) < _PULL_STEPS:
            sizes = first[1].sizes[:count]
            fitting = len(sizes) if sum(sizes) <= size else count_covering(sizes, size + 1) - 1
            if fitting <= 0 and deliveries:
                break
            if span := queue.take_deliverable(*first, max(1, fitting)):
                session = self._sessions.open(lease if command.timeout is None else 0, command.holder)
                session.pulled += len(span.ids)
                deliveries.append(self._hold(queue, session, None, span, command.timeout))
                count, size = count - len(span.ids), size - sum(span.sizes)
            elif self._step.budget <= 0:
                steps = _PULL_STEPS
        return Pulled(deliveries, queue.row.ready.count + queue.row.waiting.count, steps >= _PULL_STEPS)
