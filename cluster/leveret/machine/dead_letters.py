"""Moves messages through a queue's dead-letter exchange, in the same step that removes them."""

from collections.abc import Iterable

from msgspec import structs

from leveret.machine.death_headers import add_death_headers
from leveret.machine.queues.intake import Arrival, accept, fits
from leveret.machine.queues.queue import Queue
from leveret.machine.router import DEPENDS, Route, Router
from leveret.machine.span import Death, Span, Trail
from leveret.machine.step import Step
from leveret.model.message import Traits, extra_keys
from leveret.model.properties import decode_properties

_DECODED_BITS = 6  # Decoding 64 bytes of properties costs a unit of the budget at worst.


def dead_letter(router: Router, queue: Queue, span: Span, reason: str) -> list[Span]:
    """Returns the messages that no queue took. A message reaches all of its targets or none."""
    trail = _extended(span.marks.trail, queue, reason)
    stranded = []
    for route, run in _routes(queue.step, router, span, trail):
        targets = [target for target in route.queues if not _closes_cycle(trail, target.row.name)]
        for goes, part in _by_room(targets, run):
            if not goes:
                stranded.append(part)
                continue
            queue.row.counters.dead_lettered += len(part.ids)
            for target in targets:
                move_in(target, part, trail)
    return stranded


def _by_room(targets: list[Queue], span: Span) -> Iterable[tuple[bool, Span]]:
    """Cut a span into the runs that all the targets have room for, and those that they have not."""
    rooms = [target.room() for target in targets if not fits(target, span.sizes)]
    if not rooms:
        return [(bool(targets), span)]
    count, size = map(min, zip(*rooms, strict=True))
    goes = []
    for needed in span.sizes:
        goes.append(count >= 1 and size >= needed)
        if goes[-1]:
            count, size = count - 1, size - needed
    return span.runs(goes)


def move_in(target: Queue, span: Span, trail: Trail | None, redelivered: bool = False) -> None:
    """A moved message keeps its priority and order key. Its TTL, delay and deduplication id are spent."""
    step = target.step
    runs: Iterable[tuple[int | None, Span]] = [(None, span)]
    if target.settings.max_priority:
        step.budget -= len(span.ids) >> 3
        messages = step.messages(span.record, span.slots)
        known = {data: decode_properties(data).priority for data in {one.properties for one in messages}}
        step.budget -= sum(map(len, known)) >> _DECODED_BITS
        runs = span.runs([known[message.properties] for message in messages])
    for priority, run in runs:
        traits = None
        if run.keys:
            traits = [Traits(priority, order_key=key) for key in run.keys]
        elif priority is not None:
            traits = [Traits(priority)] * len(run.ids)
        accept(target, Arrival(run.record, run.slots, run.sizes, traits, trail, redelivered))
        step.budget -= 1 + (len(run.ids) >> 6)


def _extended(trail: Trail | None, queue: Queue, reason: str) -> Trail:
    exchange, key = (trail.exchange, trail.key) if trail else (None, None)
    death = Death(queue.row.name, reason, queue.step.clock.log_to_wall_time(queue.step.now), 1, exchange, key)
    others = []
    for earlier in trail.deaths if trail else ():
        if (earlier.queue, earlier.reason) == (death.queue, reason):
            death = structs.replace(earlier, count=earlier.count + 1)
        else:
            others.append(earlier)
    new_key = queue.settings.dead_letter_routing_key
    new_exchange = queue.settings.dead_letter_exchange or ""
    return Trail(
        (death, *others), trail.first if trail else death, new_exchange, key if new_key is None else new_key
    )


def _closes_cycle(trail: Trail, target: str) -> bool:
    """Whether the message would return to a queue with no consumer's rejection in between."""
    for death in trail.deaths:
        if death.reason == "rejected":
            return False
        if death.queue == target:
            return True
    return False


def _routes(step: Step, router: Router, span: Span, trail: Trail) -> list[tuple[Route, Span]]:
    if trail.key is not None and (route := router.route(trail.exchange, (trail.key,), None)) is not DEPENDS:
        return [(route, span)]
    step.budget -= len(span.ids) >> 3
    known: dict[str, Route] = {}
    known_by_content: dict[tuple[str, str, bytes], Route] = {}
    routes = []
    for message in step.messages(span.record, span.slots):
        key = message.key if trail.key is None else trail.key
        if key in known and b"CC" not in message.properties:
            routes.append(known[key])
            continue
        route = DEPENDS if b"CC" in message.properties else router.route(trail.exchange, (key,), None)
        # The death headers, which version 1 did not route by, include the original exchange and key.
        content = (message.exchange, message.key) if step.version >= 2 else ("", key)
        if route is not DEPENDS:
            known[key] = route
        elif (*content, message.properties) in known_by_content:
            route = known_by_content[*content, message.properties]
        else:
            properties = decode_properties(message.properties)
            step.budget -= len(message.properties) >> _DECODED_BITS
            copies = extra_keys(properties.headers or {}) if trail.key is None else ()
            if step.version >= 2:
                add_death_headers(properties, message, trail)
                step.budget -= len(trail.deaths)
            route = router.route(trail.exchange, (key, *copies), properties)
            known_by_content[*content, message.properties] = route
        routes.append(route)
    # By the queues themselves: which `Route` stands for them depends on what this replica remembers.
    return [(Route(queues), run) for queues, run in span.runs([tuple(route.queues) for route in routes])]
