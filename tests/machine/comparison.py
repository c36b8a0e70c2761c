"""Plays entries to the machine and the reference model, and compares all that a client could see."""

from collections import defaultdict
from copy import deepcopy
from math import inf
from random import Random

from leveret.machine.clock import NEVER
from leveret.machine.entries import Batch, EndLease
from leveret.machine.inspection import BROWSABLE
from leveret.machine.moves import Progress
from leveret.machine.queues.session import Cancelled, Deliver
from leveret.machine.sessions.delivering import Pulled
from leveret.model.errors import BrokerError
from leveret.model.info import Declared
from tests.machine.reference.host import Host

_ORDERS = 300


def _result(result):
    match result:
        case BrokerError():
            return result.code
        case Declared():
            return result.messages, result.consumers, result.created
        case Pulled():
            return sum(len(one.span.ids) for one in result.deliveries), result.remaining
        case Progress():
            return result.count
    return result


def _of_span(rig, span, place):
    marks, trail = span.marks, span.marks.trail
    deaths = tuple((one.queue, one.reason, one.count) for one in trail.deaths) if trail else ()
    body = rig.records[span.record][span.slots[place]].body
    return body, marks.redelivered, marks.failures, deaths, trail and (trail.exchange, trail.key)


def _of_item(item):
    return item.message.body, item.redelivered, item.failures, item.deaths, item.address


def _where(queue, state, marks, due):
    """Messages have an order only among those with the same answer here."""
    return (
        queue,
        state,
        state != "retained" and marks.priority,
        state == "delayed" and (due, marks.redelivered),
    )


def _seen_in_machine(rig, entries):
    """What there is to see, by where it is seen, and the ids or tags that the machine gave to it."""
    seen, numbers = defaultdict(list), defaultdict(list)
    for applied in entries:
        pulled = [one for r in applied.results or () if isinstance(r, Pulled) for one in r.deliveries]
        seen["results"] += map(_result, applied.results or ())
        seen["cancelled"] += [(e.session, e.consumer) for e in applied.effects if isinstance(e, Cancelled)]
        for effect in (one for one in applied.effects + pulled if isinstance(one, Deliver)):
            for place in range(len(effect.span.ids)):
                where = "sent", effect.session, effect.consumer
                seen[where].append((effect.queue, *_of_span(rig, effect.span, place)))
                numbers[where].append(effect.first_tag + place)
    seen["cancelled"].sort()
    seen["unroutable"] = rig.host.step.host.unroutable
    seen["bindings"] = {one for exchange in rig.host.topology.exchanges.values() for one in exchange.bindings}
    for name in rig.host.queues.by_name:
        info = rig.info(name)
        seen[name] = rig.counted(name), info.consumers, info.held, info.size
        for found in rig.found(name, *BROWSABLE):
            span, marks = found.span, found.span.marks
            state = "queued" if found.state in ("ready", "waiting") else found.state
            expires = span.expires[found.place] if span.expires else NEVER
            where = _where(name, state, marks, found.due)
            times = marks.enqueued_at, expires if expires < NEVER else inf, found.due
            seen[where].append((*_of_span(rig, span, found.place), *times, marks.parked_for))
            numbers[where].append(found.id)
    return {where: what for where, what in seen.items() if what}, numbers


def _seen_in_model(model, results):
    seen, things = defaultdict(list), defaultdict(list)
    seen |= {"results": results, "cancelled": sorted(model.cancelled), "unroutable": model.unroutable}
    seen["bindings"] = set(model.routing.bindings)
    for session, delivery in model.sent:
        where = "sent", session.number, delivery.consumer.command.tag if delivery.consumer else ""
        seen[where].append((delivery.queue.name, *_of_item(delivery.as_sent)))
        things[where].append(delivery)
    deadlines = {one.item: one.deadline for session in model.sessions.values() for one in session.held}
    for name, queue in model.queues.items():
        size = sum(item.size for item in queue.load())
        seen[name] = dict(+queue.counters), len(queue.consumers), len(queue.having("held")), size
        for item in sorted(queue.items + queue.history, key=lambda item: item.id):
            due = deadlines[item] if item.state == "held" else item.due
            where = _where(name, item.state, item, due)
            times = item.enqueued_at, item.expires, None if due == inf else due
            seen[where].append((*_of_item(item), *times, item.parked_for))
            things[where].append(item)
    return {where: what for where, what in seen.items() if what}, things


class Comparison:
    def __init__(self, rig):
        self._rig = rig
        self.model = Host()
        self.compared = 0
        self.left_open = ""  # Why the comparison ended early, if it did.
        self._steps = []

    def step(self, entries):
        """After a batch or a lease's end and the ticks that it asked for, or after ticks alone."""
        if self.left_open:
            return
        rig, entry = self._rig, entries[0].entry if entries else None
        seen, numbers = _seen_in_machine(rig, entries)
        waiting = {(name, one.id) for name in rig.host.queues.by_name for one in rig.found(name, "waiting")}
        step = rig.now, entry, rig.records[len(rig.log) - len(entries)] if entries else (), numbers, waiting
        before, open_points, differences = None, set(), []
        for order in range(_ORDERS):
            expected, things = _play(self.model, step, order)
            if expected == seen:
                _adopt(self.model, step, things)
                self._steps.append((step, order))
                self.compared += 1
                return
            open_points |= {self.model.unspecified} - {""}
            differences.append([where for where in seen | expected if seen.get(where) != expected.get(where)])
            differences[-1] = [
                f"{w}\n machine {seen.get(w)}\n model   {expected.get(w)}" for w in differences[-1]
            ]
            if open_points and order > 20:
                break
            before = before or self._replayed()
            self.model = deepcopy(before)
        assert open_points, "\n".join([*min(differences, key=len), f"at {rig.now}, after {entry}"])
        self.left_open = min(open_points)

    def _replayed(self):
        model = Host()
        for step, order in self._steps:
            _adopt(model, step, _play(model, step, order)[1])
        return model


def _play(model, step, order):
    now, entry, messages, _, _ = step
    model.begin(now, Random(order))
    results = []
    if isinstance(entry, Batch):
        results = model.batch(entry.lease, entry.commands, messages)
    elif isinstance(entry, EndLease):
        model.end_lease(entry.lease)
    else:
        model.tick()
    return _seen_in_model(model, results)


def _adopt(model, step, things):
    """Which of the messages that came together gets which id or tag is the machine's own business."""
    *_, numbers, model.waiting = step
    for where, found in things.items():
        for thing, number in zip(found, numbers[where], strict=True):
            setattr(thing, "tag" if where[0] == "sent" else "id", number)
