"""Has glibc keep freed memory for a few seconds.

Left alone, it returns each batch's buffers to the kernel at once, which must then clear new pages for
the next batch; and it never returns what a burst left in the middle of the heap.
"""

import asyncio
import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h.
_TRIM_EVERY = 3.0


def tune(loop: asyncio.AbstractEventLoop) -> None:
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The most that it allows.

    def trim() -> None:
        libc.malloc_trim(0)
        loop.call_later(_TRIM_EVERY, trim)

    trim()
