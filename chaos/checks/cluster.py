"""What is promised of the nodes."""

from collections.abc import Iterator

from chaos.checks import check
from chaos.history import History


@check
def replicas_equal(history: History) -> Iterator[str]:
    """Every replica ends with the same state."""
    if not history.comparisons:
        yield "the replicas were never compared"
    for compared in history.comparisons:
        if len(set(compared.digests.values())) != 1:
            yield f"{compared.group} differs at index {compared.index}: {compared.digests}"


@check
def service_returns(history: History) -> Iterator[str]:
    """A majority serves during a fault, and every node heals and serves after it, in bounded time."""
    for overdue in history.overdue:
        yield overdue.what


@check
def no_crashes(history: History) -> Iterator[str]:
    """A node logs no exception, and ends or gives up its data only when its disk has failed it."""
    for crash in history.crashes:
        yield f"node{crash.node} {crash.how}"
