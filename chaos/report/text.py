"""Verdicts for a terminal."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from chaos.growth import Growth
from chaos.report.summary import FaultSummary, Summary


def verdict(summary: Summary) -> Iterator[str]:
    for finding in summary.findings:
        yield f"  {'FAILED' if finding.breaches else 'ok':6}  {finding.check:20} {finding.promise}"
        yield from (f"            {example}" for example in finding.examples)
        if more := finding.breaches - len(finding.examples):
            yield f"            and {more:,} more"
    if summary.growth:
        yield from _growth(summary.growth)
        yield ", ".join(f"{count:,} {name}" for name, count in summary.counts.items())
    yield headline(summary)
    if not summary.passed:
        yield f"Replay: {summary.replay}"


def _growth(rows: list[Growth]) -> Iterator[str]:
    yield "| node | processes | led | figure | first | last | peak | allowed rise | verdict |"
    yield "|---|--:|--:|---|--:|--:|--:|--:|---|"
    for row in rows:
        figures = f"{row.first:.1f} | {row.last:.1f} | {row.peak:.1f} | {row.allowed:g}"
        node = f"node{row.node} | {row.processes} | {row.led:.0%}"
        yield f"| {node} | {row.figure} | {figures} | {row.verdict} |"


def headline(summary: Summary) -> str:
    failed = ", ".join(finding.check for finding in summary.findings if finding.breaches)
    counts = ", ".join(
        f"{summary.counts[name]:,} {name}" for name in ("confirmed", "delivered", "redelivered")
    )
    outcome = "PASSED" if summary.passed else f"FAILED ({failed})"
    return f"{outcome}: {len(summary.faults)} faults in {summary.seconds:.0f} s; {counts}"


def pauses(summaries: list[Summary]) -> Iterator[str]:
    """A Markdown table of the faults that struck alone, in seconds."""
    by_name: defaultdict[str, list[FaultSummary]] = defaultdict(list)
    for summary in summaries:
        for each in summary.faults:
            if not each.alongside:
                by_name[each.fault].append(each)
    yield "| fault | times | pause, median | pause, worst | recovery, median | recovery, worst |"
    yield "|---|--:|--:|--:|--:|--:|"
    for name, struck in sorted(by_name.items()):
        columns = [each.pause for each in struck], [each.recovery or float("inf") for each in struck]
        figures = " | ".join(f"{median(column):.1f} | {max(column):.1f}" for column in columns)
        yield f"| `{name}` | {len(struck)} | {figures} |"
