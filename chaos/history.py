"""What happened in a run: events that each process appends to its own file, and an index over them.

A request is recorded before it is sent and an answer after it came, so a killed client leaves a request
of unknown outcome and never a false claim. Times are on the machine's monotonic clock.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct, field, json


class Copy(NamedTuple):
    """One message in one queue."""

    queue: str
    message: str

    def __str__(self) -> str:
        return f"{self.message} in {self.queue}"


class Message(Struct, array_like=True, gc=False):
    id: str
    digest: int
    queues: tuple[str, ...]  # Where it must arrive. Empty for the repeat of a deduplication id.


class Receipt(Struct, array_like=True):
    message: str
    digest: int
    redelivered: bool


class Timed(Struct, tag=True, kw_only=True):
    at: float = field(default_factory=time.monotonic)


class Opened(Timed):
    """A client is about to connect. It has one session at a time, and a failure ends the session."""

    session: str
    client: str
    protocol: str
    node: int


class Failed(Timed):
    session: str
    error: str


class Requested(Timed):
    request: str
    session: str
    publishes: list[Message] = field(default_factory=list)
    acks: list[Copy] = field(default_factory=list)
    requeues: list[Copy] = field(default_factory=list)
    transaction: bool = False


class Confirmed(Timed):
    """The broker vouched for these publishes of a request, and for its acks if it has any."""

    request: str
    messages: list[str]


class RolledBack(Timed):
    """The client chose not to commit the request, so none of it may take effect."""

    request: str


class Delivered(Timed):
    session: str
    queue: str
    receipts: list[Receipt]


class Struck(Timed):
    """A fault, from its beginning (`at`) until it was undone and until every node served again."""

    fault: str
    detail: str
    landed: bool
    ended: float
    recovered: float | None
    alongside: str | None = None


class IdleQueueObserved(Timed):
    """What a queue with `x-expires` and no consumer held after an outage."""

    queue: str
    service_seconds: float  # Upper bound on the time since its last use in which a majority was running.
    confirmed_count: int
    ready_count: int  # 0 if the queue was deleted.


class Overdue(Timed):
    """Something that the cluster owes did not happen within its limit."""

    what: str


class Crashed(Timed):
    """A node ended, logged an exception or gave up its data, for no cause that a fault explains."""

    node: int
    how: str


class Compared(Timed):
    """Each replica's digest of one group's state at one index of its log."""

    group: str
    index: int
    digests: dict[int, str]


class BackedUp(Timed):
    """One run of `leveret backup create`, from `at` until it ended."""

    backup: str
    ended: float
    status: int
    error: str
    verifies: bool  # What `leveret backup verify` then said of its directory.


class Restored(Timed):
    """What each queue held, in order, in a new cluster that was made from a backup."""

    backup: str
    queues: dict[str, list[Receipt]]
    error: str = ""


class Churned(Timed):
    """One short life of a connection, with queues, an exchange, bindings and a consumer of its own."""

    protocol: str
    outcome: Literal["completed", "dropped", "failed", "wrong"]
    detail: str = ""


class Sampled(Timed):
    """What a node uses. Memory and disk are in bytes."""

    node: int
    process: int
    leads: bool
    usage: dict[str, int]


ClientEvent = Opened | Failed | Requested | Confirmed | RolledBack | Delivered | Churned
Event = (
    ClientEvent | Struck | IdleQueueObserved | Overdue | Crashed | Compared | BackedUp | Restored | Sampled
)
_decoder = json.Decoder(Event)


class Recorder:
    def __init__(self, directory: Path, name: str) -> None:
        self._file = (directory / f"{name}.jsonl").open("ab", buffering=0)

    def __call__(self, event: Event) -> None:
        self._file.write(json.encode(event) + b"\n")

    def close(self) -> None:
        self._file.close()


class Reader:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._read: defaultdict[Path, int] = defaultdict(int)

    def news(self) -> Iterator[Event]:
        """The whole lines that the directory's files have gained."""
        for path in sorted(self._directory.glob("*.jsonl")):
            with path.open("rb") as file:
                file.seek(self._read[path])
                while (line := file.readline()).endswith(b"\n"):
                    self._read[path] += len(line)
                    yield _decoder.decode(line)


class Delivery(NamedTuple):
    at: float
    session: Opened
    copy: Copy
    digest: int
    redelivered: bool


class History:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.sessions: dict[str, Opened] = {}
        self.requests: dict[str, Requested] = {}
        self.messages: dict[str, Message] = {}  # Those of one client are in the order that it sent them.
        self.request_of: dict[str, Requested] = {}
        self.confirms: dict[str, Confirmed] = {}  # By request.
        self.confirmed: set[str] = set()
        self.rolled_back: set[str] = set()
        self.deliveries: list[Delivery] = []  # Those to one client are in the order that it got them.
        self.deliveries_of: defaultdict[Copy, list[Delivery]] = defaultdict(list)
        self.failures: list[Failed] = []
        self.faults: list[Struck] = []
        self.idle_queues: list[IdleQueueObserved] = []
        self.overdue: list[Overdue] = []
        self.crashes: list[Crashed] = []
        self.comparisons: list[Compared] = []
        self.backups: dict[str, BackedUp] = {}
        self.restores: list[Restored] = []
        self.churn: list[Churned] = []
        self.samples: list[Sampled] = []
        for event in events:
            self.add(event)

    def add(self, event: Event) -> None:
        match event:
            case Opened():
                self.sessions[event.session] = event
            case Requested():
                self.requests[event.request] = event
                for message in event.publishes:
                    self.messages[message.id] = message
                    self.request_of[message.id] = event
            case Confirmed():
                self.confirms[event.request] = event
                self.confirmed.update(event.messages)
            case RolledBack():
                self.rolled_back.add(event.request)
            case Delivered():
                for receipt in event.receipts:
                    copy, session = Copy(event.queue, receipt.message), self.sessions[event.session]
                    delivery = Delivery(event.at, session, copy, receipt.digest, receipt.redelivered)
                    self.deliveries.append(delivery)
                    self.deliveries_of[copy].append(delivery)
            case Failed():
                self.failures.append(event)
            case Struck():
                self.faults.append(event)
            case IdleQueueObserved():
                self.idle_queues.append(event)
            case Overdue():
                self.overdue.append(event)
            case Crashed():
                self.crashes.append(event)
            case Compared():
                self.comparisons.append(event)
            case BackedUp():
                self.backups[event.backup] = event
            case Restored():
                self.restores.append(event)
            case Churned():
                self.churn.append(event)
            case Sampled():
                self.samples.append(event)

    def arrivals(self, messages: Iterable[Message]) -> dict[Copy, bool]:
        """For each copy that the messages should have made, whether any consumer saw it."""
        copies = (Copy(queue, message.id) for message in messages for queue in message.queues)
        return {copy: copy in self.deliveries_of for copy in copies}
