"""Each publisher's last request number, recent digests and outcomes, which make a retry harmless."""

from msgspec import Struct

from leveret.machine.rows import Codec, Kind, Table, codec
from leveret.machine.step import Step
from leveret.machine.timers import Timers
from leveret.model import limits
from leveret.model.commands import DIGEST_BYTES, Sequence
from leveret.model.errors import BrokerError, Code

Failures = dict[int, Code]  # By place in the request.
WHOLE_REQUEST = -1

_DIGESTS_OWNER = 1  # Separates these rows from the other rows of their kind.


class _PublisherRow(Struct, array_like=True):
    last: int
    used_at: int
    failed: list[int] = []  # The recent requests that have a row of failures.


def _outcome_key(publisher: bytes, number: int) -> bytes:
    return publisher + number.to_bytes(8)


class Publishers:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._rows = Table[_PublisherRow](step.rows, Kind.PUBLISHER, codec(_PublisherRow))
        # The digests of a publisher's recent requests, concatenated. The last is that of request `last`.
        self._digests = Table[bytes](step.rows, Kind.PUBLISHER, Codec[bytes](bytes, bytes), _DIGESTS_OWNER)
        self._outcomes = Table[Failures](step.rows, Kind.PUBLISHER_OUTCOME, codec(Failures))
        self._timers = Timers[bytes](step.rows, Kind.PUBLISHER_TIMER, codec(bytes))

    def is_next(self, sequence: Sequence) -> bool:
        row = self._rows.get(sequence.publisher.encode())
        return sequence.number == (row.last if row else 0) + 1

    def begin(self, sequence: Sequence) -> bool:
        """True for the next request, which uses up its number; false for a repeat."""
        key, number, now = sequence.publisher.encode(), sequence.number, self._step.service_time
        row = self._rows.get(key)
        last = row.last if row else 0
        if number > last + 1:
            known = (
                f"its last was {last}" if row else "the publisher is unknown, or was idle for over an hour"
            )
            raise BrokerError(Code.OUT_OF_SEQUENCE, f"request {number} is out of sequence: {known}")
        if number <= last - limits.PUBLISHER_OUTCOMES:
            text = f"request {number} was handled, but its outcome is forgotten: the last was {last}"
            raise BrokerError(Code.OUT_OF_SEQUENCE, text)
        if row is None:
            row = _PublisherRow(0, now)
            self._timers.set(now + limits.PUBLISHER_MEMORY_MS, self._step.new_number(), key)
        row.last, row.used_at = max(last, number + max(len(sequence.counts) - 1, 0)), now
        while row.failed and row.failed[0] <= row.last - limits.PUBLISHER_OUTCOMES:
            self._outcomes.remove(_outcome_key(key, row.failed.pop(0)))
        self._rows.put(key, row)
        if number > last and sequence.digests:
            digests = (self._digests.get(key) or b"") + sequence.digests
            self._digests.put(key, digests[-DIGEST_BYTES * limits.PUBLISHER_OUTCOMES :])
        return number > last

    def has_other_content(self, sequence: Sequence) -> bool:
        """For a repeated number: whether its first request had another digest. Version 1 recorded none."""
        key = sequence.publisher.encode()
        row, digests = self._rows.get(key), self._digests.get(key)
        if row is None or digests is None:
            return False
        start = len(digests) - DIGEST_BYTES * (row.last - sequence.number + 1)
        return start >= 0 and digests[start : start + DIGEST_BYTES] != sequence.digests

    def record(self, sequence: Sequence, failures: Failures) -> None:
        key = sequence.publisher.encode()
        if failures and (row := self._rows.get(key)):
            row.failed.append(sequence.number)
            self._rows.put(key, row)
            self._outcomes.put(_outcome_key(key, sequence.number), dict(failures))

    def recall(self, sequence: Sequence) -> Failures:
        return dict(self._outcomes.get(_outcome_key(sequence.publisher.encode(), sequence.number)) or {})

    def due(self) -> int:
        return self._timers.due()

    def advance(self) -> None:
        step = self._step
        while (
            step.budget > 0 and (key := self._timers.pop(step.service_time)) and (row := self._rows.get(key))
        ):
            step.budget -= 1
            if row.used_at + limits.PUBLISHER_MEMORY_MS > step.service_time:
                self._timers.set(row.used_at + limits.PUBLISHER_MEMORY_MS, step.new_number(), key)
                continue
            self._rows.remove(key)
            self._digests.remove(key)
            for number in row.failed:
                self._outcomes.remove(_outcome_key(key, number))
