"""All the sessions of a virtual host: their rows and timers, and what they hold."""

from collections.abc import Iterator

from leveret.machine.queues.queue import Queue
from leveret.machine.queues.registry import Queues
from leveret.machine.queues.session import (
    Deliver,
    Held,
    SessionRow,
    count_tags,
    held_ranges,
)
from leveret.machine.rows import Kind, Numbered, codec
from leveret.machine.step import NUMBER, Step
from leveret.machine.timers import Timers
from leveret.model.commands import (
    Holder,
    Settle,
)
from leveret.model.errors import BrokerError, Code


class Sessions:
    def __init__(self, step: Step, queues: Queues) -> None:
        self._rows = Numbered[SessionRow](step.rows, Kind.SESSION, codec(SessionRow))
        self._timers = Timers[int](step.rows, Kind.SESSION_TIMER, NUMBER)
        self.all = dict(self._rows.items())
        for session in self.all.values():
            for consumer in session.consumers.values():
                queues.by_id[consumer.queue].consumers.add(session, consumer)

    def open(self, lease: int, holder: Holder) -> SessionRow:
        if holder.session not in self.all:
            self.all[holder.session] = SessionRow(holder, lease)
            self._rows.add(holder.session, self.all[holder.session])
        session = self.all[holder.session]
        session.lease = session.lease or lease
        return session

    def find(self, number: int, user: str | None = None) -> SessionRow | None:
        session = self.all.get(number)
        return session if session and not session.closing and user in (None, session.holder.user) else None

    def refuse_closing(self, holder: Holder) -> None:
        if holder.session in self.all and self.all[holder.session].closing:
            raise BrokerError(Code.CONFLICT, "the session is closed")

    def save(self, session: SessionRow) -> None:
        if session.lease or session.held:
            self._rows.put(session.holder.session, session)
        else:
            self._timers.cancel(session.timer, session.holder.session)
            self._rows.remove(session.holder.session)
            del self.all[session.holder.session]

    def set_timer(self, session: SessionRow, due: int) -> None:
        number = session.holder.session
        self._timers.cancel(session.timer, number)
        session.timer = due
        self._timers.set(due, number, number)

    def held_from(self, queue: Queue) -> Iterator[tuple[SessionRow, Held]]:
        for _, session in sorted(self.all.items()) if queue.row.held else ():
            for held in session.held:
                if held.queue == queue.id and not held.replayed:
                    yield session, held

    def still_held(self, effect: Deliver) -> list[tuple[int, int]]:
        """The slices of a delivery that its session has not lost since."""
        session, first = self.all.get(effect.session), effect.first_tag
        held = held_ranges(session, first, first + len(effect.span.ids) - 1) if session else ()
        return [(start - first, last - first + 1) for start, last in held]

    def holds_all(self, command: Settle) -> bool:
        session = self.find(command.session, command.user)
        held = [part for tags in command.tags for part in held_ranges(session, *tags)] if session else []
        return count_tags(held) == count_tags(command.tags)

    def due(self) -> int:
        return self._timers.due()

    def first_due(self, now: int) -> SessionRow | None:
        number = self._timers.first(now)
        return self.all[number] if number else None
