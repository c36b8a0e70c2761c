"""A fault breaks something, holds it broken, undoes what it did, and returns whether it was seen to land.

Its docstring's first line describes it to the user. An operation, such as a backup, is written the same way.
"""

from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, TypeVar

from chaos.clusters.base import Cluster
from chaos.registry import Registry
from chaos.scene import Scene

C = TypeVar("C", bound=Cluster)
Strike = Callable[[Scene[C]], Coroutine[Any, Any, bool]]


class Fault(NamedTuple):
    name: str
    description: str
    strike: Strike[Any]
    needs: type[Cluster]
    mild: bool  # Leaves every node serving, so it may run alongside another fault.
    min_hold: float  # Seconds that the schedule allots to it at least.


FAULTS = Registry[Fault](__name__)


def fault(
    needs: type[Cluster] = Cluster, mild: bool = False, min_hold: float = 0
) -> Callable[[Strike[C]], Strike[C]]:
    def register(strike: Strike[C]) -> Strike[C]:
        name = strike.__name__.replace("_", "-")
        description = (strike.__doc__ or "").partition("\n")[0]
        FAULTS.add(name, Fault(name, description, strike, needs, mild, min_hold))
        return strike

    return register
