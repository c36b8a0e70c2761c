"""A run that tested nothing is no pass."""

from collections import Counter
from collections.abc import Iterator

from chaos.checks import check
from chaos.history import History

LEAST_CONFIRMED = 20  # For each protocol, and in each queue.
LEAST_RATE = 10  # Confirmed messages a second, over the whole run.
SOAK_MISSES = 0.05  # Of an hour's faults, a few may miss, such as a power cut that falls between writes.


@check
def faults_landed(history: History) -> Iterator[str]:
    """Every fault was seen to take hold; in a soak, 19 in 20."""
    if not history.faults:
        yield "there was no fault"
    missed = [struck for struck in history.faults if not struck.landed]
    if len(missed) > (SOAK_MISSES * len(history.faults) if history.samples else 0):
        for struck in missed:
            yield f"{struck.fault} did not land: {struck.detail}"


@check
def enough_work(history: History) -> Iterator[str]:
    """Messages were confirmed over every protocol and in every queue, and some came twice."""
    counts = Counter({f"over {session.protocol}": 0 for session in history.sessions.values()})
    for message in history.messages.values():
        protocol = history.sessions[history.request_of[message.id].session].protocol
        for place in f"over {protocol}", *(f"in {queue}" for queue in message.queues):
            counts[place] += message.id in history.confirmed
    for place, count in counts.items():
        if count < LEAST_CONFIRMED:
            yield f"only {count} messages were confirmed {place}"
    times = [request.at for request in history.requests.values() if request.publishes] or [0]
    if len(history.confirmed) <= LEAST_RATE * (seconds := max(times) - min(times)):
        yield f"only {len(history.confirmed)} messages were confirmed in {seconds:.0f} s"
    if not any(delivery.redelivered for delivery in history.deliveries):
        yield "nothing was redelivered"
