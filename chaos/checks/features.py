"""What the queues' features promise."""

from collections.abc import Iterator
from math import inf

from chaos.checks import check
from chaos.history import Copy, History
from chaos.workloads import dead_letters, delays, outages
from chaos.workloads.order_keys import QUEUE as KEYED

_CLOCK_SLACK = 0.5  # Seconds. The nodes agree on the time only as closely as their network latency allows.


@check
def repeats_dropped(history: History) -> Iterator[str]:
    """A publish with a deduplication id that the queue has had is not delivered."""
    for copy in history.deliveries_of:
        if (message := history.messages.get(copy.message)) and not message.queues:
            yield f"{copy} repeats a confirmed deduplication id"


@check
def one_of_a_key(history: History) -> Iterator[str]:
    """A message is not delivered until the one before it with the same order key is acked."""
    acked_at: dict[Copy, float] = {}
    for request in history.requests.values():
        for copy in request.acks:
            acked_at[copy] = min(request.at, acked_at.get(copy, inf))
    last_confirmed: dict[str, Copy] = {}  # By publisher, which is the key.
    for message in history.messages.values():
        if KEYED not in message.queues:
            continue
        copy, key = Copy(KEYED, message.id), history.sessions[history.request_of[message.id].session].client
        delivered_at = min((each.at for each in history.deliveries_of.get(copy, ())), default=inf)
        if (before := last_confirmed.get(key)) and delivered_at < acked_at.get(before, inf):
            yield f"{copy} was delivered before {before.message} was acked"
        if message.id in history.confirmed:
            last_confirmed[key] = copy


def _find_early_deliveries(history: History, queue: str, min_wait_ms: int) -> Iterator[str]:
    for copy, deliveries in history.deliveries_of.items():
        if copy.queue == queue and (request := history.request_of.get(copy.message)):
            waited = min(each.at for each in deliveries) - request.at
            if waited < min_wait_ms / 1000 - _CLOCK_SLACK:
                yield f"{copy} was delivered after {waited:.3f} s, not {min_wait_ms / 1000:g} s"


@check
def not_early(history: History) -> Iterator[str]:
    """A delayed message is not delivered before its time, whatever the wall clocks do."""
    return _find_early_deliveries(history, delays.QUEUE, delays.DELAY_MS)


@check
def no_early_expiry(history: History) -> Iterator[str]:
    """A message does not expire before its TTL has elapsed, whatever the wall clocks do."""
    yield from _find_early_deliveries(history, dead_letters.ROUTE.queues[0], dead_letters.TTL_MS)
    yield from _find_early_deliveries(history, outages.DEAD_LETTER_QUEUE, outages.TTL_MS)


@check
def idle_queues_kept(history: History) -> Iterator[str]:
    """An outage does not count towards a queue's x-expires."""
    for observed in history.idle_queues:
        may_have_expired = observed.service_seconds >= outages.EXPIRES_MS / 1000 - _CLOCK_SLACK
        if observed.ready_count != observed.confirmed_count and not may_have_expired:
            yield (
                f"{observed.queue} held {observed.ready_count} of {observed.confirmed_count} messages after "
                f"at most {observed.service_seconds:.1f} s in service, with x-expires={outages.EXPIRES_MS}"
            )
