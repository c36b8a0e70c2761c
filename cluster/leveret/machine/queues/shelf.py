"""A queue's messages in one state, in order. Each span on a shelf has consecutive ids."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from leveret.machine.clock import NEVER
from leveret.machine.rows import Codec, Kind, Ordered, codec
from leveret.machine.span import Span
from leveret.machine.step import Step
from leveret.machine.timers import Timers

SPAN = codec(Span, weigh=lambda span: 1 + len(span.ids) // 32)
ID_BITS = 64
_TOP_PRIORITY = 255
_KEY = Codec[int](lambda key: key.to_bytes(9), int.from_bytes)  # Too wide for MessagePack.


class Total(Struct, array_like=True, gc=False):
    owner: int  # Where the shelf's rows are. An emptied shelf gets a new one.
    count: int = 0
    size: int = 0


def _place(span: Span | None) -> tuple[int, int]:
    return (-span.marks.priority, span.ids[0]) if span else (0, NEVER)


class Shelf:
    """A span's key is its last id, so taking from its front leaves the key as it is.

    `alarm` names the column of times that makes a message due to leave this shelf, if any.
    """

    __slots__ = ("_alarm", "_alarms", "_clock", "_ranked", "_wall_alarms", "spans", "total")

    def __init__(self, step: Step, total: Total, alarm: str | None = None, ranked: bool = False) -> None:
        self.total = total
        self.spans = Ordered[Span](step.rows, Kind.SPANS, SPAN, total.owner, empty=not total.count)
        self._alarms = Timers[int](step.rows, Kind.ALARMS, _KEY, total.owner)
        self._wall_alarms = (
            Timers[int](step.rows, Kind.WALL_ALARMS, _KEY, total.owner) if alarm == "due" else None
        )
        self._clock = step.clock
        self._alarm = alarm
        self._ranked = ranked

    def _times(self, span: Span) -> list[int] | None:
        return span.expires if self._alarm == "expires" else span.due if self._alarm else None

    def _get_alarms(self, span: Span) -> Timers[int]:
        return self._wall_alarms if self._wall_alarms and span.marks.uses_wall_time else self._alarms

    def _get_earliest_alarms(self) -> tuple[int, Timers[int]]:
        """The log time of the earliest alarm, and the table that has it."""
        due = self._alarms.due()
        if self._wall_alarms and (wall_due := self._clock.get_release_time(self._wall_alarms.due())) < due:
            return wall_due, self._wall_alarms
        return due, self._alarms

    def add(self, span: Span) -> None:
        key = span.ids[-1]
        if self._ranked:
            key |= (_TOP_PRIORITY - span.marks.priority) << ID_BITS
        self.spans.add(key, span)
        self.total.count += len(span.ids)
        self.total.size += sum(span.sizes)
        if times := self._times(span):
            self._get_alarms(span).set(min(times), key, key)

    def take(self, key: int, span: Span, count: int | None = None) -> Span:
        """Remove the first `count` messages of a span, or all."""
        if times := self._times(span):
            self._get_alarms(span).cancel(min(times), key)
        if count is None or count >= len(span.ids):
            self.spans.remove(key)
        else:
            span, rest = span.cut(0, count), span.cut(count)
            self.spans.put(key, rest)
            if times:
                self._get_alarms(span).set(min(times[count:]), key, key)
        self.total.count -= len(span.ids)
        self.total.size -= sum(span.sizes)
        return span

    def take_chosen(self, key: int, span: Span, chosen: Sequence[bool]) -> list[Span]:
        self.take(key, span)
        if all(chosen):
            return [span]
        taken = []
        for is_chosen, run in span.runs(chosen):
            if is_chosen:
                taken.append(run)
            else:
                self.add(run)
        return taken

    def due(self) -> int:
        return self._get_earliest_alarms()[0] if self.total.count else NEVER

    def next_due(self) -> tuple[int, tuple[int, int]]:
        """For choosing between shelves: when a message is next due, and its place in the queue."""
        key = self._alarms.first(NEVER) if self.total.count else None
        return self.due(), _place(None if key is None else self.spans.get(key))

    def head_place(self) -> tuple[int, int]:
        first = self.spans.first()
        return _place(first[1] if first else None)

    def take_due(self, now: int) -> list[Span]:
        """Remove the messages whose time is the earliest, if it has come, from one span."""
        due, alarms = self._get_earliest_alarms() if self.total.count else (NEVER, self._alarms)
        if due > now or (key := alarms.first(NEVER)) is None:
            return []
        span = self.spans.get(key)
        assert span is not None
        times = self._times(span) or []
        # Delayed messages leave in the order of their times. For expired ones it makes no difference.
        until = min(times) if self._alarm == "due" else now
        return self.take_chosen(key, span, [time <= until for time in times])

    def heads(self) -> Iterator[tuple[int, Span]]:
        """The first span of each priority."""
        found = self.spans.first()
        while found:
            yield found
            found = self.spans.seek(((found[0] >> ID_BITS) + 1) << ID_BITS) if self._ranked else None

    def overlapping(self, ids: Sequence[int]) -> Iterator[tuple[int, Span]]:
        """The spans that hold any of these ascending ids."""
        for head, _ in list(self.heads()):
            rank, covered = head >> ID_BITS << ID_BITS, -1
            for wanted in ids:
                if wanted <= covered:
                    continue
                span = self.spans.get(rank | wanted)
                found = (rank | wanted, span) if span else self.spans.seek(rank | wanted)
                if found is None or found[0] >> ID_BITS != rank >> ID_BITS:
                    break
                if wanted in found[1].ids:
                    yield found
                    covered = found[1].ids[-1]
                else:
                    covered = found[1].ids[0] - 1
