"""Timers that may be shorter than the event loop's step of a millisecond."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

_LOOP_STEP = 0.001
_NAP = 0.00001  # The kernel adds about 50 µs.


class Timer(Protocol):
    def cancel(self) -> None: ...


def after(seconds: float, callback: Callable[[], None]) -> Timer:
    if seconds < _LOOP_STEP:
        return _Napping(seconds, callback)
    return asyncio.get_running_loop().call_later(seconds, callback)


class _Napping:
    """Takes one short nap in each turn of the loop, which goes on serving its sockets."""

    def __init__(self, seconds: float, callback: Callable[[], None]) -> None:
        self._due = time.monotonic() + seconds
        self._callback = callback
        self._soon = asyncio.get_running_loop().call_soon
        self._next = self._soon(self._check)

    def cancel(self) -> None:
        self._next.cancel()

    def _check(self) -> None:
        if time.monotonic() >= self._due:
            self._callback()
        else:
            time.sleep(_NAP)
            self._next = self._soon(self._check)
