"""The thread whose event loop runs every blocking client of a process. A forked child starts its own."""

import asyncio
import os
import socket
import sys
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import uvloop

from leveret.client.answered import SIGNAL_CHECK
from leveret.model.errors import BrokerError, Code

T = TypeVar("T")


class _ForkSafeLoop(uvloop.Loop):
    async def getaddrinfo(self, *args: Any, **kwargs: Any) -> Any:
        """Resolves on a thread of its own.

        Once libuv's thread pool has started, a forked child crashes at exit, joining threads that it does not
        have. An executor would refuse the work in the exit hook that flushes a client.
        """
        result: Future[Any] = Future()
        result.set_running_or_notify_cancel()

        def resolve_name() -> None:
            try:
                result.set_result(socket.getaddrinfo(*args, **kwargs))
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=resolve_name, name="leveret-resolver", daemon=True).start()
        return await asyncio.wrap_future(result)


class _LoopThread:
    def __init__(self) -> None:
        self.thread: threading.Thread | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.RLock()  # A signal handler may call the client while this is held.

    def get_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                loop = _ForkSafeLoop()
                self.thread = threading.Thread(target=_run_loop, args=(loop,), name="leveret", daemon=True)
                self.thread.start()
                self._loop = loop
            return self._loop


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # Raised by a callback, these stop the loop. The task also passes them to its caller.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


# The last is this process's. Those of its ancestors stay referenced: their epoll instances are shared with
# the ancestors, whose sockets a finalizer would unregister.
_loop_threads = [_LoopThread()]
os.register_at_fork(after_in_child=lambda: _loop_threads.append(_LoopThread()))


def check_can_block() -> None:
    """Raises if the loop could make no progress while the calling thread waits for it."""
    if sys.is_finalizing():
        raise BrokerError(Code.INVALID, "the client cannot be used while the interpreter shuts down")
    if threading.current_thread() is _loop_threads[-1].thread:
        raise BrokerError(Code.INVALID, "a blocking client cannot be called from one of its own callbacks")


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        check_can_block()
    except BrokerError:
        coroutine.close()
        raise
    future = asyncio.run_coroutine_threadsafe(coroutine, _loop_threads[-1].get_loop())
    try:
        while not future.done():
            with suppress(TimeoutError):
                future.exception(SIGNAL_CHECK)
        return future.result()
    finally:
        future.cancel()  # After a KeyboardInterrupt.
