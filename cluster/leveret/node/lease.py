"""This node's way into one group's log: it gathers commands into numbered batches and sees them applied.

Batches are applied once and in order, whichever leader takes them, so after a failover they are
simply sent again. If the lease itself is lost, what was in flight has an unknown outcome.
"""

import struct
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any, Protocol

from msgspec import Raw, msgpack

from leveret.machine.entries import Batch, OpenLease
from leveret.machine.machine import Applied, Effect, Machine
from leveret.model.errors import BrokerError, Code
from leveret.model.limits import MiB
from leveret.model.message import Message

OnResult = Callable[[Any], object]  # Gets the command's result, or a BrokerError.

# What precedes an entry on its way to the leader: the lease, the batch's number, the oldest number not
# yet applied, and whether a client awaits it. The first byte is 0, which starts no Raft message.
PROPOSAL = struct.Struct(">xQQQ?")

_BATCH_BYTES = MiB
_BATCH_COMMANDS = 1024
_LARGEST_COMMAND = 96 * MiB  # With its messages' addresses and the rest of its batch, it fits a link's frame.
_WORTH_SENDING = MiB // 4  # A smaller batch keeps growing while another is in flight.
_IN_FLIGHT = 8
_BACKLOG_BYTES = 8 * MiB
_MESSAGE_BYTES = 200  # What a message and a command cost in memory, beyond their contents.
_COMMAND_BYTES = 500
_RESEND_AFTER = 0.5
GIVE_UP_AFTER = 6.0

_encoder = msgpack.Encoder()


def proposal(entry: object) -> bytearray:
    data = bytearray(PROPOSAL.size)
    _encoder.encode_into(entry, data, PROPOSAL.size)
    return data


class Client(Protocol):
    def shut(self, error: BrokerError) -> None:
        """The lease is lost."""


class _Batch:
    __slots__ = ("awaited", "callbacks", "commands", "data", "messages", "number", "size", "sizes")

    def __init__(self, number: int) -> None:
        self.number = number
        self.awaited = False
        self.commands: list[Raw] = []
        self.callbacks: list[OnResult | None] = []
        self.messages: list[Message] = []
        self.sizes: list[int] = []
        self.size = 0
        self.data = bytearray()


class Lease:
    def __init__(
        self,
        member: str,
        machine: type[Machine],
        forward: Callable[[bytearray], None],
        wake: Callable[[], None],
        rng: Random,
    ) -> None:
        self.number = 0  # In the machine; 0 while it is not open.
        self.clients: dict[Client, None] = {}
        self.listeners: dict[int, Callable[[Any], None]] = {}  # For effects, by session.
        self._member = member
        self._check = msgpack.Decoder(machine.commands).decode
        self._version = machine.newest_version
        self._forward = forward
        self._wake = wake
        self._rng = rng
        self._relieved: list[Callable[[], object]] = []
        self._last_id = self._watchers = 0
        self._reset()

    def _reset(self) -> None:
        self.number = 0
        self._token = self._rng.getrandbits(63)
        self._waiting: deque[_Batch] = deque()
        self._in_flight: deque[_Batch] = deque()
        self._last_number = 0
        self._backlog = 0
        self._stalled = 0.0
        self._resend_at = 0.0

    @property
    def is_open(self) -> bool:
        return self.number != 0

    @property
    def is_idle(self) -> bool:
        return not self._backlog

    @property
    def is_attended(self) -> bool:
        """A client here waits for entries that are not its own."""
        return bool(self.listeners or self._watchers)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """While a client without a session waits for the machine's state to change."""
        self._watchers += 1
        try:
            yield
        finally:
            self._watchers -= 1

    @property
    def congested(self) -> bool:
        return self._is_over(_BACKLOG_BYTES)

    def _is_over(self, size: int) -> bool:
        """One batch never is, however large: the next should be read while it is being synced."""
        return self._backlog > size and len(self._in_flight) + len(self._waiting) > 1

    def when_relieved(self, callback: Callable[[], object]) -> None:
        self._relieved.append(callback)

    def new_id(self) -> int:
        """For a connection or a session: no other lease makes the same."""
        self._last_id += 1
        return self.number << 40 | self._last_id

    def submit(self, command: Any, on_result: OnResult | None = None) -> None:
        self._add(self._open_batch(), command, on_result, 0)

    def submit_messages(
        self,
        command: Callable[[int], Any],
        messages: Sequence[Message],
        sizes: list[int],
        size: int,
        on_result: OnResult,
    ) -> None:
        """`command` is given the place of the first message in its batch."""
        batch = self._open_batch()
        self._add(batch, command(len(batch.messages)), on_result, size + len(messages) * _MESSAGE_BYTES)
        batch.messages += messages
        batch.sizes += sizes

    def _open_batch(self) -> _Batch:
        if not self.number:
            raise BrokerError(Code.UNAVAILABLE, "this node cannot reach a majority of the cluster")
        waiting = self._waiting
        if not waiting or waiting[-1].size >= _BATCH_BYTES or len(waiting[-1].commands) >= _BATCH_COMMANDS:
            self._last_number += 1
            waiting.append(_Batch(self._last_number))
        return waiting[-1]

    def _add(self, batch: _Batch, command: Any, on_result: OnResult | None, size: int) -> None:
        try:  # What no replica could read must fail here, and alone.
            encoded = _encoder.encode(command)
            self._check(encoded)
        except (OverflowError, ValueError) as error:
            raise BrokerError(Code.INVALID, f"a value in the request is out of range: {error}") from None
        size += len(encoded) + _COMMAND_BYTES
        if size > _LARGEST_COMMAND:
            raise BrokerError(Code.INVALID, f"the request takes {size} bytes with its routing keys: split it")
        batch.commands.append(Raw(encoded))
        batch.callbacks.append(on_result)
        batch.awaited |= on_result is not None
        batch.size += size
        self._backlog += size
        if not self._in_flight or self._may_follow(self._waiting[0]):
            self._wake()

    def flush(self) -> None:
        waiting, in_flight = self._waiting, self._in_flight
        while waiting and (not in_flight or self._may_follow(waiting[0])):
            batch = waiting.popleft()
            entry = Batch(self.number, batch.number, batch.commands, batch.sizes, batch.messages)
            batch.data = proposal(entry)
            batch.messages = []
            in_flight.append(batch)
            self._send(batch)

    def _may_follow(self, batch: _Batch) -> bool:
        in_flight = self._in_flight
        if batch.size >= _WORTH_SENDING:
            return len(in_flight) < _IN_FLIGHT
        # The leader may be holding the other until an awaited one comes.
        return batch.awaited and len(in_flight) == 1 and not in_flight[0].awaited

    def _send(self, batch: _Batch) -> None:
        # The link may still hold an earlier copy, from which this one differs only in the oldest number.
        PROPOSAL.pack_into(batch.data, 0, self.number, batch.number, self._in_flight[0].number, batch.awaited)
        self._forward(batch.data)

    def resend(self) -> None:
        """The leader has changed, or may have missed something."""
        self._resend_at = self._stalled + _RESEND_AFTER * (1 + self._stalled)
        if not self.number:
            self._forward(proposal(OpenLease(self._member, self._token, self._version)))
        for batch in self._in_flight:
            self._send(batch)

    def tick(self, elapsed: float, has_leader: bool) -> None:
        if self.number and has_leader and not self._in_flight:
            self._stalled, self._resend_at = 0.0, _RESEND_AFTER
            return
        self._stalled += elapsed
        if self._stalled > GIVE_UP_AFTER:
            if self.number:
                cause = "no majority of the cluster has answered, or this node's disk is too slow"
                self.lose(f"nothing has gone through for {GIVE_UP_AFTER:.0f} s: {cause}")
            self._stalled = self._resend_at = 0.0
        elif self._stalled >= self._resend_at:
            self.resend()

    def applied(self, machine: Machine, applied: Applied) -> None:
        entry, effects = applied.entry, applied.effects
        if not self.number:
            if isinstance(entry, OpenLease) and entry.token == self._token:
                self.number = next(n for n, lease in machine.leases.items() if lease.token == self._token)
                self._stalled, self._resend_at = 0.0, _RESEND_AFTER
            return
        if self.number not in machine.leases:
            self.lose("the cluster lost touch with this node, and took back what its clients held")
            return
        if applied.results is not None and entry.lease == self.number:
            self._finish(self._in_flight.popleft(), applied.results, applied)
        else:
            self._carry_out(effects)

    def _carry_out(self, effects: list[Effect]) -> None:
        for effect in effects:
            if effect.lease == self.number and (listener := self.listeners.get(effect.session)):
                listener(effect)

    def _finish(self, batch: _Batch, results: list[Any], applied: Applied) -> None:
        self._stalled, self._resend_at = 0.0, _RESEND_AFTER
        self._backlog -= batch.size
        done = answered = 0
        try:
            for callback, result, before in zip(
                batch.callbacks, results, applied.effects_before, strict=True
            ):
                if callback:
                    if before > done:
                        self._carry_out(applied.effects[done:before])
                        done = before
                    callback(result)
                answered += 1
        except Exception:  # The group stops, and `lose` answers the rest.
            del batch.callbacks[:answered]
            self._in_flight.appendleft(batch)
            raise
        self._carry_out(applied.effects[done:])
        if self._waiting:
            self._wake()
        if self._relieved and not self._is_over(_BACKLOG_BYTES // 2):
            self._relieve()

    def _relieve(self) -> None:
        callbacks, self._relieved = self._relieved, []
        for callback in callbacks:
            callback()

    def lose(self, reason: str) -> None:
        batches = [*self._in_flight, *self._waiting]
        self._reset()
        for client in list(self.clients):
            client.shut(BrokerError(Code.UNAVAILABLE, reason))
        for batch in batches:
            for callback in filter(None, batch.callbacks):
                callback(BrokerError(Code.UNAVAILABLE, reason))
        self._relieve()
