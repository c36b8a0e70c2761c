"""Runs each row on three nodes of Leveret, RabbitMQ and NATS in turn, and checks every message.

Each row is saved in OUT/results.json when it ends, in place of its earlier figures from the same brokers. The
tables and charts in OUT are drawn from all that the file holds. The nodes keep their data under TMPDIR.
"""

import argparse
import re
import resource
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import uvloop

from benchmarks import charts, runner, tables
from benchmarks.brokers import Leveret, Nats, RabbitMq
from benchmarks.results import LEVERET, Results
from benchmarks.rows import ROWS, Row


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--rabbitmq", type=Path, metavar="PREFIX", help="where conda-forge's rabbitmq-server is installed")
    add("--nats", type=Path, metavar="PROGRAM", help="nats-server")
    add("--rows", type=re.compile, default="", help="a regular expression that the rows' names must match")
    add("--rounds", type=int, default=3)
    add("--scale", type=float, default=1, help="multiplies the length of each run")
    add("--patience", type=float, default=60, help="seconds after which a set-up or a run has failed")
    add("--out", type=Path, default=Path("build/benchmarks"), help="default: %(default)s")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--growth", action="store_true", help="run Leveret alone, at the usual size and at ten times that")
    mode("--redraw", action="store_true", help="measure nothing")
    options = parser.parse_args()
    options.rows = [row for row in ROWS if options.rows.search(row.name)]
    if not options.rows:
        parser.error("--rows matches none of: " + "; ".join(row.name for row in ROWS))
    if min(options.rounds, options.scale, options.patience) <= 0:
        parser.error("--rounds, --scale and --patience must be above 0")
    if options.rabbitmq and not (options.rabbitmq / "lib/rabbitmq/sbin").is_dir():
        parser.error(f"--rabbitmq: {options.rabbitmq} has no lib/rabbitmq/sbin")
    return options


async def _measure(options: argparse.Namespace, results: Results, path: Path) -> list[Row]:
    """Returns the rows that Leveret failed."""
    brokers, failed = [Leveret()], []
    brokers += [RabbitMq(options.rabbitmq.resolve())] if options.rabbitmq else []
    brokers += [Nats(options.nats)] if options.nats else []
    with ExitStack() as running:
        for broker in brokers:
            running.callback(broker.stop)
        for row in options.rows:
            if options.growth:
                ours = results.growth[row.name] = await runner.grow(
                    row, brokers[0], options.scale, options.patience
                )
            else:
                cells = await runner.compare(row, brokers, options.rounds, options.scale, options.patience)
                results.comparison.setdefault(row.name, {}).update(cells)
                ours = cells[LEVERET]
            results.save(path)
            failed += [row] if ours.failure else []
            line = tables.growth_line if options.growth else tables.comparison_line
            print(line(results, row), file=sys.stderr)
    return failed


def main() -> None:
    options = _options()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # So that the servers stop.
    options.out.mkdir(parents=True, exist_ok=True)
    results = Results.load(path := options.out / "results.json")
    failed = [] if options.redraw else uvloop.run(_measure(options, results, path))
    for table, measured in ((tables.comparison, results.comparison), (tables.growth, results.growth)):
        if measured:
            (options.out / f"{table.__name__}.md").write_text(text := table(results), "utf-8")
            print(text)
    charts.draw(results, options.out)
    if failed:
        sys.exit("Leveret failed: " + "; ".join(row.name for row in failed))


main()
