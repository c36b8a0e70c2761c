"""Defers a channel's requeues until it is clear whether its consumer is shutting down.

Before it sends `basic.cancel`, pika rejects each prefetched message that the application has not received.
Those frames are identical to an application's own, so only the method that follows them shows that they
are not failures.
"""

from collections.abc import Callable

from leveret.broker.tags import Tags, ranges_of
from leveret.model.commands import TagRange
from leveret.node.group import Host
from leveret.node.timers import Timer

# After the most recent requeue. pika writes its rejects and the cancel together; aio-pika cancels first.
CONSUMING_LINGER_SECONDS = 0.005
CANCELLED_LINGER_SECONDS = 0.05
MAX_LINGER_SECONDS = 1.0  # After the first.


class RequeueBuffer:
    def __init__(self, host: Host, on_timeout: Callable[[], None]) -> None:
        self.tags: list[int] = []
        self._host = host
        self._on_timeout = on_timeout
        self._deadline = 0.0
        self._timer: Timer  # Running while `tags` is not empty.

    def add_tags(self, tags: Tags, has_consumers: bool) -> None:
        linger_seconds = CONSUMING_LINGER_SECONDS if has_consumers else CANCELLED_LINGER_SECONDS
        now = self._host.monotonic()
        if self.tags:
            self._timer.cancel()
        else:
            self._deadline = now + MAX_LINGER_SECONDS
        self.tags += tags
        self._timer = self._host.after(min(linger_seconds, self._deadline - now), self._on_timeout)

    def take_ranges(self) -> list[TagRange]:
        if self.tags:
            self._timer.cancel()
        tags, self.tags = self.tags, []
        return ranges_of(tags)
