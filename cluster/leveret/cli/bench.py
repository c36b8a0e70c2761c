"""`leveret bench`: its options and its report. The load itself is in load.py."""

from typing import Annotated, Any

import typer

from leveret.cli.options import JsonOption, UrlOption, parse_url
from leveret.cli.output import print_json
from leveret.model.limits import HELD_MESSAGES, REQUEST_BYTES, REQUEST_MESSAGES, MiB


def bench(
    duration: Annotated[float, typer.Option(min=0.01, metavar="SECONDS", help="How long to publish.")] = 10,
    count: Annotated[
        int | None, typer.Option(min=1, help="Publish this many, however long it takes.")
    ] = None,
    size: Annotated[int, typer.Option(min=16, max=REQUEST_BYTES, help="Bytes in a body.")] = 1024,
    batch: Annotated[int, typer.Option(min=1, max=REQUEST_MESSAGES, help="Messages in a request.")] = 500,
    window: Annotated[
        int, typer.Option(min=1, max=HELD_MESSAGES, help="The most unconfirmed, and the most unacked.")
    ] = 4000,
    queues: Annotated[int, typer.Option(min=1, max=10_000, help="Spread the messages over this many.")] = 1,
    keys: Annotated[
        int,
        typer.Option(min=0, max=1_000_000, help="Publish to a topic exchange, with this many keys in turn."),
    ] = 0,
    fanout: Annotated[bool, typer.Option("--fanout", help="Send each message to every queue.")] = False,
    rate: Annotated[int | None, typer.Option(min=1, help="Publish only this many a second.")] = None,
    fill: Annotated[bool, typer.Option("--fill", help="Only publish, and keep the queues.")] = False,
    drain: Annotated[bool, typer.Option("--drain", help="Only consume what --fill left.")] = False,
    name: Annotated[
        str | None, typer.Option(help="The start of the queues' names. Random, but for --fill and --drain.")
    ] = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure messages a second, from publish to committed ack, and check every body.

    The publisher uses the URL's first node, and the consumers another.
    """
    import secrets

    import uvloop

    from leveret.cli.load import Workload, measure

    if (fill and drain) or (fanout and keys):
        raise typer.BadParameter("--fill excludes --drain, and --fanout excludes --keys")
    address = parse_url(url)
    workload = Workload(
        name=name or ("bench" if fill or drain else f"bench-{secrets.token_hex(4)}"),
        duration=duration,
        count=count,
        size=size,
        batch=max(1, min(batch, window, MiB // size)),
        window=max(1, min(window, 16 * MiB // size)),
        queues=queues,
        keys=keys,
        fanout=fanout,
        pace=rate,
        publish=not drain,
        consume=not fill,
    )
    report = uvloop.run(measure(address, workload))
    if as_json:
        print_json(report)
    else:
        _print_report(report)


def _print_report(report: dict[str, Any]) -> None:
    typer.echo(
        "{rate:,} messages a second: {published:,} confirmed and {consumed:,} acked in {seconds:.1f} s\n"
        "{size:,} bytes a body, {batch:,} a request, window {window:,}, queues {queues:,}\n"
        "publisher on {publisher}, consumers on {consumer}; {redelivered:,} redelivered".format(**report)
    )
    for name in ("confirm", "delivery"):
        if percentiles := report[f"{name}_ms"]:
            typer.echo(f"{name} latency, ms: " + ", ".join(f"{k} {v}" for k, v in percentiles.items()))
