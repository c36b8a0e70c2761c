"""A queue: messages arrive, wait on a shelf, are handed to a session, and come back or are done with."""

from collections.abc import Callable
from functools import cached_property

from msgspec import Struct, field, structs

from leveret.machine.clock import NEVER
from leveret.machine.queues.consumers import Consumers, Taker
from leveret.machine.queues.history import ExpiredPrefix, History, count_covering, retains
from leveret.machine.queues.order_keys import OrderKeys
from leveret.machine.queues.session import ConsumerRow, SessionRow, credit
from leveret.machine.queues.shelf import Shelf, Total
from leveret.machine.queues.trash import Trash
from leveret.machine.rows import Kind
from leveret.machine.span import Span
from leveret.machine.step import Step
from leveret.model.arguments import QueueSettings
from leveret.model.commands import Outcome
from leveret.model.info import Counters
from leveret.model.names import is_pending_route_queue

STATES = ("ready", "waiting", "delayed", "parked")
_DISPATCH_SPANS = 2048  # In one step.
_TIMED_SPAN = 1024  # Each expiry, delay and wait for a key goes through its whole span.


class QueueRow(Struct, array_like=True):
    id: int
    name: str
    durable: bool
    auto_delete: bool
    owner: tuple[int, int] | None  # The lease and connection of an exclusive queue.
    declared_arguments: bytes
    arguments: bytes  # The same, until they are updated.
    ready: Total
    waiting: Total
    delayed: Total
    parked: Total
    history: Total
    order_keys: int  # Where their rows are; 0 until there are any.
    used_at: int
    counters: Counters
    paused: bool = False
    next_id: int = 0
    turn: int = 0
    held: int = 0
    timer: int = NEVER
    returning: int = 0  # Spans that closed sessions have yet to give back. Nothing may overtake them.
    jammed: bool = False  # Some of the parked messages are heads that could not be dropped.
    deleted: bool = False  # It has no name any more, and stays only to dead-letter what is due.
    policy_rules_version: int = 1  # See `leveret.machine.policies`.
    expired_prefix: ExpiredPrefix = field(default_factory=ExpiredPrefix)


class Outlets(Struct):
    """The ways out of a queue, which lead to parts that know every queue."""

    deliver: Callable[["Queue", SessionRow, ConsumerRow, Span], None]
    dead_letter: Callable[["Queue", Span, str], list[Span]]  # Returns what it could not route.
    cancel_readers: Callable[["Queue"], None]


class Queue:
    """Whoever changes a queue calls `touch`, and the queue then runs before the step ends."""

    def __init__(self, step: Step, outlets: Outlets, row: QueueRow, settings: QueueSettings) -> None:
        self.step = step
        self.outlets = outlets
        self.row = row
        self.id = row.id
        self.consumers = Consumers()
        self.configure(settings)

    def configure(self, settings: QueueSettings) -> None:
        self.settings = settings
        self.retains = retains(settings)
        has_limit = settings.max_length is not None or settings.max_length_bytes is not None
        self.limited = has_limit and settings.type != "stream"  # Only retention bounds a stream.
        self.counts_deliveries = (
            settings.type == "quorum"
            or settings.delivery_limit >= 0
            or settings.delayed_retry_type != "disabled"
        )

    @cached_property
    def ready(self) -> Shelf:
        return Shelf(self.step, self.row.ready, "expires", ranked=True)

    @cached_property
    def waiting(self) -> Shelf:
        return Shelf(self.step, self.row.waiting, "expires")

    @cached_property
    def delayed(self) -> Shelf:
        return Shelf(self.step, self.row.delayed, "due")

    @cached_property
    def parked(self) -> Shelf:
        return Shelf(self.step, self.row.parked)

    @cached_property
    def history(self) -> History:
        return History(self.step, self.row.history, self.row.expired_prefix)

    @cached_property
    def order_keys(self) -> OrderKeys:
        self.row.order_keys = self.row.order_keys or self.step.new_number()
        return OrderKeys(self.step, self.row.order_keys)

    def shelf(self, state: str) -> Shelf:
        shelf: Shelf = self.history.shelf if state == "retained" else getattr(self, state)
        return shelf

    def touch(self) -> None:
        self.step.touched[self.id] = None

    def load(self) -> tuple[int, int]:
        """The messages and bytes on its shelves."""
        row = self.row
        return (
            row.ready.count + row.waiting.count + row.delayed.count + row.parked.count,
            row.ready.size + row.waiting.size + row.delayed.size + row.parked.size,
        )

    def has_messages(self) -> bool:
        return bool(self.load()[0] or self.row.held or self.row.history.count)

    def has_pending_dead_letters(self) -> bool:
        """Whether messages that are due for the dead-letter exchange may be waiting for a later tick."""
        if self.settings.dead_letter_exchange is None:
            return False
        shelves = (self.delayed, self.ready, self.waiting)
        is_overflowing = self.limited and not self.refuses_when_full() and min(self.room()) < 0
        is_due = any(shelf.due() <= self.step.now for shelf in shelves)
        return self.row.returning > 0 or is_due or is_overflowing

    def room(self) -> tuple[int, int]:
        """The messages and bytes that still fit. Negative when over the limit."""
        row, most, most_bytes = self.row, self.settings.max_length, self.settings.max_length_bytes
        if self.step.version >= 2:  # Messages that no consumer can take must not displace those that it can.
            count, size = row.ready.count + row.waiting.count, row.ready.size + row.waiting.size
        else:
            count, size = self.load()
        return NEVER if most is None else most - count, NEVER if most_bytes is None else most_bytes - size

    def refuses_when_full(self) -> bool:
        if not self.limited:
            return False
        if self.settings.overflow != "drop-head":
            return True
        if self.step.version >= 2:
            return False
        # In version 1 parked messages take room. Where they leave none, a refusal is better than a loss.
        parked, (count, size), (loaded, loaded_size) = self.row.parked, self.room(), self.load()
        filled = parked.count >= count + loaded or parked.size >= size + loaded_size
        return parked.count > 0 and (filled or self.row.jammed)

    def new_ids(self, count: int) -> range:
        self.row.next_id += count
        return range(self.row.next_id - count, self.row.next_id)

    def append(self, span: Span) -> None:
        """Add messages with new ids, for which the caller has retained one reference."""
        if len(span.ids) > _TIMED_SPAN and (span.expires or span.due or span.keys):
            for at in range(0, len(span.ids), _TIMED_SPAN):
                self.append(span.cut(at, at + _TIMED_SPAN))
            return
        if span.due:
            self.delayed.add(span)
            return
        if self.retains:
            self.history.add(span)
            if self.settings.type == "stream":
                self.step.references.release(span)
                return
        self.ready.add(span)

    def run(self) -> int:
        """Do what can be done now, and return when there will be more."""
        row, step = self.row, self.step
        due = self._end_delays() if row.delayed.count else NEVER
        if self.consumers.readers and not self.retains and step.version >= 2:
            self.outlets.cancel_readers(self)
        offering = row.ready.count or self.consumers.readers
        if offering and self.consumers.all and not row.paused and not self.dispatch():
            due = step.now
        if row.ready.count or row.waiting.count:
            due = min(due, self._expire())
        if self.limited and not self.refuses_when_full():
            # Deliveries and expiry that are left for a later tick may make room without any loss.
            must_wait = due <= step.now or (row.returning and self.consumers.all)
            if (must_wait and step.version >= 2) or not self._drop_head():
                due = step.now
        if row.history.count:
            due = min(due, self.history.trim(self.settings))
        return due

    def _end_delays(self) -> int:
        step = self.step
        while step.budget > 0 and (spans := self.delayed.take_due(step.now)):
            for span in spans:
                step.budget -= 3 + (len(span.ids) >> 6)
                if span.marks.redelivered:  # A retry keeps its place, and its order key.
                    self.ready.add(structs.replace(span, due=None))
                else:
                    span = _start_ttls(span, step.now) if step.version >= 2 else span
                    span = structs.replace(span, ids=self.new_ids(len(span.ids)), due=None)
                    self.append(span.marked(enqueued_at=step.now))
        return self.delayed.due()

    def dispatch(self) -> bool:
        """Hand out ready messages in turn. False if there are more than one step should do."""
        consumers, deliver = self.consumers, self.outlets.deliver
        finished = not consumers.readers or self._replay()
        work = 0
        while self.row.ready.count and not self.row.returning and (first := self.ready.spans.first()):
            if work > _DISPATCH_SPANS:
                return False
            takers, each = self._next_round(len(first[1].ids))
            if not takers:
                break
            span = self.take_deliverable(*first, each * len(takers))
            work += len(takers) + (len(span.ids) >> 2 if span and span.keys else 0)
            for place, (session, consumer) in enumerate(takers):
                if span and place < len(span.ids):
                    # Whoever gets the last message goes last next time.
                    consumer.turn = self.row.turn + 1 + (place - len(span.ids)) % len(takers)
                    deliver(
                        self, session, consumer, span.cut(place, None, len(takers)) if takers[1:] else span
                    )
                consumers.wake(consumer)
            self.row.turn += len(takers)
            if span is None and self.step.budget <= 0:
                return False
        return finished

    def _next_round(self, messages: int) -> tuple[list[Taker], int]:
        if not self.settings.single_active_consumer:
            return self.consumers.next_round(messages)
        active = self.consumers.single_active()
        room = credit(*active) if active else 0
        return [active] if active and room > 0 else [], room

    def take_deliverable(self, key: int, span: Span, count: int) -> Span | None:
        """Take up to `count` from the first ready span, or else move those that may not go aside."""
        now = self.step.now
        if span.expires and min(span.expires) < now:
            if self.step.budget <= 0:
                return None
            for expired in self.ready.take_chosen(key, span, [time < now for time in span.expires]):
                self.discard(expired, "expired")
            return None
        if span.keys and any(waits := self.order_keys.claim(span, count)):
            self.step.budget -= 1 + waits.count(True) // 2
            for run in self.ready.take_chosen(key, span, waits + [False] * (len(span.ids) - len(waits))):
                for single in run.singles():
                    self.waiting.add(single)
            return None
        return self.ready.take(key, span, count)

    def _replay(self) -> bool:
        work = 0
        for _, (session, reader) in sorted(self.consumers.readers.items()):
            while reader.offset is not None and (room := credit(session, reader)) > 0:
                span = self.history.read(reader.offset, room) if reader.offset < self.row.next_id else None
                if span is None:
                    break
                if (work := work + 1) > _DISPATCH_SPANS:
                    return False
                reader.offset = span.ids[-1] + 1
                self.step.references.retain(span)
                self.outlets.deliver(self, session, reader, span)
        return True

    def _expire(self) -> int:
        step = self.step
        while True:
            shelf = (
                min(self.ready, self.waiting, key=Shelf.next_due) if self.row.waiting.count else self.ready
            )
            if step.budget <= 0 or not (spans := shelf.take_due(step.now)):
                return shelf.due()
            for span in spans:
                self.discard(span, "expired")

    def _drop_head(self) -> bool:
        """In version 1 a head that is parked makes no room, but counts as dropped."""
        count, size = self.room()
        while count < 0 or size < 0:
            shelf, first = self._find_head()
            if first is None:
                break
            if self.step.budget <= 0:
                return False
            span = shelf.take(*first, max(-count, count_covering(first[1].sizes, -size)))
            count, size = count + len(span.ids), size + sum(span.sizes)
            self.discard(span, "maxlen")
        return True

    def drops_oldest(self) -> bool:
        """A quorum queue's implicit priorities must not make it drop new messages and keep its backlog."""
        return self.limited and self.settings.default_priority > 0 and self.step.version >= 2

    def _find_head(self) -> tuple[Shelf, tuple[int, Span] | None]:
        shelves = [shelf for shelf in (self.ready, self.waiting) if shelf.total.count] or [self.delayed]
        if self.drops_oldest():
            heads = [(shelf, head) for shelf in shelves for head in shelf.heads()]
            return min(heads, key=lambda pair: pair[1][1].ids[0], default=(self.ready, None))
        shelf = min(shelves, key=Shelf.head_place) if shelves[1:] else shelves[0]
        return shelf, shelf.spans.first()

    def settle(self, span: Span, outcome: Outcome, asked: bool = True) -> None:
        """End a delivery. `asked` is false if the consumer failed."""
        self.row.held -= len(span.ids)
        self.touch()
        if outcome == Outcome.ACK:
            self.row.counters.acked += len(span.ids)
            self.forget(span)
            return
        for run in span.singles() if span.ids.step > 1 else [span]:
            if outcome == Outcome.REJECT:
                self.discard(run, "rejected")
            elif outcome == Outcome.RELEASE:
                self.ready.add(run.marked(redelivered=True))
            else:
                self._retry(run.marked(redelivered=True, failures=run.marks.failures + 1), asked)

    def _retry(self, span: Span, asked: bool) -> None:
        settings, failures = self.settings, span.marks.failures
        if 0 <= settings.delivery_limit < failures:
            self.discard(span, "delivery_limit")
        elif settings.delayed_retry_type in (("all", "failed", "returned") if asked else ("all", "failed")):
            delay = min(settings.delayed_retry_min * failures, settings.delayed_retry_max or 1 << 40)
            self.delayed.add(structs.replace(span, due=[self.step.now + delay] * len(span.ids)))
        else:
            self.ready.add(span)

    def discard(self, span: Span, reason: str) -> None:
        """Dead-letter, park or drop messages that are on no shelf."""
        self.step.budget -= 1 + (len(span.ids) >> 6)
        if self.settings.dead_letter_exchange is not None:
            stranded = self.outlets.dead_letter(self, span, reason)
            if stranded and is_pending_route_queue(self.row.name):  # It is unroutable after all.
                self.row.counters.discarded += sum(len(run.ids) for run in stranded)
                stranded = []
        elif reason == "delivery_limit":
            stranded = [span]
        else:
            stranded = []
            self.row.counters.discarded += len(span.ids)
        for run in stranded:
            self.row.jammed = reason == "maxlen" or (self.row.jammed and self.row.parked.count > 0)
            self.step.references.retain(run)
            self.parked.add(structs.replace(run, expires=None, due=None).marked(parked_for=reason))
        self.forget(span)

    def forget(self, span: Span) -> None:
        """The queue is done with these messages, which are on no shelf."""
        self.step.references.release(span)
        if span.keys and self.row.order_keys:
            self.order_keys.release(span, self.waiting, self.ready)
            self.touch()

    def purge(self, trash: Trash, keeps_scheduled: bool = False) -> int:
        # With delayed retries, the delayed messages include requeued ones, whose order keys a purge resets.
        keeps_delayed = keeps_scheduled and self.settings.delayed_retry_type == "disabled"
        states = [state for state in STATES if state != "delayed" or not keeps_delayed]
        count: int = sum(getattr(self.row, state).count for state in states)
        for state in states:
            trash.empty_shelf(getattr(self.row, state))
            vars(self).pop(state, None)
        if self.row.order_keys:
            trash.add(self.row.order_keys, Kind.ORDER_KEY, Kind.ORDER_CHAIN)
            self.row.order_keys = 0
            vars(self).pop("order_keys", None)
        return count

    def drop_history(self, trash: Trash) -> None:
        trash.empty_shelf(self.row.history)
        vars(self).pop("history", None)


def _start_ttls(span: Span, now: int) -> Span:
    """For a span whose delay has ended. A late release, as after an outage, must not use up its TTLs."""
    expires = span.expires and [
        min(now + expires_at - due, NEVER) if expires_at < NEVER else NEVER
        for expires_at, due in zip(span.expires, span.due or (), strict=True)
    ]
    return structs.replace(span, expires=expires).marked(uses_wall_time=False)
