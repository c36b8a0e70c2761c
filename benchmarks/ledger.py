"""Makes the bodies of a run, and checks each one that comes back.

A body is a label and a filler, in ASCII so that every protocol carries it as it is. A label is the number of
a lane, which is one publisher's messages to one queue, and the number of the message.
"""

import asyncio
import os
from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress

LABEL = 16
_LANE = 6
_STALL = 20.0  # Seconds without a delivery after which what is missing counts as lost.


def label(lane: int, number: int) -> bytes:
    return b"%06x%010x" % (lane, number)


class Bodies:
    def __init__(self, size: int) -> None:
        kinds = 1 + min(250, (1 << 24) // size)
        self.fillers = [b64encode(os.urandom(size))[: size - LABEL] for _ in range(kinds)]
        self._made = 0

    def numbers(self, count: int) -> range:
        """None comes twice, so a copy that is left over from one run is caught in the next."""
        self._made += count
        return range(self._made - count, self._made)

    def filler(self, number: int) -> bytes:
        return self.fillers[number % len(self.fillers)]

    def expected_by(self, ledger: "Ledger", count: int) -> list[bytes]:
        due = {label(0, number): self.filler(number) for number in self.numbers(count)}
        ledger.due |= due
        return [name + filler for name, filler in due.items()]


class Ledger:
    """What a consumer has yet to get."""

    def __init__(self, ordered: bool = True) -> None:
        self.due: dict[bytes, bytes] = {}  # Fillers, by label.
        self._last: dict[bytes, bytes] | None = {} if ordered else None
        self._emptied = asyncio.Event()

    def add(self, bodies: Iterable[bytes]) -> None:
        take, last = self.due.pop, self._last
        for body in bodies:
            name = body[:LABEL]
            if (filler := take(name, None)) is None:
                raise AssertionError(f"message {name!r} came twice, or was never sent")
            if len(body) != LABEL + len(filler) or not body.endswith(filler):
                raise AssertionError(f"message {name!r} has changed")
            if last is not None:
                if name < last.get(lane := name[:_LANE], b""):
                    raise AssertionError(f"message {name!r} came out of order")
                last[lane] = name
        if not self.due:
            self._emptied.set()

    async def complete(self, stall: float = _STALL) -> None:
        while missing := len(self.due):
            self._emptied.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._emptied.wait(), stall)
            if len(self.due) == missing:
                raise AssertionError(f"{missing:,} messages did not arrive")
