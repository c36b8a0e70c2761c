"""`leveret move-in`: a queue's messages, from a live RabbitMQ."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from leveret.cli.options import UrlOption, connect
from leveret.cli.signals import defer_signals
from leveret.model.errors import BrokerError, Code

if TYPE_CHECKING:
    from leveret.cli.amqp_source import Source
    from leveret.client import Client


def move_in(
    queue: str,
    source: Annotated[
        str,
        typer.Option("--from", envvar="LEVERET_FROM", metavar="URL", help="amqp://USER:PASSWORD@HOST/VHOST"),
    ],
    to: Annotated[
        str | None, typer.Option(metavar="QUEUE", help="The queue here, if its name differs.")
    ] = None,
    drop_user_id: Annotated[
        bool, typer.Option("--drop-user-id", help="Remove that property from each message.")
    ] = False,
    url: UrlOption = None,
) -> None:
    """Move messages from a RabbitMQ queue until it is empty, acking each there once it is safe here."""
    from rich.console import Console
    from rich.progress import Progress

    from leveret.cli.amqp_source import Source
    from leveret.cli.move_source import SourceQueue
    from leveret.cli.move_target import ORIGINAL_DEDUPLICATION_ID, TargetQueue
    from leveret.cli.mover import Mover

    try:
        other = Source(source)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--from") from None
    with (
        defer_signals() as is_interrupted,
        connect(url) as client,
        Progress(console=Console(stderr=True), transient=True) as bars,
    ):
        target_queue = TargetQueue(client, to or queue, drop_user_id, is_interrupted)
        if (to or queue) == queue and _is_same_vhost(other, client):
            raise typer.BadParameter("it is the same queue as the one to move to", param_hint="--from")
        source_queue = SourceQueue(other, source, queue)
        target_queue.check_can_accept(source_queue.initial_count)
        bar = bars.add_task("Moving", total=source_queue.initial_count)
        mover = Mover(client, source_queue, target_queue, is_interrupted, _print_warning)
        try:
            while mover.move_batch():
                bars.update(bar, completed=mover.moved_count)
        except BaseException:
            with suppress(BrokerError, OSError):  # The first error is the cause.
                other.close()
            raise
        else:
            other.close()
        finally:
            bars.stop()
            typer.echo(f"moved {mover.moved_count} messages")
            if count := target_queue.renamed_id_count:
                _print_warning(f"{count} repeated ids were moved to the header {ORIGINAL_DEDUPLICATION_ID}")
    if mover.refused_count:
        text = f"{mover.refused_count} messages were refused, so the source queue is not empty"
        raise BrokerError(Code.INVALID, text)


def _print_warning(text: str) -> None:
    with suppress(OSError):  # After SIGHUP the terminal is gone, and the batch must still be settled.
        print(f"leveret: {text}", file=sys.stderr)


def _is_same_vhost(other: "Source", client: "Client") -> bool:
    """Addresses cannot tell, since a cluster has many. A queue that is made there and seen here can."""
    if not other.is_leveret:
        return False
    try:
        client.get_queue(other.call("queue.declare", exclusive=True)["queue"])
    except BrokerError as error:
        if error.code != Code.NOT_FOUND:
            raise
        return False
    return True
