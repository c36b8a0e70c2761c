"""What is promised to happen wholly or not at all, whether or not it was confirmed."""

from collections import Counter
from collections.abc import Iterator

from chaos.checks import check
from chaos.history import Copy, History, Message


def _missing_part(history: History, messages: list[Message]) -> str:
    arrivals = history.arrivals(messages)
    missing = [str(copy) for copy, seen in arrivals.items() if not seen]
    return ", ".join(missing) if any(arrivals.values()) else ""


@check
def fanout_atomic(history: History) -> Iterator[str]:
    """A publish reaches all of its queues or none."""
    for message in history.messages.values():
        if missing := _missing_part(history, [message]):
            yield f"{message.id} arrived, but for {missing}"


@check
def transactions_atomic(history: History) -> Iterator[str]:
    """A transaction's publishes and acks all take effect, or none does."""
    spent = Counter[Copy]()  # How many transactions that acked it had their publishes arrive.
    acked_alone: set[Copy] = set()
    for request in history.requests.values():
        if not (request.transaction and request.publishes):
            acked_alone.update(request.acks)
            continue
        if missing := _missing_part(history, request.publishes):
            yield f"transaction {request.request} arrived, but for {missing}"
        took_effect = any(history.arrivals(request.publishes).values())
        for copy in request.acks:
            spent[copy] += took_effect
    for copy, times in spent.items():
        if times > 1:
            yield f"{times} transactions acked {copy}, and the publishes of each arrived"
        elif times == 0 and copy not in acked_alone:
            yield f"{copy} is gone, and no transaction that acked it had its publishes arrive"
