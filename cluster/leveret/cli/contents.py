"""`leveret message`: what is inside a queue."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from leveret.cli.confirmation import (
    QUEUED_STATES,
    YesOption,
    format_message_count,
    get_queue_length,
    require_confirmation,
    should_prompt,
)
from leveret.cli.options import (
    POSITIONS,
    HeadersOption,
    JsonOption,
    UrlOption,
    connect,
    position_of,
    table_of,
)
from leveret.cli.output import print_json, print_table, record

if TYPE_CHECKING:
    from leveret.client import Client

message = typer.Typer(
    help="Browse, redrive, delete, release and replay a queue's messages.", no_args_is_help=True
)

_SHOWN_BYTES = 60
_LARGEST_ID = 2**62

Ids = Annotated[list[int] | None, typer.Argument(min=0, max=_LARGEST_ID, help="From `leveret message list`.")]
State = Annotated[str, typer.Option(help="All that are ready, waiting, delayed or parked.")]


@message.command("list")
def list_messages(
    queue: str,
    state: Annotated[
        list[str] | None, typer.Option(help="ready, waiting, held, delayed, parked or retained. Repeatable.")
    ] = None,
    start: Annotated[int, typer.Option("--from", min=0, max=_LARGEST_ID, help="The lowest id.")] = 0,
    count: Annotated[int, typer.Option(min=1, help="At most this many.")] = 20,
    key: Annotated[str | None, typer.Option(help="Only with this routing key.")] = None,
    header: HeadersOption = None,
    contains: Annotated[str, typer.Option(help="Only with this in the body.")] = "",
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a queue's messages, and change nothing."""
    from msgspec import structs

    with connect(url) as client:
        found = client.browse(
            queue,
            states=state or (),
            start=start,
            count=count,
            key=key,
            headers=table_of(header),
            contains=os.fsencode(contains),
        )
    records = []
    for each in found:
        given = structs.asdict(each.properties).items()
        properties = {name: value for name, value in given if value is not None and name != "headers"}
        records.append(structs.asdict(each) | {"headers": each.headers, "properties": properties})
        del records[-1]["serialized_properties"]
    if as_json:
        print_json(records)
        return
    for row, each in zip(records, found, strict=True):
        more = "..." if len(each.body) > _SHOWN_BYTES else ""
        row["body"] = each.body[:_SHOWN_BYTES].decode(errors="backslashreplace") + more
    print_table(records, ("id", "state", "key", "delivery_count", "reason", "holder", "body"))


@message.command()
def redrive(
    queue: str,
    ids: Ids = None,
    state: State = "",
    target: Annotated[
        str | None, typer.Option("--to", metavar="QUEUE", help="Move them to this queue.")
    ] = None,
    yes: YesOption = False,
    url: UrlOption = None,
) -> None:
    """Make parked or delayed messages ready, or send dead letters back where they came from."""
    with connect(url) as client:
        if should_prompt(yes) and target not in (None, queue):
            _confirm_overflow(client, target, _count_selected(client, queue, ids, state))
        typer.echo(f"{client.redrive(queue, ids or (), state=state, target=target)} messages redriven")


def _count_selected(client: "Client", queue: str, ids: list[int] | None, state: str) -> int:
    return getattr(client.get_queue(queue), state) if state in QUEUED_STATES else len(set(ids or ()))


def _confirm_overflow(client: "Client", name: str, arriving_count: int) -> None:
    """Asks if `arriving_count` more messages would make queue `name` drop its oldest."""
    queue = client.get_queue(name)
    settings = record(queue)["effective_settings"]
    if settings["overflow"] == "drop-head" and settings["type"] != "stream" and "max_length" in settings:
        excess_count = get_queue_length(queue) + arriving_count - settings["max_length"]
        if excess_count > 0:
            messages = format_message_count(excess_count)
            require_confirmation(f"This exceeds the length limit of queue {name!r}, which drops {messages}")


@message.command()
def delete(
    queue: str, ids: Ids = None, state: State = "", yes: YesOption = False, url: UrlOption = None
) -> None:
    """Delete messages, which also cancels delayed ones."""
    with connect(url) as client:
        if should_prompt(yes) and (count := _count_selected(client, queue, ids, state)):
            require_confirmation(f"This discards {format_message_count(count)} from queue {queue!r}")
        typer.echo(f"{client.discard(queue, ids or (), state=state)} messages discarded")


@message.command()
def release(
    queue: str, ids: Annotated[list[int], typer.Argument(min=0, max=_LARGEST_ID)], url: UrlOption = None
) -> None:
    """Take held messages from their consumers, and make them ready."""
    with connect(url) as client:
        client.release(queue, ids)


@message.command()
def rewind(
    queue: str, position: Annotated[str, typer.Argument(help=POSITIONS)], url: UrlOption = None
) -> None:
    """Make a queue's retained messages ready again."""
    with connect(url) as client:
        typer.echo(f"{client.rewind(queue, position_of(position))} messages are ready again")
