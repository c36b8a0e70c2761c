"""Order per key: one message owns its key until it is done with, and later ones wait behind it."""

from msgspec import Struct

from leveret.machine.queues.shelf import Shelf
from leveret.machine.rows import Kind, Resident, codec
from leveret.machine.span import Span
from leveret.machine.step import Step


class _Line(Struct, array_like=True, gc=False):
    owner: int
    # The first and last of the ids that wait.
    head: int | None = None
    tail: int | None = None


class _Link(Struct, array_like=True, gc=False):
    """Both ways, so that a message that expires or is deleted leaves its line at once."""

    before: int | None
    after: int | None = None


_LINE = codec(_Line)
_LINK = codec(_Link)


class OrderKeys:
    def __init__(self, step: Step, owner: int) -> None:
        self._lines = Resident[_Line](step.rows, Kind.ORDER_KEY, _LINE, owner)
        self._chain = Resident[_Link](step.rows, Kind.ORDER_CHAIN, _LINK, owner)

    def get_owner_and_successor(self, key: bytes) -> tuple[int | None, int | None]:
        """The ids of the message that owns `key`, and of the first that waits for it."""
        line = self._lines.get(key)
        return (line.owner, line.head) if line else (None, None)

    def claim(self, span: Span, count: int) -> list[bool]:
        """For each of the first `count` messages: must it wait? If so it has joined its key's line."""
        waits = []
        for message, key in zip(span.ids[:count], span.keys or (), strict=False):
            line = self._lines.get(key) if key else None
            if line is None:
                if key:
                    self._lines.add(key, _Line(message))
            elif line.owner != message:
                self._chain.add(message.to_bytes(8), _Link(line.tail))
                self._point_after(line, line.tail, message)
                line.tail = message
                self._lines.put(key, line)
            waits.append(line is not None and line.owner != message)
        return waits

    def release(self, span: Span, waiting: Shelf, ready: Shelf) -> None:
        for message, key in zip(span.ids, span.keys or (), strict=True):
            line = self._lines.get(key) if key else None
            if line is None:
                continue
            if line.owner != message:
                if self._unlink(line, message):
                    self._lines.put(key, line)
                continue
            while (successor := line.head) is not None:
                self._unlink(line, successor)
                if found := waiting.spans.get(successor):  # If not, it is leaving in this same step.
                    ready.add(waiting.take(successor, found))
                    line.owner = successor
                    self._lines.put(key, line)
                    break
            else:
                self._lines.remove(key)

    def _unlink(self, line: _Line, message: int) -> bool:
        link = self._chain.get(message.to_bytes(8))
        if link:
            self._chain.remove(message.to_bytes(8))
            self._point_after(line, link.before, link.after)
            if link.after is None:
                line.tail = link.before
            else:
                self._change(link.after).before = link.before
        return link is not None

    def _point_after(self, line: _Line, message: int | None, following: int | None) -> None:
        if message is None:
            line.head = following
        else:
            self._change(message).after = following

    def _change(self, message: int) -> _Link:
        link = self._chain.get(message.to_bytes(8))
        assert link is not None
        self._chain.put(message.to_bytes(8), link)
        return link
