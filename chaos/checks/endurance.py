"""What a soak adds. Other runs take no samples and have no churn."""

from collections import Counter
from collections.abc import Iterator

from chaos.checks import check
from chaos.growth import measure
from chaos.history import History


@check
def stays_flat(history: History) -> Iterator[str]:
    """In a soak, memory, descriptors, threads and disk do not trend upwards."""
    rows = measure(history.samples)
    if history.samples and not any(row.processes == 1 for row in rows):
        yield "no process lasted the whole run, and a restart hides a leak"
    for row in rows:
        if row.verdict == "grows":
            yield f"node{row.node} grows in {row.figure}: {', '.join(f'{each:g}' for each in row.stretches)}"


@check
def churn_served(history: History) -> Iterator[str]:
    """In a soak, short-lived queues deliver what was sent to them, over every protocol."""
    counts = Counter((each.protocol, each.outcome) for each in history.churn)
    for each in history.churn:
        if each.outcome == "wrong":
            yield f"over {each.protocol}, {each.detail}"
    for protocol in sorted({each.protocol for each in history.sessions.values()} if history.samples else ()):
        completed, failed = counts[protocol, "completed"], counts[protocol, "failed"]
        if completed <= failed:
            yield f"over {protocol}, {completed} rounds of churn were completed and {failed} failed"
