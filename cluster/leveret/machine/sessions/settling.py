"""How deliveries end: they are settled, taken back or overdue, or their session closes.

The broker cannot observe which prefetched deliveries an application has begun to process. It assumes that
a consumer processes them in order. So when a consumer's deliveries return together, only the oldest counts
towards the delivery limit. A poison message becomes the oldest once those before it are settled.
"""

from collections.abc import Callable
from itertools import takewhile
from operator import attrgetter

from msgspec import structs

from leveret.machine.clock import NEVER
from leveret.machine.queues.queue import Queue
from leveret.machine.queues.registry import Queues
from leveret.machine.queues.session import (
    Cancelled,
    Held,
    SessionRow,
    count_tags,
    take_held,
)
from leveret.machine.sessions.consuming import Consuming
from leveret.machine.sessions.registry import Sessions
from leveret.machine.step import Step
from leveret.model.commands import (
    Cancel,
    CloseSession,
    Extend,
    Outcome,
    Settle,
)
from leveret.model.errors import BrokerError, Code

_NOBODY = 1 << 62  # Sessions from this number on belong to no client.
_PIECE = 512  # Messages. The budget is checked between pieces.
_REQUEUES = (Outcome.REQUEUE, Outcome.RETURN)
_TIMED_OUT = "a delivery was not settled within the consumer timeout"


class Settling:
    def __init__(self, step: Step, queues: Queues, sessions: Sessions, consuming: Consuming) -> None:
        self._step = step
        self._queues = queues
        self._sessions = sessions
        self._consuming = consuming

    def settle(self, command: Settle) -> int:
        """Returns how many of the tags were not held."""
        stale = count_tags(command.tags)
        if session := self._sessions.find(command.session, command.user):
            if session.prefetch:
                self._consuming.wake_all(session)
            taken, outcome = take_held(session, command.tags), command.outcome
            if outcome in _REQUEUES and self._step.version >= 2:
                failed, unprocessed = _split_failed(session, taken, is_return=outcome == Outcome.RETURN)
                if failed:
                    session.last_failure = failed[-1].consumer, session.last_tag
                stale -= self._end(session, failed, Outcome.REQUEUE, asked=True)
                stale -= self._end(session, unprocessed, Outcome.RELEASE, asked=True)
            else:
                if taken and outcome != Outcome.RELEASE:
                    session.last_failure = None
                stale -= self._end(session, taken, outcome, asked=True)
            self._sessions.save(session)
        return stale

    def cancel_consumer(self, command: Cancel) -> None:
        if command.requeued:  # First, because the cancellation may delete an auto-delete queue.
            self.settle(Settle(command.session, Outcome.RETURN, command.requeued))
        self._consuming.cancel(command)

    def _end(self, session: SessionRow, taken: list[Held], outcome: Outcome, asked: bool) -> int:
        """The session is rid of them at once, and the queues take what one step can. Returns how many."""
        step, ended, left = self._step, 0, list[Held]()
        for held in taken:
            count = len(held.span.ids)
            ended += count
            if held.shared:
                session.shared -= count
            elif not held.consumer:
                session.pulled -= count
            if consumer := session.consumers.get(held.consumer):
                consumer.held -= count
                self._consuming.wake(consumer)
            step.settling -= 1 + (count >> 6) if outcome == Outcome.ACK else 16 * _work(held)
            if step.settling < 0:
                left.append(held)
            else:
                self._tell_queue(held, outcome, asked)
        if left:
            holder = structs.replace(session.holder, session=_NOBODY + step.new_number())
            heir = self._sessions.open(0, holder)
            heir.held, heir.asked = left, asked
            self._start_closing(heir, CloseSession(holder.session, outcome))
            self._sessions.save(heir)
        return ended

    def _tell_queue(self, held: Held, outcome: Outcome, asked: bool) -> None:
        queue = self._queues.get_live_or_deleted(held.queue)
        if queue is None or held.replayed:
            self._step.references.release(held.span)
        else:
            queue.settle(held.span, outcome, asked)

    def extend(self, command: Extend) -> int:
        """Returns how many of the tags were not held."""
        stale, deadline = count_tags(command.tags), self._step.service_time + command.timeout
        if session := self._sessions.find(command.session, command.user):
            taken = take_held(session, command.tags)
            stale -= sum(len(held.span.ids) for held in taken)
            session.held += [
                one if one.deadline == NEVER else structs.replace(one, deadline=deadline) for one in taken
            ]
            session.held.sort(key=attrgetter("last_tag"))
            self._sessions.set_timer(session, min(session.timer, deadline))
            self._sessions.save(session)
        return stale

    def release(self, queue: Queue, ids: list[int]) -> None:
        wanted, found = set(ids), {}
        for session, held in self._sessions.held_from(queue):
            for message in wanted.intersection(held.span.ids):
                found[message] = (
                    session,
                    held.last_tag - len(held.span.ids) + 1 + held.span.ids.index(message),
                )
        if missing := wanted - found.keys():
            raise BrokerError(
                Code.NOT_FOUND, f"nobody holds message {min(missing)} of queue {queue.row.name!r}"
            )
        for _, (session, tag) in sorted(found.items()):
            self.settle(Settle(session.holder.session, Outcome.RELEASE, [(tag, tag)]))

    def close(self, command: CloseSession) -> None:
        session = self._sessions.find(command.session)
        if session is None:
            return
        is_voluntary = command.outcome != Outcome.RELEASE
        sent = take_held(session, [(0, command.last_sent)])
        if command.outcome == Outcome.REQUEUE and self._step.version >= 2:
            failed, sent = _split_failed(session, sent, is_return=True)
            self._end(session, failed, Outcome.REQUEUE, asked=False)
            command = structs.replace(command, outcome=Outcome.RELEASE)
        session.held = [*sent, *session.held]
        self._start_closing(session, command)
        for consumer in list(session.consumers.values()):
            self._consuming.end(session, consumer, is_voluntary=is_voluntary)
        session.lease = 0
        self._sessions.save(session)

    def close_all(self, lease: int) -> None:
        for number in sorted(
            number for number, session in self._sessions.all.items() if session.lease == lease
        ):
            self.close(CloseSession(number, Outcome.RELEASE))

    def _start_closing(self, session: SessionRow, closing: CloseSession) -> None:
        session.closing = closing
        session.held = [piece for held in session.held for piece in held.pieces(_PIECE)]
        for held in session.held:
            self._count_returning(held, 1)
        self._give_back(session, closing)

    def _count_returning(self, held: Held, sign: int) -> None:
        if not held.replayed and (queue := self._queues.get_live_or_deleted(held.queue)):
            queue.row.returning += sign
            queue.touch()

    def _give_back(self, session: SessionRow, closing: CloseSession) -> None:
        step, done = self._step, 0
        while done < len(session.held) and step.budget > 0:
            held = session.held[done]
            done += 1
            step.budget -= _work(held)
            self._count_returning(held, -1)
            # One that was never sent is marked all the same, since later ones may have overtaken it.
            outcome = closing.outcome if held.last_tag <= closing.last_sent else Outcome.RELEASE
            self._tell_queue(held, outcome, session.asked)
        del session.held[:done]
        self._sessions.set_timer(session, step.service_time if session.held else NEVER)

    def finish(self, queue: Queue) -> None:
        """Carry out the settlements that ticks have yet to, before the queue is purged or deleted."""
        for number in sorted(n for n in self._sessions.all if n >= _NOBODY) if queue.row.returning else ():
            heir = self._sessions.all[number]
            assert heir.closing
            due = [held for held in heir.held if held.queue == queue.id]
            heir.held = [held for held in heir.held if held.queue != queue.id]
            for held in due:
                self._count_returning(held, -1)
                self._tell_queue(held, heir.closing.outcome, heir.asked)
            self._sessions.save(heir)

    def advance(self) -> None:
        step = self._step
        while step.budget > 0 and (session := self._sessions.first_due(step.service_time)):
            if session.closing:
                self._give_back(session, session.closing)
                self._sessions.save(session)
                continue
            step.budget -= 1 + len(session.held) // 8
            # A consumer that overruns once loses all that it holds, which would otherwise wait behind it.
            late = {held.consumer for held in session.held if held.deadline <= step.service_time} - {0}
            overdue = [held for held in session.held if held.deadline <= step.service_time]
            behind = [
                held for held in session.held if held.deadline > step.service_time and held.consumer in late
            ]
            session.held = [
                held
                for held in session.held
                if held.deadline > step.service_time and held.consumer not in late
            ]
            if step.version >= 2:
                overdue, prefetched = _split_oldest(overdue, lambda _: True)
                behind = prefetched + behind
                if session.lease and any(held.consumer not in session.consumers for held in overdue):
                    # It was pulled, or its consumer is cancelled, so no consumer tag names it.
                    step.effects.append(Cancelled(session.lease, session.holder.session, "", _TIMED_OUT))
            self._end(session, overdue, Outcome.REQUEUE, asked=False)
            self._end(session, behind, Outcome.RELEASE, asked=False)
            for consumer in [one for one in session.consumers.values() if one.number in late]:
                self._consuming.end(session, consumer, _TIMED_OUT)
            self._consuming.wake_all(session)
            self._sessions.set_timer(session, min((held.deadline for held in session.held), default=NEVER))
            self._sessions.save(session)


def _split_failed(session: SessionRow, taken: list[Held], is_return: bool) -> tuple[list[Held], list[Held]]:
    """Split requeued deliveries into those that count as failures and those that were only prefetched.

    `taken` is ordered by tag, and has been removed from `session.held`. Unless `is_return` is set, each
    requeue from an active consumer is a failure.
    """
    explicit: list[Held] = []
    returned: list[Held] = []
    for held in taken:
        (returned if is_return or held.consumer not in session.consumers else explicit).append(held)
    if not returned:
        return explicit, []
    oldest_unacked: dict[int, int] = {}
    for held in takewhile(lambda held: held.last_tag < returned[-1].last_tag, session.held):
        oldest_unacked.setdefault(held.consumer, held.last_tag)
    failed_consumer, failed_at_tag = session.last_failure or (0, 0)

    def is_in_progress(held: Held) -> bool:
        # A consumer that reports a failure and then stops has not started on its next prefetched delivery.
        follows_failure = held.consumer == failed_consumer and held.last_tag <= failed_at_tag
        return not follows_failure and held.last_tag < oldest_unacked.get(held.consumer, NEVER)

    failed, prefetched = _split_oldest(returned, is_in_progress)
    return sorted(explicit + failed, key=attrgetter("last_tag")), prefetched


def _split_oldest(
    deliveries: list[Held], is_in_progress: Callable[[Held], bool]
) -> tuple[list[Held], list[Held]]:
    """Return all pulled deliveries and each consumer's oldest, if `is_in_progress`; and then the others."""
    failed: list[Held] = []
    prefetched: list[Held] = []
    seen_consumers: set[int] = set()
    for held in deliveries:
        if not held.consumer:
            failed.append(held)
        elif held.consumer in seen_consumers or not is_in_progress(held):
            prefetched.append(held)
        else:
            first_tag = held.last_tag - len(held.span.ids) + 1
            failed.append(held.cut(first_tag, first_tag))
            if first_tag < held.last_tag:
                prefetched.append(held.cut(first_tag + 1, held.last_tag))
        seen_consumers.add(held.consumer)
    return failed, prefetched


def _work(held: Held) -> int:
    """To return it to its queue. Messages that alternated between consumers go one by one."""
    return 1 + (len(held.span.ids) >> (1 if held.span.ids.step > 1 else 6))
