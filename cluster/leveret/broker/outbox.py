"""What a session has yet to tell its client, in order. It holds references: bodies are read as they go."""

from collections import deque
from collections.abc import Callable
from typing import Protocol

from leveret.broker.deliveries import Deliveries, deliveries_of
from leveret.broker.line import Line, isolated
from leveret.broker.pacing import count_affordable
from leveret.machine.queues.history import count_covering
from leveret.machine.queues.session import Cancelled, Deliver
from leveret.model.errors import BrokerError

_CHUNK_BYTES = 1 << 18
_CHUNK_MESSAGES = 2048
_TURN_BYTES = 1 << 21
_PROPERTIES_WEIGHT = 16


class Receiver(Protocol):
    """The front end's side of a session."""

    def deliver(self, deliveries: Deliveries) -> None:
        """About 256 KiB of bodies at most, or one larger message. It may call `pause`."""

    def cancelled(self, consumer: str, reason: str) -> None:
        """The broker has ended this consumer, or with an empty `consumer`, timed out a delivery of none."""


class Outbox:
    def __init__(self, line: Line, receiver: Receiver, sending: Callable[[Deliver], None]) -> None:
        self._line = line
        self._receiver = receiver
        self._sending = sending
        self._items: deque[Deliver | Cancelled | Callable[[], None]] = deque()
        self._scheduled = False
        self._holds = 0
        self.paused = self._muted = False

    def add(self, item: Deliver | Cancelled | Callable[[], None]) -> None:
        if not self._muted or callable(item):
            self._items.append(item)
            self.schedule()

    def mute(self) -> None:
        self._muted, self.paused = True, False
        self._items.extend(self.drop())
        self.schedule()

    def hold(self) -> None:
        """Send nothing until `release`, so that a reply can go first."""
        self._holds += 1

    def release(self) -> None:
        self._holds -= 1
        self.schedule()

    def schedule(self) -> None:
        if self._items and not self._scheduled:
            self._scheduled = True
            self._line.group.host.soon(self._send)

    def drop(self) -> list[Callable[[], None]]:
        """Forget all that is unsent, and return the callbacks that were waiting."""
        callbacks = [item for item in self._items if callable(item)]
        self._items.clear()
        return callbacks

    def _send(self) -> None:
        self._scheduled = False
        items, sent = self._items, 0
        while items and not self.paused and not self._holds and sent < _TURN_BYTES:
            item = items.popleft()
            if isinstance(item, Deliver):
                sent += self._deliver(item)
            elif isinstance(item, Cancelled):
                isolated(self._receiver.cancelled, item.consumer, item.reason)
            else:
                item()
        if sent >= _TURN_BYTES:
            self.schedule()

    def _deliver(self, effect: Deliver) -> int:
        sizes = effect.span.sizes[:_CHUNK_MESSAGES]
        count = len(sizes) if sum(sizes) <= _CHUNK_BYTES else max(1, count_covering(sizes, _CHUNK_BYTES))
        sent = sum(sizes[:count]) + 256 * count
        for deliveries in self.read(effect, count):
            isolated(self._receiver.deliver, deliveries)
            sent += _PROPERTIES_WEIGHT * sum(len(message.properties) for message in deliveries.messages)
        return sent

    def read(self, effect: Deliver, count: int) -> list[Deliveries]:
        """The first `count`, or fewer. The others go back to the front.

        Leaves out what the session has lost while it waited here, whose bodies may be gone.
        """
        if self._muted:
            return []
        found = []
        try:
            for start, stop in self._line.host.sessions.still_held(effect.cut(0, count)):
                part = effect.cut(start, stop)
                messages = self._line.group.messages(part.span.record, part.span.slots)
                if (taken := count_affordable(messages)) < len(messages):
                    part, messages, count = part.cut(0, taken), messages[:taken], start + taken
                found.append(deliveries_of(part, messages))
                self._sending(part)
                if count <= stop:
                    break
        except BrokerError:  # The replica has stopped, which closes the connection.
            return []
        if count < len(effect.span.ids):
            self._items.appendleft(effect.cut(count))
        return found
