"""How messages enter a queue: what their traits ask for, and what becomes of a refused one."""

from collections import defaultdict
from itertools import groupby
from typing import NamedTuple, TypeVar

from msgspec import structs

from leveret.machine.clock import NEVER
from leveret.machine.queues.queue import Queue
from leveret.machine.span import Marks, Span, Trail
from leveret.machine.step import Step
from leveret.model.arguments import QueueSettings
from leveret.model.message import Traits

T = TypeVar("T")


def _pick(column: list[T], places: list[int]) -> list[T]:
    return [column[place] for place in places]


class Arrival(NamedTuple):
    """Messages of one record, on their way into a queue."""

    record: int
    slots: list[int]
    sizes: list[int]
    traits: list[Traits] | None = None
    trail: Trail | None = None
    redelivered: bool = False

    def pick(self, places: list[int]) -> "Arrival":
        traits = self.traits and _pick(self.traits, places)
        return self._replace(slots=_pick(self.slots, places), sizes=_pick(self.sizes, places), traits=traits)


def fits(queue: Queue, sizes: list[int]) -> bool:
    if not queue.refuses_when_full():
        return True
    count, size = queue.room()
    return len(sizes) <= count and sum(sizes) <= size


def dispatch_unless_paused(queue: Queue) -> None:
    if not queue.row.paused:
        queue.dispatch()
        queue.touch()


def refuse_messages(queue: Queue, arrival: Arrival) -> None:
    queue.row.counters.refused += len(arrival.slots)
    queue.touch()
    if queue.settings.overflow == "reject-publish-dlx" and queue.settings.dead_letter_exchange is not None:
        ids, keys = range(len(arrival.slots)), [one.order_key for one in arrival.traits or ()]
        span = Span(
            ids, arrival.record, arrival.slots, arrival.sizes, Marks(0), keys=keys if any(keys) else None
        )
        queue.outlets.dead_letter(queue, span, "maxlen")  # Nothing is parked: the publisher is told.


def get_priorities(settings: QueueSettings, traits: list[Traits]) -> list[int]:
    top, default = settings.max_priority, settings.default_priority
    if not top:
        return [0] * len(traits)
    return [default if one.priority is None else min(one.priority, top) for one in traits]


def get_delay(step: Step, traits: Traits) -> int:
    if not traits.deliver_at:
        return traits.delay
    return max(0, step.clock.get_release_time(traits.deliver_at) - step.now)


def accept(queue: Queue, arrival: Arrival) -> None:
    queue.touch()
    traits, settings = arrival.traits, queue.settings
    queue.row.counters.published += len(arrival.slots)
    if not traits:
        _append(queue, arrival, settings.default_priority)
    elif any(one.deliver_at for one in traits):
        _append_scheduled(queue, arrival, traits)
    else:
        _append_grouped(queue, arrival, traits)


def _append_scheduled(queue: Queue, arrival: Arrival, traits: list[Traits]) -> None:
    """Keep the messages that wait for a time of day apart from the rest, since their clock differs."""
    delays = [get_delay(queue.step, one) if one.deliver_at else 0 for one in traits]
    resolved = [
        structs.replace(one, delay=delay, deliver_at=one.deliver_at * (delay > 0)) if one.deliver_at else one
        for one, delay in zip(traits, delays, strict=True)
    ]
    for is_waiting in (False, True):
        if indexes := [index for index, delay in enumerate(delays) if (delay > 0) == is_waiting]:
            part = arrival._replace(traits=resolved).pick(indexes)
            _append_grouped(queue, part, _pick(resolved, indexes))


def _append_grouped(queue: Queue, arrival: Arrival, traits: list[Traits]) -> None:
    settings = queue.settings
    delays = [one.delay for one in traits]
    if any(delays) and len(set(delays)) * 4 > len(delays):  # Too many to be worth a span each.
        delays = [min(delay, 1) for delay in delays]
    priorities = get_priorities(settings, traits)
    if priorities.count(priorities[0]) == delays.count(delays[0]) == len(traits):
        _append(queue, arrival, priorities[0])
        return
    if queue.retains or queue.drops_oldest():  # Both need ids in the order of publishing.
        kinds = list(zip(priorities, map(bool, delays), strict=True))
        for (priority, _), run in groupby(range(len(kinds)), kinds.__getitem__):
            _append(queue, arrival.pick(list(run)), priority)
        return
    # Messages of different priorities or delays have no order between them to keep.
    groups: dict[tuple[int, int], list[int]] = defaultdict(list)
    for place, kind in enumerate(zip(priorities, delays, strict=True)):
        groups[kind].append(place)
    for (priority, _), places in sorted(groups.items()):
        _append(queue, arrival.pick(places), priority)


def _append(queue: Queue, arrival: Arrival, priority: int) -> None:
    now, queue_ttl = queue.step.now, queue.settings.message_ttl
    record, slots, sizes, traits, trail, redelivered = arrival
    expires = None if queue_ttl is None else [now + queue_ttl] * len(slots)
    due = keys = None
    if traits:
        if traits[0].delay:
            due = [one.deliver_at or now + one.delay for one in traits]
        if due or [one.ttl for one in traits].count(None) < len(traits):
            longest = NEVER if queue_ttl is None else queue_ttl
            expires = [
                (one.deliver_at or now + one.delay) + (longest if one.ttl is None else min(one.ttl, longest))
                for one in traits
            ]
            expires = expires if min(expires) < NEVER else None
        if not any(keys := [one.order_key for one in traits]):
            keys = None
    marks = Marks(now, priority, redelivered, 0, trail, uses_wall_time=bool(traits and traits[0].deliver_at))
    span = Span(queue.new_ids(len(slots)), record, slots, sizes, marks, expires, due, keys)
    queue.step.references.retain(span)
    queue.append(span)
