"""Shares the event loop between many clients and all else: a busy leader is deposed."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

SHARE = 0.005  # Seconds, for all clients together, after which the loop gets a turn.
_NEXT_UP = 64

Work = Callable[[float], bool]  # Stops at the given time, and says whether it has finished.


class Turns:
    """For callbacks."""

    def __init__(self) -> None:
        self._spent = 0.0
        self._waiting: deque[Work] = deque()

    def run(self, work: Work) -> bool:
        """False if it is not finished. It then gets further turns until it is."""
        if not self._waiting:
            if self._try(work):
                return True
            asyncio.get_running_loop().call_soon(self._next_turn)
        self._waiting.append(work)
        return False

    def _try(self, work: Work) -> bool:
        began = time.monotonic()
        finished = work(began + SHARE - self._spent)
        self._spent += time.monotonic() - began
        return finished

    def _next_turn(self) -> None:
        self._spent = 0.0
        while self._waiting and self._spent < SHARE:
            if not self._try(work := self._waiting.popleft()):
                self._waiting.append(work)
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._next_turn)


class Gate:
    """For tasks. What they do after passing counts too, until they next wait."""

    def __init__(self) -> None:
        self._shuts_at = 0.0
        self._waiting = 0
        self._next_up = asyncio.Semaphore(_NEXT_UP)  # The others cost nothing while they wait.

    async def wait(self) -> None:
        if not self._waiting and self._is_open():
            return
        self._waiting += 1
        try:
            async with self._next_up:
                await asyncio.sleep(0)
                while not self._is_open():
                    await asyncio.sleep(0)
        finally:
            self._waiting -= 1

    def _is_open(self) -> bool:
        if self._shuts_at:
            return time.monotonic() < self._shuts_at
        self._shuts_at = time.monotonic() + SHARE
        asyncio.get_running_loop().call_soon(self._next_turn)
        return True

    def _next_turn(self) -> None:
        self._shuts_at = 0.0
