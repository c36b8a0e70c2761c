"""Runs Python's cycle collector by the clock.

It counts objects and not bytes, so with thresholds that keep it out of a batch's way it would leave
closed connections and links, and their buffers, in memory for days.
"""

import asyncio
import gc
import time

_EVERY = 20.0
_PROCESSOR_SHARE = 0.0005  # With very many objects the collections are further apart, to stay under this.


def tune(loop: asyncio.AbstractEventLoop) -> None:
    """Call once the modules are imported: what exists by then is never examined."""
    gc.set_threshold(50_000, 20, 100)
    gc.freeze()

    def collect() -> None:
        began = time.thread_time()
        gc.collect()
        loop.call_later(max(_EVERY, (time.thread_time() - began) / _PROCESSOR_SHARE), collect)

    loop.call_later(_EVERY, collect)
