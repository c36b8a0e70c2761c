"""Defers termination signals until a command has settled the messages that it holds."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def defer_signals() -> Iterator[Callable[[], bool]]:
    """Yields a function that tells if a signal has arrived. The block then ends in KeyboardInterrupt."""
    received: list[int] = []
    previous_handlers = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in _TERMINATION_SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN  # As under nohup.
    }
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    if received:
        raise KeyboardInterrupt
