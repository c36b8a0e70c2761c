"""The results as SVG. The background is clear, and the colours read on both light and dark pages."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from benchmarks.results import LEVERET, NATS, RABBITMQ, Results
from benchmarks.rows import AMQP_HEADLINE, GRPC_HEADLINE, ROWS

_INK, _OURS, _THEIRS, _BEHIND = "#737c87", "#2a9d78", "#98a1ab", "#d9663d"
_STYLE = {
    "font.size": 11,
    "svg.hashsalt": "leveret",  # The same figures make the same file.
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    "ytick.left": False,
}
_HEADLINE = (
    ("Leveret, AMQP", AMQP_HEADLINE, LEVERET),
    ("Leveret, gRPC", GRPC_HEADLINE, LEVERET),
    ("NATS JetStream\n(confirms without fsync)", AMQP_HEADLINE, NATS),
    ("RabbitMQ\n(quorum queue)", AMQP_HEADLINE, RABBITMQ),
)


def _axes(title: str, note: str, height: float) -> Axes:
    figure = Figure(figsize=(8, height), layout=ConstrainedLayoutEngine(w_pad=0.1, h_pad=0.08))
    figure.suptitle(title, x=0.01, ha="left", weight="bold", size=13)
    figure.supxlabel(note, x=0.01, ha="left", size=9.5)
    return figure.subplots()


def headline(results: Results) -> Figure | None:
    bars = [(text, broker, cell) for text, row, broker in _HEADLINE if (cell := results.cell(row, broker))]
    if not bars:
        return None
    note = "1 KiB messages, each confirmed and acked. Medians; a line spans the slowest and fastest runs."
    axes = _axes("Messages a second through one queue on three nodes", note, 1.1 + 0.55 * len(bars))
    for text, broker, cell in bars:
        rates = [run.rate for run in cell.runs]
        axes.barh(text, cell.rate, 0.62, color=_OURS if broker == LEVERET else _THEIRS)
        axes.plot([min(rates), max(rates)], [text, text], color=_INK, linewidth=1.5)
        place = {"xytext": (7, 0), "textcoords": "offset points", "va": "center"}
        axes.annotate(f"{cell.rate:,.0f}", (max(rates), text), weight="bold", **place)
    axes.set(xticks=[], xmargin=0.16)
    axes.invert_yaxis()
    return axes.figure


def ratios(results: Results) -> Figure | None:
    found = {row.name: ratio for row in ROWS if (ratio := results.ratio(row.name, RABBITMQ, row.by_latency))}
    if not found:
        return None
    note = "Right of the line, Leveret is faster. † The client bounds the row."
    axes = _axes("Leveret's speed, as a multiple of RabbitMQ's", note, 1.2 + 0.23 * len(found))
    for name, ratio in sorted(found.items(), key=lambda each: each[1]):
        text = name + " †" * results.cell(name, LEVERET).client_bound
        bar = axes.barh(text, ratio - 1, 0.68, left=1, color=_OURS if ratio >= 1 else _BEHIND)
        axes.bar_label(bar, [f"{ratio:.{1 if ratio >= 1.1 else 2}f}"], padding=4, size=9.5)
    axes.axvline(1, color=_INK, linewidth=1)
    axes.set_xscale("log")
    axes.set(
        xlim=(min(1, *found.values()) / 1.6, max(1, *found.values()) * 1.6), ylim=(-0.7, len(found) - 0.3)
    )
    axes.tick_params(which="both", bottom=False, labelbottom=False, labelsize=9.5)
    return axes.figure


def draw(results: Results, directory: Path) -> None:
    with matplotlib.rc_context(_STYLE):
        for chart in (headline, ratios):
            if figure := chart(results):
                figure.savefig(directory / f"{chart.__name__}.svg", transparent=True, metadata={"Date": None})
