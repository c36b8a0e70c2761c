"""Counts and rates under RabbitMQ's names."""

from collections.abc import Mapping

from leveret.management.activity import COUNTERS
from leveret.management.listing import Row

_NAMES = {
    "published": ("publish",),
    "delivered": ("deliver", "deliver_get"),
    "redelivered": ("redeliver",),
    "acked": ("ack",),
}


def message_stats(totals: Mapping[str, int], rates: Mapping[str, float]) -> Row:
    stats: Row = {}
    for counter in COUNTERS:
        for name in _NAMES.get(counter, (counter,)):
            stats |= {name: totals[counter], f"{name}_details": {"rate": rates[counter]}}
    return stats


def depths(totals: Mapping[str, int], rates: Mapping[str, float]) -> Row:
    """`messages` is work that consumers can do, so a program that scales them ignores the rest."""
    return {
        "messages": totals["ready"] + totals["held"],
        "messages_details": {"rate": round(rates["ready"] + rates["held"], 1)},
        "messages_ready": totals["ready"],
        "messages_ready_details": {"rate": rates["ready"]},
        "messages_unacknowledged": totals["held"],
        "messages_unacknowledged_details": {"rate": rates["held"]},
        "messages_delayed": totals["delayed"],
        "messages_parked": totals["parked"],
    }
