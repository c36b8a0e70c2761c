"""Retention: a second reference to each message, kept by age or size whether it is acked or not."""

from msgspec import Struct, structs

from leveret.machine.clock import NEVER
from leveret.machine.queues.shelf import Shelf, Total
from leveret.machine.span import Span
from leveret.machine.step import Step
from leveret.model.arguments import Position, QueueSettings


def retains(settings: QueueSettings) -> bool:
    return settings.type == "stream" or settings.max_age is not None or settings.retention_bytes is not None


class ExpiredPrefix(Struct, array_like=True, gc=False):
    """The oldest spans of a stream, which are past `max_age` and still kept."""

    end_offset: int = 0
    size: int = 0  # See `_weigh_span`.


class History:
    def __init__(self, step: Step, total: Total, expired: ExpiredPrefix) -> None:
        self._step = step
        self._expired = expired
        self.shelf = Shelf(step, total)

    def add(self, span: Span) -> None:
        self._step.references.retain(span)
        self.shelf.add(structs.replace(span, expires=None))

    def read(self, offset: int, count: int) -> Span | None:
        """Up to `count` messages from `offset` on."""
        found = self.shelf.spans.seek(offset)
        if found is None:
            return None
        start = max(0, offset - found[1].ids[0])
        return found[1].cut(start, start + count)

    def offset_of(self, position: Position, end: int) -> int:
        if position.by == "offset":
            return min(position.value, end)
        if position.by == "next":
            return end
        if position.by == "last":
            return max(0, end - 1)
        step = self._step
        time = (
            step.clock.wall_to_log_time(position.value)
            if position.by == "time"
            else step.now - position.value
        )
        low, high = 0, end
        while low < high:
            middle = (low + high) // 2
            found = self.shelf.spans.seek(middle)
            if found and found[1].marks.enqueued_at < time:
                low = found[0] + 1
            else:
                high = middle
        return low

    def trim(self, settings: QueueSettings) -> int:
        """Drop what is past the limits, and return when to do so again."""
        if settings.segment_bytes:
            return self._trim_stream(settings)
        self.reset_expired_prefix()
        step, total = self._step, self.shelf.total
        while first := self.shelf.spans.first():
            span = first[1]
            ends_at = span.marks.enqueued_at + settings.max_age if settings.max_age else NEVER
            excess = total.size - (NEVER if settings.retention_bytes is None else settings.retention_bytes)
            if ends_at > step.now and excess <= 0:
                return ends_at
            if step.budget <= 0:
                return step.now
            count = None if ends_at <= step.now else count_covering(span.sizes, excess)
            step.references.release(self.shelf.take(*first, count))
            step.budget -= 1
        return NEVER

    def reset_expired_prefix(self) -> None:
        self._expired.end_offset = self._expired.size = 0

    def _trim_stream(self, settings: QueueSettings) -> int:
        """Keep `segment_bytes` beyond each limit, which covers all that RabbitMQ's whole segments keep."""
        step, expired = self._step, self._expired
        due = self._extend_expired_prefix(settings.max_age) if settings.max_age else NEVER
        max_size = NEVER if settings.retention_bytes is None else settings.retention_bytes
        while first := self.shelf.spans.first():
            span = first[1]
            expired_size = _weigh_span(span) if span.ids[0] < expired.end_offset else 0
            excess = max(expired.size - expired_size, self.shelf.total.size - sum(span.sizes) - max_size)
            if excess < settings.segment_bytes:
                break
            if step.budget <= 0:
                return step.now
            step.references.release(self.shelf.take(*first))
            step.budget -= 1
            expired.size -= expired_size
        return due

    def _extend_expired_prefix(self, max_age: int) -> int:
        """Returns when the next span expires."""
        step, expired = self._step, self._expired
        while found := self.shelf.spans.seek(expired.end_offset):
            span = found[1]
            expires_at = span.marks.enqueued_at + max_age
            if expires_at > step.now or step.budget <= 0:
                return max(expires_at, step.now)
            expired.end_offset = span.ids[-1] + 1
            expired.size += _weigh_span(span)
            step.budget -= 1
        return NEVER


def _weigh_span(span: Span) -> int:
    """Its body bytes and one more for each message, so that empty messages also fill a segment."""
    return sum(span.sizes) + len(span.ids)


def count_covering(sizes: list[int], excess: int) -> int:
    """How many leading messages must go to shed `excess` bytes; all, if they are not enough."""
    for count, size in enumerate(sizes):
        if excess <= 0:
            return count
        excess -= size
    return len(sizes)
