"""The room that a queue at its length limit will have as its consumers take messages.

A transaction cannot undo a delivery, so admission predicts deliveries instead of making them. Where
consumers of several queues share one prefetch limit, the prediction can be too high. The queue then exceeds
its limit by that prefetch at most, and loses nothing.
"""

from collections import Counter
from heapq import heappop, heappush

from msgspec import structs

from leveret.machine.queues.consumers import Consumers
from leveret.machine.queues.intake import Arrival, get_delay, get_priorities
from leveret.machine.queues.pending_settlements import SessionDelivery
from leveret.machine.queues.queue import Queue
from leveret.machine.queues.session import SessionRow, credit
from leveret.machine.span import Span
from leveret.model.message import NO_TRAITS

_MAX_BLOCKED_MESSAGES = 4096  # Ready messages with order keys that one forecast may look past.


class RoomForecast:
    def __init__(self, queue: Queue, arrival: Arrival, acked: list[SessionDelivery]) -> None:
        self._queue = queue
        self._sizes = arrival.sizes
        self._traits = arrival.traits or [NO_TRAITS] * len(arrival.sizes)
        self._free_count, self._free_bytes = queue.room()
        # The queue has just dispatched, so ready messages mean that only an ack can give a consumer credit.
        is_blocked = queue.row.paused or queue.row.returning or (queue.row.ready.count and not acked)
        self._credit = 0 if is_blocked else _sum_credit(queue, acked)
        # A heap in the order of delivery: negated priority, id, body size and order key.
        self._ready: list[tuple[int, int, int, bytes]] = []
        self._key_owners: dict[bytes, int | None] = {}  # Where they will differ from the stored owners.
        if self._credit:
            self._priorities = get_priorities(queue.settings, self._traits)
            self._release_order_keys(acked)
            self._load_backlog()
            self.forecast_dispatch()

    def reserve_room(self, index: int) -> bool:
        """Count the message at `index` of the arrival as enqueued. False if it does not fit."""
        size, traits = self._sizes[index], self._traits[index]
        if get_delay(self._queue.step, traits):  # It takes no room until it is due.
            return True
        if self._free_count < 1 or self._free_bytes < size:
            return False
        self._free_count -= 1
        self._free_bytes -= size
        if self._credit:
            message_id = self._queue.row.next_id + index
            heappush(self._ready, (-self._priorities[index], message_id, size, traits.order_key))
        return True

    def forecast_dispatch(self) -> None:
        while self._credit and self._ready:
            _, message_id, size, key = heappop(self._ready)
            if key:
                owner = self._key_owners[key] if key in self._key_owners else self._get_key_line(key)[0]
                if owner not in (None, message_id):
                    continue
                self._key_owners[key] = message_id
            self._credit -= 1
            self._free_count += 1
            self._free_bytes += size

    def _get_key_line(self, key: bytes) -> tuple[int | None, int | None]:
        queue = self._queue
        return queue.order_keys.get_owner_and_successor(key) if queue.row.order_keys else (None, None)

    def _release_order_keys(self, acked: list[SessionDelivery]) -> None:
        for _, held in acked:
            if held.queue == self._queue.id and not held.replayed:
                for key in filter(None, held.span.keys or ()):
                    successor = self._key_owners[key] = self._get_key_line(key)[1]
                    if successor is not None and (span := self._queue.waiting.spans.get(successor)):
                        self._add_ready_span(span)

    def _load_backlog(self) -> None:
        unkeyed_count = total_count = 0
        for _, span in self._queue.ready.spans.items(page_rows=64) if self._queue.row.ready.count else ():
            if unkeyed_count >= self._credit or total_count >= self._credit + _MAX_BLOCKED_MESSAGES:
                break
            span = span if span.keys else span.cut(0, self._credit)
            self._add_ready_span(span)
            total_count += len(span.ids)
            unkeyed_count += span.keys.count(b"") if span.keys else len(span.ids)

    def _add_ready_span(self, span: Span) -> None:
        for message_id, size, key in zip(
            span.ids, span.sizes, span.keys or [b""] * len(span.ids), strict=True
        ):
            heappush(self._ready, (-span.marks.priority, message_id, size, key))


def _sum_credit(queue: Queue, acked: list[SessionDelivery]) -> int:
    """How many messages the queue's consumers can take once `acked` is settled. Works on copies of rows."""
    consumer_acks, session_acks = Counter[int](), Counter[int]()
    for session_id, held in acked:
        consumer_acks[held.consumer] += len(held.span.ids)
        session_acks[session_id] += len(held.span.ids) if held.shared else 0
    consumers, sessions = Consumers(), dict[int, SessionRow]()
    for session, consumer in queue.consumers.all.values():
        if consumer.offset is None:
            session_id = session.holder.session
            if session_id not in sessions:
                sessions[session_id] = structs.replace(
                    session, shared=session.shared - session_acks[session_id]
                )
            held_count = consumer.held - consumer_acks[consumer.number]
            consumers.all[consumer.number] = sessions[session_id], structs.replace(consumer, held=held_count)
    takers = [consumers.single_active()] if queue.settings.single_active_consumer else consumers.all.values()
    total = 0
    for session, consumer in filter(None, takers):
        available = max(0, credit(session, consumer))
        total += available
        session.shared += 0 if consumer.auto_ack else available
    return total
