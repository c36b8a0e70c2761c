"""The results as Markdown."""

from benchmarks.results import LEVERET, NATS, RABBITMQ, Cell, Results, Run
from benchmarks.rows import ROWS, Row

_GROWTH = 1.3  # Less than this is within the noise of single runs.


def _line(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def _table(heads: list[str], lines: list[str]) -> str:
    return "\n".join([_line(heads), "|---" + "|--:" * (len(heads) - 1) + "|", *lines]) + "\n"


def _failure(cell: Cell) -> str:
    return " ".join(cell.failure.replace("|", "/").split())[:100]


def _figure(row: Row, cell: Cell | None) -> str:
    if cell is None or cell.failure:
        return _failure(cell) if cell else ""
    values = [run.p99 if row.by_latency else run.rate for run in cell.runs]
    middle = cell.p99 if row.by_latency else cell.rate
    spread = f" ±{50 * (max(values) - min(values)) / middle:.0f}%" if values[1:] else ""
    return (f"p99 {middle:.1f} ms" if row.by_latency else f"{middle:,.0f}") + spread


def comparison_line(results: Results, row: Row) -> str:
    cells, line = results.comparison[row.name], [row.name]
    line.append(_figure(row, cells.get(LEVERET)))
    for peer in (RABBITMQ, NATS):
        ratio = results.ratio(row.name, peer, row.by_latency)
        line += [_figure(row, cells.get(peer)), f"**{ratio:.{1 if ratio >= 1.1 else 2}f}**" if ratio else ""]
    ours, theirs = (results.cell(row.name, broker) for broker in (LEVERET, RABBITMQ))
    line.append(" / ".join(f"{cell.p99:.1f}" for cell in (ours, theirs) if ours and cell and cell.p99))
    for cell in (ours, theirs):
        line.append(f"{cell.client_cpu:.0%}{'†' * cell.client_bound} + {cell.node_cpu:.0%}" if cell else "")
    return _line(line)


def comparison(results: Results) -> str:
    heads = ["row", LEVERET, RABBITMQ, "ratio", NATS, "ratio", "p99 ms", "CPU, Leveret", "CPU, RabbitMQ"]
    return _table(
        heads, [comparison_line(results, row) for row in ROWS if row.name in results.comparison]
    ) + (
        "\nFigures are medians, a second, ± half the range. p99 is from publish to confirm, on Leveret and on"
        " RabbitMQ.\nCPU is the client's + the nodes', where 100% is one core. † marks a row that the client"
        " bounds: it took 80% of a core,\nor more than the nodes together.\n"
    )


def _growth_cells(small: Run, large: Run) -> list[str]:
    """How the time and the nodes' CPU for each message changed."""
    time = small.rate / large.rate
    cpu = time * sum(large.node_cpu) / sum(small.node_cpu) if any(small.node_cpu) else None
    verdict = "**grows**" if max(time, cpu or 0) > _GROWTH else ""
    return [f"{small.rate:,.0f}", f"{large.rate:,.0f}", f"{time:.2f}", f"{cpu:.2f}" if cpu else "", verdict]


def growth_line(results: Results, row: Row) -> str:
    cell = results.growth[row.name]
    if cell.failure:
        return _line([row.name, *[""] * 5, _failure(cell)])
    return _line([row.name, f"{cell.runs[0].count:,}", *_growth_cells(*cell.runs)])


def growth(results: Results) -> str:
    heads = ["a second", "at ten times", "time for each", "nodes' CPU for each", f"above {_GROWTH}"]
    longer = [growth_line(results, row) for row in ROWS if row.name in results.growth]
    runs = {name: cell.runs[-1] for name, cell in results.growth.items() if not cell.failure}
    wider = [
        _line([f"{row.tenfold_of} → {row.name}", *_growth_cells(runs[row.tenfold_of], runs[row.name])])
        for row in ROWS
        if row.name in runs and row.tenfold_of in runs
    ]
    text = _table(["ten times the messages", "usual count", *heads], longer)
    return text + "\n" + _table(["ten times as wide", *heads], wider) if wider else text
