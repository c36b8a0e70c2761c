"""What the broker says about its queues, exchanges and messages. Times are milliseconds since 1970."""

from msgspec import Struct

from leveret.model.arguments import QueueSettings
from leveret.model.fields import Table
from leveret.model.message import Message


class Declared(Struct, frozen=True):
    name: str
    messages: int
    consumers: int
    created: bool = False


class Counters(Struct, array_like=True):
    """Totals since the queue was made."""

    published: int = 0
    delivered: int = 0
    redelivered: int = 0
    acked: int = 0
    dead_lettered: int = 0
    discarded: int = 0
    deduplicated: int = 0
    refused: int = 0


class ConsumerInfo(Struct, frozen=True):
    queue: str
    tag: str
    session: int
    user: str
    client: str
    prefetch: int
    held: int
    auto_ack: bool
    exclusive: bool
    priority: int
    active: bool


class QueueInfo(Struct, frozen=True):
    name: str
    type: str
    durable: bool
    exclusive: bool
    auto_delete: bool
    arguments: Table
    paused: bool
    ready: int
    waiting: int  # Behind an earlier message with the same order key.
    held: int
    delayed: int
    parked: int
    retained: int
    size: int  # Body bytes of all but the held and the retained.
    oldest_age: int | None  # Of the ready and the waiting.
    consumers: int
    counters: Counters
    policy: str | None
    operator_policy: str | None
    policy_definition: Table
    settings: QueueSettings  # What the arguments and the policies resolve to.


class ExchangeInfo(Struct, frozen=True):
    name: str
    type: str
    durable: bool
    auto_delete: bool
    internal: bool
    arguments: Table
    policy: str | None


class Browsed(Struct, frozen=True):
    id: int  # In its queue; also its offset for replay.
    state: str  # ready, waiting, held, delayed, parked or retained
    message: Message
    enqueued_at: int
    redelivered: bool
    delivery_count: int
    due_at: int | None = None  # When a delayed message becomes ready, or a held one times out.
    expires_at: int | None = None
    reason: str = ""  # Why it is parked.
    holder: str = ""


class Page(Struct, frozen=True):
    messages: list[Browsed]
    cursor: int | None  # Where to go on from. A filter may leave a page empty before the end.
