"""Keeps some file descriptors for the node's own files, however many sockets its clients open.

The soft limit stays below the hard one, and is lifted only while such files are opened.
"""

import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_KEPT = 2048  # A store takes seven.

_lock = threading.Lock()
_openers = 0


def keep_reserve() -> None:
    most = _hard_limit()
    _set_limit(most - min(_KEPT, most // 4))


@contextmanager
def reserve() -> Iterator[None]:
    global _openers
    with _lock:
        _openers += 1
        _set_limit(_hard_limit())
    try:
        yield
    finally:
        with _lock:
            _openers -= 1
            if not _openers:
                keep_reserve()


def _hard_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[1]


def _set_limit(soft: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, _hard_limit()))
