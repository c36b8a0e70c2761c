"""What a virtual host can be told to do. These are stored in the log, so tags and field order are format.

`connection` is unique among the connections of one lease, and decides who may use an exclusive queue.
Arguments are encoded tables.
"""

from enum import IntEnum
from typing import Literal

from msgspec import Struct

from leveret.model.arguments import ConsumerSettings, Position
from leveret.model.message import Traits

DIGEST_BYTES = 8

TagRange = tuple[int, int]  # First and last, both included.
State = Literal["ready", "waiting", "delayed", "parked"]


class Outcome(IntEnum):
    ACK = 0
    REQUEUE = 1  # Counts towards the delivery limit.
    REJECT = 2  # Dead-letter or discard.
    RELEASE = 3  # Requeue at once, through no fault of the message.
    RETURN = 4  # Requeue a whole prefetch window. Only a consumer's oldest unacked delivery counts.


class _Command(Struct, array_like=True, tag_field="command"):
    pass


class Sequence(Struct, array_like=True, frozen=True):
    """A publisher's id, and its request's number: 1, 2, 3 and so on."""

    publisher: str
    number: int
    counts: tuple[int, ...] = ()  # Where this and the following requests go as one: the messages of each.
    digests: bytes = b""  # Of each request's content, `DIGEST_BYTES` each. Empty in a version 1 log.


class Settle(_Command, tag=1):
    session: int
    outcome: Outcome
    tags: list[TagRange]
    user: str | None = None  # Set where the session's id came from a client, and so proves nothing.


class Publish(_Command, tag=2):
    """Messages `first` to `first + count` of this batch. A column holds one value for all, or one each."""

    count: int
    exchanges: list[str]
    keys: list[str]
    traits: list[Traits]
    sequence: Sequence | None = None
    first: int = 0
    # Places in the request of the messages that the node kept out. A retry may be judged otherwise.
    refused: list[int] = []
    awaits_bindings: bool = False  # See `leveret.machine.pending_routes`.


class Transact(_Command, tag=3):
    publish: Publish
    settlements: list[Settle]
    allow_unroutable: bool
    must_route: list[int] = []  # Indexes of the messages to which `allow_unroutable` does not apply.


class DeclareQueue(_Command, tag=4):
    connection: int
    name: str
    passive: bool = False
    durable: bool = True
    exclusive: bool = False
    auto_delete: bool = False
    arguments: bytes = b""


class DeleteQueue(_Command, tag=5):
    connection: int
    name: str
    if_unused: bool = False
    if_empty: bool = False


class Purge(_Command, tag=6):
    connection: int
    name: str
    keeps_scheduled: bool = False  # RabbitMQ keeps a delayed message outside its queue until it is due.


class DeclareExchange(_Command, tag=7):
    name: str
    type: str = "direct"
    passive: bool = False
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    arguments: bytes = b""


class DeleteExchange(_Command, tag=8):
    name: str
    if_unused: bool = False


class Binding(Struct, array_like=True, frozen=True):
    source: str
    destination: str
    to_exchange: bool = False
    key: str = ""
    arguments: bytes = b""  # Sorted by name, so that equal tables are equal bytes.


class Bind(_Command, tag=9):
    connection: int
    binding: Binding


class Unbind(_Command, tag=10):
    connection: int
    binding: Binding


class Holder(Struct, array_like=True, frozen=True):
    """A session, and who it is."""

    session: int
    connection: int
    user: str
    client: str  # For people: the connection's name.


class Consume(_Command, tag=11):
    holder: Holder
    queue: str
    tag: str
    prefetch: int = 0
    auto_ack: bool = False
    exclusive: bool = False
    settings: ConsumerSettings = ConsumerSettings()
    limit: int | None = None  # After this many deliveries it gets no more.


class Cancel(_Command, tag=12):
    session: int
    tag: str
    requeued: list[TagRange] = []  # Requeued in the same step, after the consumer has ended.


class SharePrefetch(_Command, tag=13):
    holder: Holder
    prefetch: int


class Pull(_Command, tag=14):
    holder: Holder
    queue: str
    count: int = 1
    size: int = 1 << 62  # Stop before the message that would pass this many bytes, but take one at least.
    timeout: int | None = None  # If set, the session belongs to no node and ends with its last delivery.


class CloseSession(_Command, tag=15):
    session: int
    outcome: Outcome = Outcome.REQUEUE
    last_sent: int = 1 << 62  # Later deliveries never left the node, so they count against no message.


class Disconnect(_Command, tag=16):
    connection: int


class Extend(_Command, tag=17):
    session: int
    tags: list[TagRange]
    timeout: int
    user: str | None = None


class UpdateQueue(_Command, tag=18):
    name: str
    changes: bytes = b""  # A void value removes its argument.
    paused: bool | None = None
    connection: int | None = None


class Move(_Command, tag=19):
    """Redrive or delete the messages with these ids, or else the first of those in `state` up to `before`."""

    queue: str
    action: Literal["redrive", "delete"]
    ids: list[int] = []
    state: State | None = None
    before: int = 0
    target: str | None = None
    connection: int | None = None


class Release(_Command, tag=20):
    queue: str
    ids: list[int]
    connection: int | None = None


class Rewind(_Command, tag=21):
    queue: str
    position: Position
    before: int
    connection: int | None = None


class Barrier(_Command, tag=22):
    pass


class Policy(Struct, frozen=True):
    name: str
    pattern: str
    definition: bytes  # An encoded table, with RabbitMQ's policy keys.
    apply_to: str = "all"
    priority: int = 0
    operator: bool = False


class SetPolicy(_Command, tag=23):
    policy: Policy


class DeletePolicy(_Command, tag=24):
    name: str
    operator: bool = False


class LimitQueues(_Command, tag=25):
    limit: int | None


QueueType = Literal["classic", "quorum", "stream"]


class SetDefaultType(_Command, tag=26):
    """The type of queues that are declared without one, unless they are temporary."""

    type: QueueType


Command = (
    Settle
    | Publish
    | Transact
    | DeclareQueue
    | DeleteQueue
    | Purge
    | DeclareExchange
    | DeleteExchange
    | Bind
    | Unbind
    | Consume
    | Cancel
    | SharePrefetch
    | Pull
    | CloseSession
    | Disconnect
    | Extend
    | UpdateQueue
    | Move
    | Release
    | Rewind
    | Barrier
    | SetPolicy
    | DeletePolicy
    | LimitQueues
    | SetDefaultType
)
