"""An event that the loop sets once, and for which both tasks and other threads can wait."""

import asyncio
import os
import threading

from leveret.model.errors import BrokerError, Code

SIGNAL_CHECK = (
    0.2  # A signal that reaches another thread, or comes just before a wait, does not end the wait.
)


class Answered:
    """Costs little unless something waits: most requests are never waited for alone."""

    __slots__ = ("_event", "_process_id", "_threads", "done")

    def __init__(self) -> None:
        self.done = False
        self._process_id = os.getpid()
        self._event: asyncio.Event | None = None
        self._threads: list[threading.Lock] = []

    def set(self) -> None:
        self.done = True
        if self._event:
            self._event.set()
        while self._threads:
            self._threads.pop().release()

    async def wait(self) -> None:
        if not self.done:
            self._event = self._event or asyncio.Event()
            await self._event.wait()

    def block(self) -> None:
        lock = threading.Lock()
        lock.acquire()
        self._threads.append(lock)
        while not self.done:
            if os.getpid() != self._process_id:
                text = "the message was sent before fork, so only the parent process receives its confirm"
                raise BrokerError(Code.UNAVAILABLE, text)
            lock.acquire(timeout=SIGNAL_CHECK)
