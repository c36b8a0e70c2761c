import subprocess
import sys

# In a process of its own, since the collector's settings are global.
PROGRAM = """
import asyncio, gc, weakref
from leveret.server import garbage

class Link:
    pass

async def main():
    garbage._EVERY, garbage._PROCESSOR_SHARE = 0.01, 1
    garbage.tune(asyncio.get_running_loop())
    for _ in range(3):
        link, freed = Link(), asyncio.Event()
        link.itself = link
        weakref.finalize(link, freed.set)
        gc.collect()  # Now it is in the oldest generation.
        del link
        await asyncio.wait_for(freed.wait(), 30)

asyncio.run(main())
"""


def test_long_lived_cycles_are_freed_on_an_idle_node():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
