"""Routes the messages of one batch. Consecutive publishes, whoever sent them, enter each queue together."""

from bisect import bisect_left
from collections import defaultdict
from itertools import chain, cycle
from typing import Any, NamedTuple

from msgspec.structs import astuple

from leveret.machine.pending_routes import PendingRoutes
from leveret.machine.publishers import WHOLE_REQUEST, Failures, Publishers
from leveret.machine.queues import admission_v1
from leveret.machine.queues.admission import Admission, apply_admission, plan_admission
from leveret.machine.queues.deduplication import Seen
from leveret.machine.queues.intake import Arrival, fits, get_delay
from leveret.machine.queues.pending_settlements import PendingSettlements
from leveret.machine.queues.queue import Queue
from leveret.machine.router import DEPENDS, UNROUTABLE, Route, Router
from leveret.machine.step import Step
from leveret.model.commands import DIGEST_BYTES, Publish, Sequence, Transact
from leveret.model.errors import Code
from leveret.model.message import NO_TRAITS, Traits
from leveret.model.properties import decode_properties


class _Staged(NamedTuple):
    command: Publish
    new: bool
    failures: Failures
    offset: int | None  # Of its first message, if it was taken out of several requests.
    reuses_number: bool  # It is not new, and its content is not that of the first request.


class Publishing:
    def __init__(
        self, step: Step, router: Router, publishers: Publishers, seen: Seen, pending_routes: PendingRoutes
    ) -> None:
        self._pending_routes = pending_routes
        self._step = step
        self._router = router
        self._publishers = publishers
        self._seen = seen
        self._routed: dict[Route, list[int]] = defaultdict(list)  # Slots.
        self._staged: list[_Staged] = []
        self.begin(0, [])

    def begin(self, record: int, sizes: list[int]) -> None:
        self._record = self._step.references.new_record = record
        self._sizes = sizes
        self._traits: list[Traits] | None = None

    def stage(self, command: Publish) -> Failures:
        """The failures are filled in by `flush`."""
        failures: Failures = {}
        sequence = command.sequence
        retried = sequence and sequence.counts and not self._publishers.is_next(sequence)
        for offset, part in _apart(command) if retried else [(None, command)]:
            if new := part.sequence is None or self._publishers.begin(part.sequence):
                unroutable_count = len(self._routed.get(UNROUTABLE, ()))
                self._route(part)
                if part.awaits_bindings and self._traits and UNROUTABLE in self._routed:
                    self._keep_unroutable_delayed(self._traits, unroutable_count)
            reuses_number = bool(
                not new and part.sequence and self._publishers.has_other_content(part.sequence)
            )
            self._staged.append(_Staged(part, new, failures, offset, reuses_number))
        return failures

    def _route(self, command: Publish) -> None:
        router, routed = self._router, self._routed
        slots = range(command.first, command.first + command.count)
        exchanges, keys, traits = command.exchanges, command.keys, command.traits
        if not slots:
            return
        if traits != [NO_TRAITS]:
            self._traits = self._traits or [NO_TRAITS] * len(self._sizes)
            self._traits[slots.start : slots.stop] = traits if traits[1:] else traits * len(slots)
            if any(one.extra_keys for one in traits):
                self._route_by_content(slots)
                return
        if len(exchanges) == len(keys) == 1:
            route = router.published(exchanges[0], keys[0])
            routed[route] += slots
        else:
            for slot, address in zip(slots, zip(cycle(exchanges), cycle(keys)), strict=False):
                routed[router.by_key.get(address) or router.published(*address)].append(slot)
        if DEPENDS in routed:
            self._route_by_content(routed.pop(DEPENDS))

    def _route_by_content(self, slots: range | list[int]) -> None:
        routes: dict[tuple[str, str, bytes, tuple[str, ...]], Route] = {}
        for slot, message in zip(slots, self._step.messages(self._record, list(slots)), strict=True):
            extra_keys = self._traits[slot].extra_keys if self._traits else ()
            content = message.exchange, message.key, message.properties, extra_keys
            if content not in routes:
                route = self._router.published(message.exchange, message.key)
                if route.failure in (None, Code.UNROUTABLE):
                    properties = decode_properties(message.properties)
                    route = self._router.route(message.exchange, (message.key, *extra_keys), properties)
                routes[content] = route
            self._routed[routes[content]].append(slot)

    def _keep_unroutable_delayed(self, traits: list[Traits], start: int) -> None:
        """For the unroutable slots from index `start` on."""
        unroutable = self._routed[UNROUTABLE]
        delayed = sorted(slot for slot in unroutable[start:] if get_delay(self._step, traits[slot]))
        routes: dict[str, Route | None] = {}
        kept: set[int] = set()
        for slot, message in zip(
            delayed, self._step.messages(self._record, delayed) if delayed else (), strict=True
        ):
            if message.exchange not in routes:
                routes[message.exchange] = self._pending_routes.open_route(message.exchange)
            if route := routes[message.exchange]:
                self._routed[route].append(slot)
                kept.add(slot)
        unroutable[start:] = [slot for slot in unroutable[start:] if slot not in kept]

    def _arrivals(self) -> tuple[dict[Queue, Arrival], dict[int, Code]]:
        """What each queue gets, and the failures so far by slot."""
        failed: dict[int, Code] = {}
        shares: dict[Queue, list[Arrival]] = defaultdict(list)
        for route, slots in self._routed.items():
            if route.failure:
                failed |= dict.fromkeys(slots, route.failure)
            if route.queues:
                slots.sort()
                arrival = self._arrival(slots)
                for queue in route.queues:
                    shares[queue].append(arrival)
        return {
            queue: self._arrival(sorted(chain.from_iterable(one.slots for one in parts)))
            if parts[1:]
            else parts[0]
            for queue, parts in shares.items()
        }, failed

    def _arrival(self, slots: list[int]) -> Arrival:
        sizes, traits = self._sizes, self._traits
        if slots[-1] - slots[0] + 1 == len(slots):
            run = slice(slots[0], slots[-1] + 1)
            return Arrival(self._record, slots, sizes[run], traits and traits[run])
        return Arrival(
            self._record, slots, [sizes[slot] for slot in slots], traits and [traits[s] for s in slots]
        )

    def plan_transaction(
        self, command: Transact, settlements: PendingSettlements
    ) -> dict[Queue, Admission] | None:
        """What to pass to `flush` for the one staged request. None if a message fails, which abandons it."""
        arrivals, failed = self._arrivals()
        if command.allow_unroutable:
            must_route = {command.publish.first + index for index in command.must_route}
            failed = {
                slot: code for slot, code in failed.items() if code != Code.UNROUTABLE or slot in must_route
            }
        admissions: dict[Queue, Admission] = {}
        for queue, arrival in arrivals.items():
            if self._step.version >= 2:
                admissions[queue] = plan_admission(queue, arrival, self._seen, settlements)
            elif not fits(queue, arrival.sizes):
                failed |= dict.fromkeys(arrival.slots, Code.QUEUE_FULL)
        refusals = [
            (queue, admission.refused) for queue, admission in admissions.items() if admission.refused
        ]
        if not failed and not refusals:
            return admissions
        # A transaction that fails moves no message, so reject-publish-dlx dead-letters none.
        for queue, refused in refusals:
            queue.row.counters.refused += len(refused.slots)
            queue.touch()
            failed |= dict.fromkeys(refused.slots, Code.QUEUE_FULL)
        if self._step.version >= 2:
            self._count_unroutable(failed)
        self.abandon(failed, {WHOLE_REQUEST: failed[min(failed)]})
        return None

    def _count_unroutable(self, failed: dict[int, Code]) -> None:
        if failed and (count := list(failed.values()).count(Code.UNROUTABLE)):
            self._step.host.unroutable += count
            self._step.save_host()

    def abandon(self, failed: dict[int, Code], whole: Failures) -> None:
        """Fail the one staged request, and publish nothing."""
        self._routed.clear()
        self._staged[0].failures.update(whole)
        self._finish(failed)

    def flush(self, admissions: dict[Queue, Admission] | None = None) -> None:
        if not self._staged:
            return
        arrivals, failed = self._arrivals()
        self._count_unroutable(failed)
        self._routed.clear()
        for queue, arrival in arrivals.items():
            if self._step.version >= 2:
                admission = admissions[queue] if admissions else plan_admission(queue, arrival, self._seen)
                apply_admission(queue, admission, self._seen)
                refused = admission.refused.slots if admission.refused else None
            else:
                refused = admission_v1.offer_messages(queue, arrival, self._seen)
            if refused:
                failed |= dict.fromkeys(refused, Code.QUEUE_FULL)
        self._finish(failed)

    def _finish(self, failed: dict[int, Code]) -> None:
        for command, new, failures, offset, reuses_number in self._staged:
            if reuses_number:
                count = command.count + len(command.refused)
                indexes = [WHOLE_REQUEST] if offset is None else range(offset, offset + count)
                failures |= dict.fromkeys(indexes, Code.CONFLICT)
                continue
            if new and not (failed or failures or command.refused):
                continue
            several = command.sequence and command.sequence.counts
            for start, part in _apart(command) if several else [(offset, command)]:
                own = failures if start is None else {}
                if new:
                    own |= _by_place(part, failed)
                if part.sequence and new:
                    self._publishers.record(part.sequence, own)
                elif part.sequence:
                    own |= self._publishers.recall(part.sequence)
                if start is not None:
                    places = range(part.count + len(part.refused))
                    failures |= {start + place: code for place, code in own.items() if place in places}
        self._staged.clear()

    def is_repeat(self) -> bool:
        """Whether the last staged request had been handled before."""
        return not self._staged[-1].new


def _apart(command: Publish) -> list[tuple[int | None, Publish]]:
    """The requests that went as one, each with the place of its first message."""
    assert command.sequence
    publisher, first_number, counts, digests = astuple(command.sequence)
    parts: list[tuple[int | None, Publish]] = []
    start = slot = 0
    for number, count in enumerate(counts, first_number):
        within = slice(bisect_left(command.refused, start), bisect_left(command.refused, start + count))
        refused = [place - start for place in command.refused[within]]
        kept = count - len(refused)
        columns: tuple[Any, ...] = command.exchanges, command.keys, command.traits
        exchanges, keys, traits = (one[slot : slot + kept] if len(one) > 1 else one for one in columns)
        digest_start = DIGEST_BYTES * (number - first_number)
        sequence = Sequence(publisher, number, (), digests[digest_start : digest_start + DIGEST_BYTES])
        parts.append((start, Publish(kept, exchanges, keys, traits, sequence, command.first + slot, refused)))
        start, slot = start + count, slot + kept
    return parts


def _by_place(command: Publish, failed: dict[int, Code]) -> Failures:
    failures = dict.fromkeys(command.refused, Code.INVALID)
    places = [place for place in range(command.count + len(failures)) if place not in failures]
    failures |= {place: failed[slot] for slot, place in enumerate(places, command.first) if slot in failed}
    return failures
