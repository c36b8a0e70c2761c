"""Boils a history down to a verdict and figures. Times are seconds from the first request."""

from bisect import bisect_left, bisect_right
from collections import Counter
from itertools import pairwise

from msgspec import Struct

from chaos.checks import Finding, judge
from chaos.growth import Growth, measure
from chaos.history import History, Struck

MOST_POINTS = 400


class FaultSummary(Struct):
    fault: str
    alongside: str | None
    detail: str
    landed: bool
    began: float
    lasted: float
    pause: float  # The longest time in which no client had a publish confirmed.
    recovery: float | None  # From the fault's end until every node served again and voted.


class Point(Struct):
    at: float
    confirmed: float  # A second.
    delivered: float
    median_ms: float | None  # From a publish to its confirm.
    worst_ms: float | None


class Summary(Struct):
    passed: bool
    replay: str
    seconds: float
    counts: dict[str, int]
    findings: list[Finding]
    faults: list[FaultSummary]
    client_errors: dict[str, int]
    timeline: list[Point]
    growth: list[Growth]  # Of a soak.


def summarize(history: History, replay: str) -> Summary:
    findings = judge(history)
    confirms = sorted((each for each in history.confirms.values() if each.messages), key=lambda each: each.at)
    times = [confirm.at for confirm in confirms]
    events = [each.at for each in history.requests.values()] + times
    events += [each.at for each in history.deliveries] + [each.ended for each in history.faults]
    start, end = min(events, default=0), max(events, default=0)

    def fault_summary(struck: Struck) -> FaultSummary:
        first = max(bisect_left(times, struck.at) - 1, 0)
        around = times[first : bisect_right(times, struck.recovered or end) + 1]
        return FaultSummary(
            struck.fault,
            struck.alongside,
            struck.detail,
            struck.landed,
            began=round(struck.at - start, 2),
            lasted=round(struck.ended - struck.at, 2),
            pause=round(max((later - earlier for earlier, later in pairwise(around)), default=0), 2),
            recovery=struck.recovered and round(struck.recovered - struck.ended, 2),
        )

    width = max((end - start) / MOST_POINTS, 0.5)
    points = range(int((end - start) / width) + 1)
    delivered = Counter(int((each.at - start) / width) for each in history.deliveries)
    latencies: list[list[float]] = [[] for _ in points]
    for confirm in confirms:
        milliseconds = round(1000 * (confirm.at - history.requests[confirm.request].at), 1)
        latencies[int((confirm.at - start) / width)] += [milliseconds] * len(confirm.messages)
    timeline = [
        Point(
            round((index + 0.5) * width, 2),
            round(len(waits) / width, 1),
            round(delivered[index] / width, 1),
            sorted(waits)[len(waits) // 2] if waits else None,
            max(waits, default=None),
        )
        for index, waits in enumerate(latencies)
    ]
    counts = {
        "published": len(history.messages),
        "confirmed": len(history.confirmed),
        "delivered": len(history.deliveries),
        "redelivered": sum(each.redelivered for each in history.deliveries),
        "transactions": sum(each.transaction for each in history.requests.values()),
        "connections": len(history.sessions),
        "comparisons": len(history.comparisons),
    }
    if history.backups:
        failed = sum(bool(each.status) for each in history.backups.values())
        counts |= {"backups": len(history.backups), "broken backups": failed}
        counts["restored"] = sum(len(held) for each in history.restores for held in each.queues.values())
    outcomes = Counter(each.outcome for each in history.churn)
    counts |= {f"churn {outcome}": count for outcome, count in sorted(outcomes.items())}
    errors = Counter(
        f"{history.sessions[each.session].protocol}: {each.error[:200]}" for each in history.failures
    )
    return Summary(
        passed=not any(finding.breaches for finding in findings),
        replay=replay,
        seconds=round(end - start, 1),
        counts=counts,
        findings=findings,
        faults=[fault_summary(struck) for struck in history.faults],
        client_errors=dict(errors.most_common(20)),
        timeline=timeline,
        growth=measure(history.samples),
    )
