"""`leveret top`: the busiest queues, live."""

import time
from itertools import count
from typing import Annotated, Any

import typer

from leveret.cli.options import UrlOption, connect
from leveret.cli.output import print_table, record

_RATES = {"published": "in/s", "delivered": "out/s", "acked": "acks/s"}
_COLUMNS = ("name", *_RATES.values(), "ready", "held", "delayed", "parked", "consumers")


def top(
    interval: Annotated[float, typer.Option(min=0.1, metavar="SECONDS")] = 1,
    rows: Annotated[int, typer.Option(min=1, help="How many queues to show.")] = 20,
    frames: Annotated[int | None, typer.Option(min=1, help="Stop after this many updates.")] = None,
    url: UrlOption = None,
) -> None:
    """Show the nodes, and the busiest and deepest queues of the URL's virtual host, until Ctrl-C."""
    from rich.console import Console

    with connect(url) as client:
        before, then = {queue.name: queue for queue in client.queues()}, time.monotonic()
        for _ in range(frames) if frames else count():
            time.sleep(interval)
            status, queues, now = client.status(), client.queues(), time.monotonic()
            table = [_row(queue, before.get(queue.name), now - then) for queue in queues]
            table.sort(key=lambda row: (-row["in/s"] - row["out/s"], -row["ready"], row["name"]))
            before, then = {queue.name: queue for queue in queues}, now
            Console().clear()
            typer.echo("  ".join(f"{node.name} {'up' if node.up else 'DOWN'}" for node in status.nodes))
            typer.echo(f"Publishers are blocked: {status.blocked}\n" if status.blocked else "")
            print_table(table[:rows], _COLUMNS)


def _row(queue: Any, earlier: Any, seconds: float) -> dict[str, Any]:
    def rate(counter: str) -> int:
        return max(0, round((queue.totals[counter] - earlier.totals[counter]) / seconds))

    return record(queue) | {column: rate(counter) if earlier else 0 for counter, column in _RATES.items()}
