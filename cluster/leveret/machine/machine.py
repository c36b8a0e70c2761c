"""What every replicated machine has: time, and the leases through which nodes send commands."""

from collections.abc import Collection
from typing import Any, ClassVar, NamedTuple, Protocol

from msgspec import Raw, Struct, msgpack

from leveret.machine.clock import NEVER, TICK_TOLERANCE_MS, Clock
from leveret.machine.entries import (
    TIME_BYTES,
    Audit,
    Batch,
    Digest,
    EndLease,
    OpenLease,
    SetWallClock,
    Tick,
    Upgrade,
)
from leveret.machine.rows import Kind, Numbered, Rows, codec
from leveret.model.errors import BrokerError
from leveret.model.message import Message


class Messages(Protocol):
    def __call__(self, record: int, slots: list[int]) -> list[Message]:
        """Stored messages that the machine still refers to. They are the same on every replica."""


class TooNewError(Exception):
    """Only a later release can run this replica."""


class Effect(Struct):
    """Something for the node that holds `lease` to tell one of its sessions."""

    lease: int
    session: int


class LeaseRow(Struct, array_like=True):
    member: str
    token: int
    version: int
    applied: int = 0  # The number of its last batch.


class _Header(Struct, array_like=True):
    now: int = 0
    last_lease: int = 0
    version: int = 1


class Applied(NamedTuple):
    entry: Any
    results: list[Any] | None  # One for each command of a batch; None for a batch that was not next.
    effects: list[Effect]
    effects_before: list[int]  # For each result, how many of the effects came before it.


def entry_decoder(commands: Any) -> msgpack.Decoder[Any]:
    return msgpack.Decoder(
        Batch[list[commands], Raw] | OpenLease | EndLease | Tick | Audit | Digest | Upgrade | SetWallClock
    )


class Machine:
    """Subclasses set `commands`, load their state from `rows` and implement `execute`."""

    commands: ClassVar[Any]  # A union of tagged Structs.
    # A change to what a command does, or a new command, raises this and takes effect only where `version`
    # has reached it. So nodes of two releases stay equal during a rolling upgrade.
    newest_version: ClassVar[int] = 2
    # Every release that speaks this peer protocol runs this version, so a leader upgrades to it at once.
    base_version: ClassVar[int] = 2

    def __init__(self, rows: Rows, messages: Messages) -> None:
        self.rows = rows
        self.messages = messages
        self.effects: list[Effect] = []
        self._effects_before: list[int] = []
        self._decode = entry_decoder(self.commands).decode
        self._headers = Numbered[_Header](rows, Kind.HEADER, codec(_Header))
        self._header = self._headers.get(0) or _Header()
        self._lease_rows = Numbered[LeaseRow](rows, Kind.LEASE, codec(LeaseRow))
        self.leases = dict(self._lease_rows.items())
        self.clock = Clock(rows, self._header.now)
        self._check_version()

    @property
    def now(self) -> int:
        """The log time of the last entry."""
        return self.clock.log_time

    @property
    def version(self) -> int:
        return self._header.version

    def _check_version(self) -> None:
        if self.version > self.newest_version:
            raise TooNewError(
                f"the data has machine version {self.version}, and this release runs up to "
                f"{self.newest_version}: upgrade this node"
            )

    def apply(self, index: int, payload: bytes | memoryview) -> Applied:
        entry = self._decode(memoryview(payload)[TIME_BYTES:])
        clock = self.clock
        entry_time = max(clock.log_time, int.from_bytes(payload[:TIME_BYTES]))
        if entry_time - clock.log_time > TICK_TOLERANCE_MS and (
            self.version >= 2 or isinstance(entry, Upgrade)
        ):
            clock.record_outage(entry_time, self.due())
        self._header.now = clock.log_time = entry_time
        self._headers.put(0, self._header)
        results = None
        self._effects_before = []
        if isinstance(entry, Batch):
            lease = self.leases.get(entry.lease)
            if lease and entry.number == lease.applied + 1:
                lease.applied += 1
                self._lease_rows.put(entry.lease, lease)
                results = self.execute_batch(index, entry)
        elif isinstance(entry, Tick):
            self.advance()
        elif isinstance(entry, OpenLease):
            self._open_lease(entry)
        elif isinstance(entry, EndLease):
            self._end_lease(entry.lease)
        elif isinstance(entry, Upgrade):
            self._apply_upgrade(entry)
        elif isinstance(entry, SetWallClock):
            clock.set_wall_offsets(entry)
            self.handle_wall_clock_change()
        effects = self.effects.copy()
        self.effects.clear()
        return Applied(entry, results, effects, self._effects_before)

    def _apply_upgrade(self, entry: Upgrade) -> None:
        is_supported = not entry.members or next_version(self, entry.members) == entry.version
        if is_supported and entry.version > self.version:
            self._header.version = entry.version
            self._check_version()
            self.handle_upgrade()

    def _open_lease(self, request: OpenLease) -> None:
        for number, lease in list(self.leases.items()):
            if lease.member == request.member:
                if lease.token == request.token:
                    return
                self._end_lease(number)
        self._header.last_lease += 1
        lease = self.leases[self._header.last_lease] = LeaseRow(
            request.member, request.token, request.version
        )
        self._lease_rows.add(self._header.last_lease, lease)

    def _end_lease(self, number: int) -> None:
        if self.leases.pop(number, None):
            self._lease_rows.remove(number)
            self.lease_ended(number)

    def execute_batch(self, index: int, batch: Batch[list[Any], Raw]) -> list[Any]:
        return [self.attempt(batch.lease, command) for command in batch.commands]

    def attempt(self, lease: int, command: Any) -> Any:
        self._effects_before.append(len(self.effects))
        try:
            return self.execute(lease, command)
        except BrokerError as error:
            return error.with_traceback(None)

    def execute(self, lease: int, command: Any) -> Any:
        """Return the result, or raise `BrokerError` having changed nothing. Anything else stops the group."""
        raise NotImplementedError

    def handle_upgrade(self) -> None:
        """Recompute whatever is derived from `version`, which has just risen."""

    def handle_wall_clock_change(self) -> None:
        """Reschedule whatever waits for a time of day."""

    def lease_ended(self, lease: int) -> None:
        """Drop whatever belonged to the lease."""

    def due(self) -> int:
        """The log time at which the leader should send a tick."""
        return self.clock.get_next_tick_time(self.get_first_timer())

    def get_first_timer(self) -> int:
        """The log time at which `advance` next has work."""
        return NEVER

    def advance(self) -> None:
        """Do a bounded part of what is due."""

    def live_slots(self, record: int) -> int:
        """A bit for each message of the record that is still referred to."""
        return 0

    def live_records(self, records: range) -> dict[int, int]:
        """The `live_slots` of those that have any."""
        return {}

    def take_thinned(self) -> set[int]:
        """The records that have lost references since the last call."""
        return set()


def next_version(machine: Machine, members: Collection[str]) -> int | None:
    """The newer version that all these members can run, if there is one."""
    runs = {lease.member: lease.version for lease in machine.leases.values()}
    version = min((runs.get(member, 0) for member in members), default=0)
    return version if version > machine.version else None


def load_clock(rows: Rows) -> Clock:
    """The clock as of a checkpoint, without loading the rest of the machine."""
    return Clock(rows, (Numbered[_Header](rows, Kind.HEADER, codec(_Header)).get(0) or _Header()).now)
