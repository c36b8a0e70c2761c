"""A queue's consumers, and whose turn it is: the highest priority with credit, least recently served."""

from heapq import heappop, heappush

from leveret.machine.queues.session import ConsumerRow, SessionRow, credit

Taker = tuple[SessionRow, ConsumerRow]


class Consumers:
    __slots__ = ("_in_line", "_line", "all", "readers")

    def __init__(self) -> None:
        self.all: dict[int, Taker] = {}
        self.readers: dict[int, Taker] = {}  # Those of `all` that read retained messages.
        # Every consumer with credit, and perhaps some without.
        self._line: list[tuple[int, int, int]] = []
        self._in_line: set[int] = set()

    def add(self, session: SessionRow, consumer: ConsumerRow) -> None:
        self.all[consumer.number] = session, consumer
        if consumer.offset is not None:
            self.readers[consumer.number] = session, consumer
        self.wake(consumer)

    def remove(self, consumer: ConsumerRow) -> None:
        del self.all[consumer.number]
        self.readers.pop(consumer.number, None)
        if len(self._line) > 2 * len(self.all):
            self.line_up()

    def line_up(self) -> None:
        self._line, self._in_line = [], set()
        for _, consumer in self.all.values():
            self.wake(consumer)

    def wake(self, consumer: ConsumerRow) -> None:
        """It may have credit again, or it has had its turn."""
        if consumer.number not in self._in_line and consumer.offset is None:
            self._in_line.add(consumer.number)
            heappush(self._line, (-consumer.priority, consumer.turn, consumer.number))

    def next_round(self, messages: int) -> tuple[list[Taker], int]:
        """Who gets the next messages, in turn, and how many each may take. Wake each afterwards."""
        if len(self.all) == 1 and not self.readers:  # It may stay in line: whoever joins comes after it.
            takers = list(self.all.values())
            room = credit(*takers[0])
            return (takers, min(room, messages)) if room > 0 else ([], messages)
        takers = []
        line, each = self._line, messages
        sharing: set[int] = set()
        while line and len(takers) < messages:
            number = line[0][2]
            taker = self.all.get(number)
            if taker and (room := credit(*taker)) > 0:
                session, consumer = taker
                if takers and consumer.priority != takers[0][1].priority:
                    break
                if session.prefetch:
                    if session.holder.session in sharing:  # Its credit depends on what the other takes.
                        return takers, 1
                    sharing.add(session.holder.session)
                takers.append(taker)
                each = min(each, room)
            heappop(line)
            self._in_line.remove(number)
        return takers, each

    def single_active(self) -> Taker | None:
        """The earliest of the highest priority, once the one that it replaces holds nothing."""
        takers = [taker for taker in self.all.values() if taker[1].offset is None]
        best = min(takers, key=lambda taker: (-taker[1].priority, taker[1].number), default=None)
        return None if any(taker[1].held and taker is not best for taker in takers) else best
