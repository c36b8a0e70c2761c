"""Tells the event loop of a change, which another thread may have made."""

import asyncio
import threading
from collections.abc import Callable


class Wakeup:
    def __init__(self) -> None:
        self.listener: Callable[[], None] | None = None  # Called soon after, on the loop.
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._event = asyncio.Event()
        self._asked = False

    def notify(self) -> None:
        local = threading.get_ident() == self._thread
        if local and not self.listener:
            self._event.set()
        elif not self._asked:  # Crossing threads is costly, so it is done once for many calls.
            self._asked = True
            (self._loop.call_soon if local else self._loop.call_soon_threadsafe)(self._set)

    def _set(self) -> None:
        self._asked = False
        self._event.set()
        if self.listener:
            self.listener()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._event.clear()
            await self._event.wait()
