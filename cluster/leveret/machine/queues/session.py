"""A session: one channel's or stream's consumers, and the deliveries that it holds."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import attrgetter

from msgspec import Struct, structs

from leveret.machine.clock import NEVER
from leveret.machine.machine import Effect
from leveret.machine.span import Span
from leveret.model import limits
from leveret.model.commands import CloseSession, Holder, TagRange


class Deliver(Effect):
    consumer: str
    queue: str
    first_tag: int
    span: Span
    auto_ack: bool
    counted: bool  # The queue tells consumers the delivery count.
    replayed: bool

    def cut(self, start: int, stop: int | None = None) -> "Deliver":
        if not start and stop == len(self.span.ids):
            return self
        return structs.replace(self, first_tag=self.first_tag + start, span=self.span.cut(start, stop))


class Cancelled(Effect):
    consumer: str
    reason: str


class ConsumerRow(Struct, array_like=True, gc=False):
    number: int
    tag: str
    queue: int
    prefetch: int
    auto_ack: bool
    exclusive: bool
    priority: int
    timeout: int | None
    remaining: int  # Deliveries that it may still get.
    offset: int | None  # Set if it reads retained messages.
    turn: int = 0  # In its queue; lowest goes next.
    last_tag: int = 0
    held: int = 0


class Held(Struct, array_like=True, frozen=True, gc=False):
    """Deliveries with consecutive tags."""

    last_tag: int
    span: Span
    queue: int
    consumer: int  # 0 for a pull.
    deadline: int
    shared: bool  # Counts towards the session's prefetch.
    replayed: bool

    def cut(self, first_tag: int, last_tag: int) -> "Held":
        before = self.last_tag - len(self.span.ids)
        if first_tag == before + 1 and last_tag == self.last_tag:
            return self
        return structs.replace(
            self, last_tag=last_tag, span=self.span.cut(first_tag - before - 1, last_tag - before)
        )

    def pieces(self, size: int) -> list["Held"]:
        if len(self.span.ids) <= size:
            return [self]
        firsts = range(self.last_tag - len(self.span.ids) + 1, self.last_tag + 1, size)
        return [self.cut(first, min(first + size - 1, self.last_tag)) for first in firsts]


class SessionRow(Struct, array_like=True):
    holder: Holder
    lease: int  # 0 if it belongs to no node.
    prefetch: int = 0
    shared: int = 0
    pulled: int = 0
    last_tag: int = 0
    timer: int = NEVER  # No deadline is earlier.
    consumers: dict[int, ConsumerRow] = {}
    held: list[Held] = []  # By tag.
    closing: CloseSession | None = None  # Set while it gives back more than one step could.
    asked: bool = False  # What it gives back was settled by a client.
    # If its most recent settlement counted a failure: that consumer's number, and `last_tag` at the time.
    last_failure: tuple[int, int] | None = None


_LAST_TAG = attrgetter("last_tag")


def credit(session: SessionRow, consumer: ConsumerRow) -> int:
    if consumer.auto_ack:
        return min(limits.AUTO_ACK_WINDOW - consumer.held, consumer.remaining)
    own = min((consumer.prefetch or limits.HELD_MESSAGES) - consumer.held, consumer.remaining)
    return min(own, session.prefetch - session.shared) if session.prefetch else own


def count_tags(ranges: list[TagRange]) -> int:
    return sum(last - first + 1 for first, last in ranges)


def take_held(session: SessionRow, ranges: list[TagRange]) -> list[Held]:
    """Remove and return whichever of these tags the session holds, in one pass however many they are."""
    held = session.held
    if len(ranges) == 1 and held and ranges[0][0] <= held[0].last_tag - len(held[0].span.ids) + 1:
        stop = bisect_right(held, ranges[0][1], key=_LAST_TAG)
        if stop and held[stop - 1].last_tag == ranges[0][1]:  # As mostly: the oldest, with nothing to cut.
            oldest, held[:stop] = held[:stop], []
            return oldest
    ranges = sorted(ranges)
    start = stop = bisect_left(held, ranges[0][0], key=_LAST_TAG) if ranges else 0
    taken: list[Held] = []
    kept: list[Held] = []
    place = 0
    while place < len(ranges) and stop < len(held):
        one = held[stop]
        if one.last_tag < ranges[place][0]:
            skip_to = bisect_left(held, ranges[place][0], stop, key=_LAST_TAG)
            kept += held[stop:skip_to]
            stop = skip_to
            continue
        stop += 1
        rest = one.last_tag - len(one.span.ids) + 1  # Its first tag that is neither taken nor kept.
        while place < len(ranges) and ranges[place][0] <= one.last_tag:
            first, last = ranges[place]
            if rest < first:
                kept.append(one.cut(rest, first - 1))
                rest = first
            if rest <= (end := min(last, one.last_tag)):
                taken.append(one.cut(rest, end))
                rest = end + 1
            if last > one.last_tag:
                break
            place += 1
        if rest <= one.last_tag:
            kept.append(one.cut(rest, one.last_tag))
    held[start:stop] = kept
    return taken


def held_ranges(session: SessionRow, first: int, last: int) -> Iterator[TagRange]:
    """Those of these tags that the session holds."""
    held = session.held
    for at in range(bisect_left(held, first, key=_LAST_TAG), len(held)):
        begins = held[at].last_tag - len(held[at].span.ids) + 1
        if begins > last:
            break
        yield max(first, begins), min(last, held[at].last_tag)
