"""Free ports on loopback, for clusters that run beside each other."""

import random
import socket
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import cycle, islice

from leveret.server.local.node import HOST, LocalError

_FREE_PORTS = range(17_000, 25_000)  # Below those that the kernel gives to outgoing connections.
_BLOCK_PORTS = 200


def free_ports(count: int) -> list[int]:
    """No other process is given them, and this one is not again soon: their node may only be stopped."""
    found: list[int] = []
    for port in islice(_own_ports()[1], _BLOCK_PORTS - 1):
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            found.append(port)
        if len(found) == count:
            return found
    raise LocalError(f"there are not {count} free ports in this process's block of {_BLOCK_PORTS}")


@cache
def _own_ports() -> tuple[socket.socket, Iterator[int]]:
    """A block of ports belongs to the process that keeps its first port bound."""
    starts = _FREE_PORTS[::_BLOCK_PORTS]
    # At random, so that what a process that has just ended left behind is seldom in the way.
    for start in random.SystemRandom().sample(starts, len(starts)):
        claim = socket.socket()
        try:
            claim.bind((HOST, start))
        except OSError:
            claim.close()
        else:
            return claim, cycle(range(start + 1, start + _BLOCK_PORTS))
    raise LocalError(f"there are no free ports from {_FREE_PORTS.start} to {_FREE_PORTS.stop}")
