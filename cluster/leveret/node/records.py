"""Reads messages out of the log records that brought them."""

from collections import OrderedDict
from typing import Protocol

from msgspec import Raw, msgpack

from leveret.machine.entries import TIME_BYTES, Batch
from leveret.model.limits import MiB
from leveret.model.message import Message
from leveret.storage.store import DamagedError

_CACHE_BYTES = 8 * MiB
_GONE = Raw(msgpack.encode(None))
SMALLEST_SAVING = 2048  # LMDB gives a large value whole pages.

_decode_batch = msgpack.Decoder(Batch[Raw, list[Raw]]).decode
_decode_message = msgpack.Decoder(Message).decode


class PayloadSource(Protocol):
    def payload(self, index: int) -> bytes | memoryview | None: ...


class Records:
    def __init__(self, replica: PayloadSource) -> None:
        self._replica = replica
        self._cache: OrderedDict[int, tuple[list[Raw], int]] = OrderedDict()
        self._cached_bytes = 0

    def messages(self, record: int, slots: list[int]) -> list[Message]:
        if record not in self._cache:
            self._load(record)
        encoded = self._cache[record][0]
        return [_decode_message(encoded[slot]) for slot in slots]

    def _load(self, record: int) -> None:
        payload = self._replica.payload(record)
        if not payload:
            raise DamagedError(f"record {record} is missing, and a queue refers to it")
        while self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= self._cache.popitem(last=False)[1][1]
        encoded = _decode_batch(memoryview(payload)[TIME_BYTES:]).messages
        size = len(payload) + 64 * len(encoded) + 512
        self._cache[record] = encoded, size
        self._cached_bytes += size


def thinned(payload: bytes | memoryview, live_slots: int) -> bytes | None:
    """The record with only its live messages, in their slots; None unless that halves it."""
    encoded = _decode_batch(memoryview(payload)[TIME_BYTES:]).messages
    kept = [
        one if bit == "1" else _GONE for one, bit in zip(encoded, reversed(f"{live_slots:b}"), strict=False)
    ]
    if sum(map(len, kept)) > min(len(payload) // 2, len(payload) - SMALLEST_SAVING):
        return None
    return bytes(TIME_BYTES) + msgpack.encode(Batch(0, 0, None, [], kept))
