"""Writes lines to standard output, and reports each only when it is safe to ack its message.

A successful write proves little: a pipe buffers 64 KiB that its reader may never use, and a file's data is
lost with the page cache. So a pipe or Unix socket gets one line at a time, and the next only after the reader
has taken it; a reader such as `head` would discard whatever else a single read returned. A file is synced.
"""

import errno
import fcntl
import os
import select
import socket
import stat
import sys
import termios
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import accumulate

from leveret.model.errors import BrokerError, Code

POLL_INTERVAL_MS = 100
_ACK_LINGER_MS = 10
_MAX_UNACKED_LINES = 256
_SPIN_SECONDS = 0.002  # How long to wait for a socket's reader without sleeping.


class LineOutput:
    """For a file, or a device such as a terminal."""

    def __init__(self, descriptor: int, is_interrupted: Callable[[], bool]) -> None:
        self._descriptor = descriptor
        self._is_interrupted = is_interrupted
        self._is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._poller = select.poll()
        self._poller.register(descriptor, select.POLLOUT)

    def write_lines(self, lines: Sequence[bytes]) -> Iterator[int]:
        """Yields how many of `lines` are safe to ack so far. Raises OSError. Ends early on a signal."""
        data, offset, failure = memoryview(b"".join(lines)), 0, None
        try:
            while offset < len(data) and self._wait_writable():
                with suppress(BlockingIOError):
                    offset += os.write(self._descriptor, data[offset:])
        except OSError as error:
            failure = error
        if self._is_file:
            os.fsync(self._descriptor)
        yield bisect_right(list(accumulate(map(len, lines))), offset)
        if failure:
            raise failure

    def check_reader(self) -> None:
        """Raises BrokenPipeError if the reader has gone."""
        self._poll_writable(0)

    def close(self) -> None:
        pass

    def _poll_writable(self, timeout_ms: int) -> bool:
        events = self._poller.poll(timeout_ms)
        if events and events[0][1] & (select.POLLERR | select.POLLHUP):
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
        return bool(events)

    def _wait_writable(self) -> bool:
        """False if a signal arrived first."""
        while not self._poll_writable(POLL_INTERVAL_MS):
            if self._is_interrupted():
                return False
        return True


class _LockstepOutput(LineOutput):
    """Writes only when the reader has taken everything before, so that a write never blocks."""

    _chunk_bytes = os.sysconf("SC_PAGE_SIZE")
    _unread_bytes_request: int

    def write_lines(self, lines: Sequence[bytes]) -> Iterator[int]:
        read_count = 0
        try:
            if not self._wait_until_read():
                return
            for line in lines:
                if self._is_interrupted():
                    break
                offset = 0
                while offset < len(line):
                    offset += os.write(self._descriptor, line[offset : offset + self._chunk_bytes])
                    # An ack for each line would cost more than the line, so they wait for a pause.
                    if read_count % _MAX_UNACKED_LINES == 0 or self._is_reader_slow():
                        yield read_count
                    if not self._wait_until_read():
                        yield read_count
                        return
                read_count += 1
        except OSError:
            yield read_count
            raise
        yield read_count

    def _is_reader_slow(self) -> bool:
        """A socket is always writable, so its lines are acked one by one."""
        return True

    def _get_unread_bytes(self) -> int:
        result = fcntl.ioctl(self._descriptor, self._unread_bytes_request, bytes(4))
        return int.from_bytes(result, sys.byteorder)

    def _wait_until_read(self) -> bool:
        """False if a signal arrived first. Raises if the reader has gone and left data unread."""
        sleep_after = time.monotonic() + _SPIN_SECONDS
        while self._get_unread_bytes():
            try:
                is_writable = self._poll_writable(POLL_INTERVAL_MS)
            except BrokenPipeError:
                if self._get_unread_bytes():
                    raise
                break
            if not self._get_unread_bytes():
                break
            if self._is_interrupted():
                return False
            if is_writable:  # The kernel has no event for "empty", unless a pipe has a single buffer.
                time.sleep(0.001) if time.monotonic() > sleep_after else os.sched_yield()
        return True


class _PipeOutput(_LockstepOutput):
    """Shrinks the pipe to one buffer, so that it is writable exactly when it is empty."""

    _unread_bytes_request = termios.FIONREAD

    def __init__(self, descriptor: int, is_interrupted: Callable[[], bool]) -> None:
        super().__init__(descriptor, is_interrupted)
        self._original_size = fcntl.fcntl(descriptor, fcntl.F_GETPIPE_SZ)
        if self._wait_until_read():  # A pipe cannot shrink below what an earlier command left in it.
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, self._chunk_bytes)

    def _is_reader_slow(self) -> bool:
        return not self._poller.poll(_ACK_LINGER_MS)

    def close(self) -> None:
        with suppress(PermissionError):  # The user's limit on pipe memory may have been reached since.
            fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, self._original_size)


class _UnixSocketOutput(_LockstepOutput):
    """ksh and Node.js connect a pipeline with socket pairs."""

    _unread_bytes_request = termios.TIOCOUTQ

    def _wait_until_read(self) -> bool:
        was_read = super()._wait_until_read()
        # A reader that closes its socket discards the unread data, and leaves ECONNRESET on this one.
        if _get_socket_option(self._descriptor, socket.SO_ERROR):
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
        return was_read


def _get_socket_option(descriptor: int, option: int) -> int:
    with socket.socket(fileno=os.dup(descriptor)) as duplicate:
        return duplicate.getsockopt(socket.SOL_SOCKET, option)


@contextmanager
def open_line_output(is_interrupted: Callable[[], bool]) -> Iterator[LineOutput]:
    """Raises unless standard output is open for writing."""
    if sys.stdout is None or fcntl.fcntl(sys.stdout, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise BrokerError(Code.INVALID, "standard output is not open for writing: no message was consumed")
    descriptor = sys.stdout.fileno()
    mode, output_class = os.fstat(descriptor).st_mode, LineOutput
    if stat.S_ISFIFO(mode):
        output_class = _PipeOutput
    elif stat.S_ISSOCK(mode) and _get_socket_option(descriptor, socket.SO_DOMAIN) == socket.AF_UNIX:
        output_class = _UnixSocketOutput
    with closing(output_class(descriptor, is_interrupted)) as output:
        yield output
