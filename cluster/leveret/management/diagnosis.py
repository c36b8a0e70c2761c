"""Why a queue's messages are not moving."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from leveret.machine.queues.queue import Queue
from leveret.management.activity import Activity

_STALLED_AFTER = 30.0
_UNREAD_AFTER = 4.0  # Programs that pull have no consumer, but they ack.


class Finding(Struct, frozen=True):
    code: str
    level: Literal["warning", "note"]
    text: str


def needs_attention(activity: Activity, vhost: str, queue: Queue) -> bool:
    row = queue.row
    suspect = row.paused or row.parked.count or row.ready.count or row.held or queue.limited
    return bool(suspect) and any(_warnings(activity, vhost, queue))


def diagnose(activity: Activity, vhost: str, queue: Queue) -> list[Finding]:
    """The warnings come first."""
    findings = [Finding(code, "warning", text) for code, text in _warnings(activity, vhost, queue)]
    return findings + [Finding(code, "note", text) for code, text in _notes(activity, vhost, queue)]


def _warnings(activity: Activity, vhost: str, queue: Queue) -> Iterator[tuple[str, str]]:
    row, unacked_for = queue.row, activity.unacked_for(vhost, queue.id)
    if row.paused:
        yield "paused", "The queue is paused. It takes messages, and delivers none until it is resumed."
    elif row.ready.count and not queue.consumers.all and unacked_for >= _UNREAD_AFTER:
        yield "no_consumers", f"Nothing consumes from this queue, and it has {_count(row.ready.count)} ready."
    elif unacked_for >= _STALLED_AFTER and activity.queue_rate(vhost, queue.id, "redelivered"):
        text = "Messages are delivered again and again, and none is acked."
        yield "redelivering", f"{text} A delivery limit would park those that always fail."
    elif unacked_for >= _STALLED_AFTER and row.held:
        text = f"Consumers hold {_count(row.held)}, and have acked nothing for {_duration(unacked_for)}."
        yield "stalled", text + (" They get no more until they do." if row.ready.count else "")
    if row.parked.count:
        text = f"The queue has parked {_count(row.parked.count)} that ran out of deliveries"
        yield "parked", f"{text} or could not be dead-lettered. Redrive or discard them."
    if queue.limited and min(queue.room()) <= 0:
        fate = (
            "refuses new messages" if queue.refuses_when_full() else "drops its oldest for each new message"
        )
        yield "full", f"The queue is at its length limit, and {fate}."


def _notes(activity: Activity, vhost: str, queue: Queue) -> Iterator[tuple[str, str]]:
    row, rates = queue.row, activity.queue_rates(vhost, queue.id)
    if rates["acked"] and rates["ready"] > 0 and row.ready.count > 10 * rates["acked"]:
        text = f"Messages arrive at {rates['published']:,g} a second, and are acked at {rates['acked']:,g}."
        yield "falling_behind", f"{text} More consumers, or a higher prefetch, may help."
    if row.waiting.count:
        yield (
            "order_keys",
            f"Order keys keep {_count(row.waiting.count)} behind earlier ones of the same key.",
        )
    if row.delayed.count:
        yield "delayed", f"A delay or a retry's backoff keeps back {_count(row.delayed.count)}."


def _count(messages: int) -> str:
    return "1 message" if messages == 1 else f"{messages:,} messages"


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"
