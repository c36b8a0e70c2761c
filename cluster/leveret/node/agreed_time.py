"""The time of day that most nodes agree on, so that one bad clock cannot expire every message."""

import logging
import time
from collections.abc import Callable

log = logging.getLogger(__name__)

TOLERANCE = 2.0  # Seconds by which clocks may differ and still agree.


class AgreedTime:
    """Each clock is kept as its offset from this node's monotonic clock, which never jumps."""

    def __init__(
        self,
        nodes: int,
        wall: Callable[[], float] = time.time,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self.nodes = nodes
        self._wall = wall
        self._monotonic = monotonic
        self._peers: dict[str, float] = {}
        self._ever_agreed = False
        self._offset = 0.0
        self._own_offset = wall() - monotonic()
        self.update()

    def now(self) -> float:
        return self._monotonic() + self._offset

    def heard(self, peer: str, wall: float) -> None:
        self._peers[peer] = wall - self._monotonic()
        self.update()

    def forget(self, peer: str) -> None:
        self._peers.pop(peer, None)

    def update(self) -> None:
        own_offset = self._wall() - self._monotonic()
        _log_jump("this node's wall clock", own_offset - self._own_offset)
        self._own_offset = own_offset
        offsets = sorted([own_offset, *self._peers.values()])
        majority = self.nodes // 2 + 1
        # A reading is only ever late, by its time in transit, so the latest agreeing ones are the best.
        for low in reversed(range(len(offsets) - majority + 1)):
            if offsets[low + majority - 1] - offsets[low] <= TOLERANCE:
                if self._ever_agreed and self._peers:
                    _log_jump("the wall clock of a majority of the nodes", offsets[low] - self._offset)
                self._offset, self._ever_agreed = offsets[low], True
                return
        if not self._ever_agreed:
            # Too early is the safe side: nothing expires, or is delivered, before its time.
            self._offset = offsets[0]


def _log_jump(clock_name: str, jump_seconds: float) -> None:
    if abs(jump_seconds) > TOLERANCE:
        log.warning(
            "%s jumped by %+.0f s; TTLs, delays and timeouts are not affected", clock_name, jump_seconds
        )
