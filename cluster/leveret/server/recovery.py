"""Turns damage into a restart, at which the data directory is set aside and copied again from peers.

The process replaces itself, so it keeps its id and needs no supervisor.
"""

import ctypes
import logging
import os
import signal
import sys
import traceback
from typing import NoReturn

from leveret.storage import lmdb_store
from leveret.storage.directory import Directory, unhealable

log = logging.getLogger(__name__)

_CRASHES = (signal.SIGBUS, signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE)
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int)
_installed: list[object] = []  # C holds no reference of its own.


def heal(directory: Directory, has_peers: bool, reason: str) -> NoReturn:
    try:
        directory.mark_damaged(reason)
    except OSError as error:
        log.error("the data is damaged (%s), and that could not be recorded: %s", reason, error)
        os._exit(1)
    if not has_peers:
        log.error("%s", unhealable(directory.path, reason))
        os._exit(1)
    log.error("the data is damaged (%s): restarting", reason)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _CRASHES)  # The mask would outlive the exec.
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def catch_store_crashes(directory: Directory, has_peers: bool) -> None:
    """LMDB trusts its pages, so a flipped bit or a shortened file can crash the process inside it.

    Python's own signal handlers run only once the C call returns, which it never would. This one runs
    on the crashing thread's stack, where the frame above it tells whose call it was.
    """

    def on_crash(number: int) -> None:
        caller = sys._getframe().f_back
        name = signal.Signals(number).name
        if caller and caller.f_code.co_filename == lmdb_store.__file__:
            heal(directory, has_peers, f"{name} while using a store")
        log.error("crashed with %s\n%s", name, "".join(traceback.format_stack(caller)))
        os._exit(128 + number)

    _installed.append(handler := _Handler(on_crash))
    for number in _CRASHES:
        ctypes.CDLL(None).signal(int(number), handler)
