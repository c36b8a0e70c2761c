"""How many times each stored message is referred to, which decides when its bytes can go.

A record's counts are bit planes: bit s of plane p is bit p of the count for slot s. So a whole span
is counted with a few operations on big integers, however many messages it has.
"""

from functools import reduce
from itertools import takewhile
from operator import or_

from msgspec import msgpack

from leveret.machine.rows import Codec, Kind, Numbered, Rows, numbered_key
from leveret.machine.span import Span

_PAGE_ROWS = 256
_PLANES = Codec[list[int]](
    lambda planes: msgpack.encode([plane.to_bytes((plane.bit_length() + 7) // 8) for plane in planes]),
    lambda data: [int.from_bytes(plane) for plane in msgpack.decode(data)],
)


def _mask(slots: list[int]) -> int:
    if slots[-1] - slots[0] + 1 == len(slots):
        return ((1 << len(slots)) - 1) << slots[0]
    return sum(map((1).__lshift__, slots))


def referred_record(stored_key: bytes) -> int | None:
    """The record that this row of a checkpoint keeps alive, if any."""
    return numbered_key(stored_key, Kind.REFERENCES)


class References:
    def __init__(self, rows: Rows) -> None:
        self._planes = Numbered(rows, Kind.REFERENCES, _PLANES)
        self.thinned: set[int] = set()
        self.new_record = 0  # Nothing refers to it yet, which saves asking the disk.

    def retain(self, span: Span) -> None:
        if span.record == self.new_record:
            planes, self.new_record = None, 0
        else:
            planes = self._planes.get(span.record)
        carry = _mask(span.slots)
        if planes is None:
            self._planes.add(span.record, [carry])
            return
        for level, plane in enumerate(planes):
            planes[level], carry = plane ^ carry, plane & carry
            if not carry:
                break
        else:
            planes.append(carry)
        self._planes.put(span.record, planes)

    def release(self, span: Span) -> None:
        planes = self._planes.get(span.record) or []
        borrow = _mask(span.slots)
        for level, plane in enumerate(planes):
            planes[level], borrow = plane ^ borrow, borrow & ~plane
            if not borrow:
                break
        else:
            raise AssertionError(f"a message of record {span.record} is released more often than retained")
        if any(planes):
            self._planes.put(span.record, planes)
        else:
            self._planes.remove(span.record)
        self.thinned.add(span.record)

    def live_slots(self, record: int) -> int:
        return reduce(or_, self._planes.get(record) or (), 0)

    def live_records(self, records: range) -> dict[int, int]:
        rows = self._planes.items(records.start, min(len(records), _PAGE_ROWS)) if records else ()
        return {
            record: reduce(or_, planes) for record, planes in takewhile(lambda row: row[0] in records, rows)
        }
