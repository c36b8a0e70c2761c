import asyncio
import time

import pytest

from leveret.node.timers import after


@pytest.mark.parametrize("seconds", [0.0003, 0.003])
async def test_a_timer_fires_once_unless_it_is_cancelled(seconds):
    fired, done = [], asyncio.Event()
    after(seconds, lambda: fired.append("cancelled")).cancel()
    due = time.monotonic() + seconds
    after(seconds, lambda: fired.append(time.monotonic() >= due))
    after(2 * seconds, done.set)
    await done.wait()
    await asyncio.sleep(0.01)
    assert fired == [True]
