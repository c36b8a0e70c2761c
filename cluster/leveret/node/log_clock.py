"""A replica's estimate of its group's log time, which counts elapsed time and ignores the wall clock's jumps.

Log time is the host's uptime plus an offset. The offset is learned from the leader's stamps and stored with
the boot id, so it survives a restart of the process. Only a replica that becomes leader after a reboot,
without having followed another leader, has to ask the wall clock how much time has passed.
"""

from collections.abc import Callable

from msgspec import Struct, msgpack

from leveret.storage.store import Change, Reader

_ANCHOR_KEY = b"group/clock"
_MAX_DRIFT_RATE = 500e-6  # Between two hosts' clocks. It is the largest frequency error that NTP corrects.


class _Anchor(Struct, array_like=True):
    boot_id: str
    offset_ms: int


class LogClock:
    def __init__(self, store: Reader, boot_id: str, get_uptime: Callable[[], float]) -> None:
        self._boot_id = boot_id
        self._get_uptime = get_uptime
        stored = store.get("meta", _ANCHOR_KEY)
        anchor = msgpack.decode(stored, type=_Anchor) if stored else None
        # Until it is calibrated, `get_time_ms` is only a lower bound.
        self.is_calibrated = anchor is not None and anchor.boot_id == boot_id
        self._is_anchor_saved = self.is_calibrated
        self._offset_ms: float = anchor.offset_ms if anchor and self.is_calibrated else -self._get_uptime_ms()

    def _get_uptime_ms(self) -> int:
        return int(self._get_uptime() * 1000)

    def get_time_ms(self) -> int:
        return self._get_uptime_ms() + int(self._offset_ms)

    def advance_to(self, log_time: int) -> None:
        self._offset_ms = max(self._offset_ms, log_time - self._get_uptime_ms())

    def follow_leader(self, stamp: int, previous_stamp: int) -> None:
        """Take a recent stamp as a lower bound, and give up any lead that a fast clock could have gained."""
        self._offset_ms -= (stamp - previous_stamp) * _MAX_DRIFT_RATE
        self.advance_to(stamp)

    @property
    def has_unsaved_anchor(self) -> bool:
        return self.is_calibrated and not self._is_anchor_saved

    def take_anchor(self) -> list[Change]:
        """What a checkpoint stores for the next start."""
        self._is_anchor_saved = self.is_calibrated
        anchor = msgpack.encode(_Anchor(self._boot_id, int(self._offset_ms)))
        return [Change("meta", {_ANCHOR_KEY: anchor})] if self.is_calibrated else []
