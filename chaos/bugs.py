"""Bugs to plant in a node's process, from outside the product, to show that the suite catches them."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import structs

from leveret.consensus.following import Following
from leveret.consensus.leadership import Leadership
from leveret.machine.sessions.delivering import Delivering
from leveret.machine.sessions.settling import Settling
from leveret.model.commands import Outcome
from leveret.storage import lmdb_store
from leveret.storage.journal import Journal
from leveret.storage.stamp import Stamp
from leveret.storage.store import DamagedError


def wrap(owner: type, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces a method. The replacement takes the original before its own arguments."""

    def replace(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, lambda *arguments: replacement(original, *arguments))

    return replace


def _confirm_before_fsync() -> None:
    def as_if_durable(original: Any, role: Any) -> Any:
        log = role._context.log
        durable, log.durable = log.durable, log.last
        try:
            return original(role)
        finally:
            log.durable = durable

    wrap(Following, "_safe_index")(as_if_durable)
    wrap(Leadership, "_advance_commit")(as_if_durable)
    # A node that remembers a lost commit stops its replica, and its stuck messages would look lost too.
    wrap(Stamp, "record_commit")(lambda *_: None)


def _confirm_before_majority() -> None:
    @wrap(Leadership, "_advance_commit")
    def _(advance: Any, leadership: Any) -> Any:
        leadership._recount, leadership._majority_index = False, leadership._log.last
        return advance(leadership)

    # Left alone, a deposed leader stops when it sees its commits overruled, which gives the bug away.
    @wrap(Following, "append")
    def _(append: Any, following: Any, message: Any) -> None:
        try:
            append(following, message)
        except RuntimeError as error:
            raise DamagedError(str(error)) from error


def _dropped_requeue() -> None:
    @wrap(Settling, "settle")
    def _(settle: Any, sessions: Any, command: Any) -> Any:
        if command.outcome == Outcome.REQUEUE and command.tags and command.tags[0][0] % 2:
            command = structs.replace(command, outcome=Outcome.ACK)
        return settle(sessions, command)


def _swapped_pair() -> None:
    @wrap(Delivering, "deliver")
    def _(deliver: Any, sessions: Any, queue: Any, session: Any, consumer: Any, span: Any) -> None:
        parts = span.singles()
        if span.record % 5 == 0:
            parts[:2] = reversed(parts[:2])
        for part in parts:
            deliver(sessions, queue, session, consumer, part)


def _skipped_checksum() -> None:
    @wrap(lmdb_store._Reader, "_verified")
    def _(_verified: Any, _reader: Any, _table: str, _key: bytes, stored: memoryview) -> bytes:
        return bytes(stored[: -lmdb_store._CHECKSUM_BYTES])

    wrap(Journal, "_checksum")(lambda *_: 1)


def _leak() -> None:
    kept: list[object] = []

    @wrap(Settling, "settle")
    def _(settle: Any, sessions: Any, command: Any) -> Any:
        kept.append((os.urandom(64 << 10), len(kept) % 8 or os.open(os.devnull, os.O_RDONLY)))
        return settle(sessions, command)


class Bug(NamedTuple):
    plant: Callable[[], None]
    fault: str  # One that brings it out.
    check: str  # One that then fails.
    soak: bool = False
    long_tail: bool = False  # A snapshot would replace the damage before it shows.


BUGS = {
    "confirm-before-fsync": Bug(_confirm_before_fsync, "power-cut-all", "nothing-lost"),
    "confirm-before-majority": Bug(_confirm_before_majority, "isolate-leader", "nothing-lost"),
    "dropped-requeue": Bug(_dropped_requeue, "kill-clients", "nothing-lost"),
    "swapped-pair": Bug(_swapped_pair, "kill-clients", "publisher-order"),
    "skipped-checksum": Bug(_skipped_checksum, "flip-bodies", "nothing-invented", long_tail=True),
    "leak": Bug(_leak, "delay", "stays-flat", soak=True),
}
