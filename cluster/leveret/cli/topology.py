"""`leveret queue`, `leveret exchange` and `leveret binding`."""

from typing import Annotated

import typer

from leveret.cli.confirmation import (
    QUEUED_STATES,
    YesOption,
    describe_messages,
    require_confirmation,
    should_prompt,
)
from leveret.cli.options import (
    ArgumentsOption,
    JsonOption,
    UrlOption,
    connect,
    parse_url,
    settings_of,
    table_of,
)
from leveret.cli.output import print_json, print_records, print_table, record
from leveret.model.errors import BrokerError, Code
from leveret.model.spelling import EXCHANGE_KEYS, QUEUE_KEYS

queue = typer.Typer(help="Declare, inspect, change and delete queues.", no_args_is_help=True)
exchange = typer.Typer(help="Declare, list and delete exchanges.", no_args_is_help=True)
binding = typer.Typer(help="Route from exchanges to queues and to other exchanges.", no_args_is_help=True)

_QUEUE_COLUMNS = ("name", "ready", "waiting", "held", "delayed", "parked", "consumers", "paused", "arguments")

Key = Annotated[str, typer.Option(help="The routing key, or a topic pattern.")]
ToExchange = Annotated[bool, typer.Option("--to-exchange", help="DESTINATION is an exchange.")]


@queue.command("declare")
def declare_queue(
    name: str,
    auto_delete: Annotated[bool, typer.Option("--auto-delete", help="Goes with its last consumer.")] = False,
    argument: ArgumentsOption = None,
    url: UrlOption = None,
) -> None:
    """Create a queue, or check that it exists with these settings."""
    arguments = settings_of(argument, QUEUE_KEYS)
    with connect(url) as client:
        declared = client.declare_queue(name, auto_delete=auto_delete, arguments=arguments)
    typer.echo(f"queue {declared.name!r} is declared, with {declared.ready} messages ready")


@queue.command("list")
def list_queues(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """List the queues, with their counts."""
    with connect(url) as client:
        print_records(client.queues(), _QUEUE_COLUMNS, as_json)


@queue.command("show")
def show_queue(name: str, url: UrlOption = None, as_json: JsonOption = False) -> None:
    """Show one queue's settings and counts."""
    with connect(url) as client:
        found = record(client.get_queue(name))
    if as_json:
        print_json(found)
    else:
        print_table([{"field": field, "value": value} for field, value in found.items()], ("field", "value"))


@queue.command("update")
def update_queue(
    name: str, argument: ArgumentsOption = None, yes: YesOption = False, url: UrlOption = None
) -> None:
    """Change a queue's arguments in place. NAME=null removes one."""
    arguments = settings_of(argument, QUEUE_KEYS)
    with connect(url) as client:
        if should_prompt(yes):
            from leveret.cli.settings_change import confirm_queue_update

            confirm_queue_update(client, parse_url(url).vhost, name, arguments)
        print_records([client.update_queue(name, arguments)], _QUEUE_COLUMNS, as_json=False)


@queue.command("pause")
def pause_queue(name: str, url: UrlOption = None) -> None:
    """Stop a queue's deliveries. It still takes publishes and acks."""
    with connect(url) as client:
        client.update_queue(name, paused=True)


@queue.command("resume")
def resume_queue(name: str, url: UrlOption = None) -> None:
    """Let a paused queue deliver again."""
    with connect(url) as client:
        client.update_queue(name, paused=False)


@queue.command("purge")
def purge_queue(name: str, yes: YesOption = False, url: UrlOption = None) -> None:
    """Discard every message that no consumer holds."""
    with connect(url) as client:
        if should_prompt(yes) and (messages := describe_messages([client.get_queue(name)], QUEUED_STATES)):
            require_confirmation(f"This discards {messages} from queue {name!r}")
        typer.echo(f"{client.purge_queue(name)} messages discarded")


@queue.command("delete")
def delete_queue(
    name: str,
    if_unused: Annotated[bool, typer.Option("--if-unused", help="Fail if it has consumers.")] = False,
    if_empty: Annotated[bool, typer.Option("--if-empty", help="Fail if it has messages.")] = False,
    yes: YesOption = False,
    url: UrlOption = None,
) -> None:
    """Delete a queue, with its messages and bindings."""
    with connect(url) as client:
        # The broker's own condition is AMQP's, which leaves out what is delivered and not yet acked.
        state = client.get_queue(name)
        if if_empty and state.held:
            raise BrokerError(Code.CONFLICT, f"queue {name!r} not empty: {state.held} held and not yet acked")
        will_fail = (if_empty and describe_messages([state], QUEUED_STATES)) or (
            if_unused and state.consumers
        )
        if should_prompt(yes) and not will_fail and (messages := describe_messages([state])):
            require_confirmation(f"This deletes queue {name!r} with {messages}")
        typer.echo(f"{client.delete_queue(name, if_unused=if_unused, if_empty=if_empty)} messages discarded")


@exchange.command("declare")
def declare_exchange(
    name: str,
    kind: Annotated[
        str, typer.Option("--type", help="direct, fanout, topic, headers or x-consistent-hash.")
    ] = "direct",
    auto_delete: Annotated[bool, typer.Option("--auto-delete", help="Goes with its last binding.")] = False,
    internal: Annotated[bool, typer.Option("--internal", help="Only exchanges may send to it.")] = False,
    argument: ArgumentsOption = None,
    url: UrlOption = None,
) -> None:
    """Create an exchange, or check that it exists with these settings."""
    arguments = settings_of(argument, EXCHANGE_KEYS)
    with connect(url) as client:
        client.declare_exchange(name, kind, auto_delete=auto_delete, internal=internal, arguments=arguments)


@exchange.command("list")
def list_exchanges(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """List the exchanges."""
    with connect(url) as client:
        print_records(client.exchanges(), ("name", "type", "auto_delete", "internal", "arguments"), as_json)


@exchange.command("delete")
def delete_exchange(
    name: str,
    if_unused: Annotated[bool, typer.Option("--if-unused", help="Fail if it has bindings.")] = False,
    url: UrlOption = None,
) -> None:
    """Delete an exchange, with its bindings."""
    with connect(url) as client:
        client.delete_exchange(name, if_unused=if_unused)


@binding.command("add")
def add_binding(
    source: str,
    destination: str,
    key: Key = "",
    to_exchange: ToExchange = False,
    argument: ArgumentsOption = None,
    url: UrlOption = None,
) -> None:
    """Route from the exchange SOURCE to the queue DESTINATION."""
    with connect(url) as client:
        client.bind(source, destination, key, match=table_of(argument), to_exchange=to_exchange)


@binding.command("remove")
def remove_binding(
    source: str,
    destination: str,
    key: Key = "",
    to_exchange: ToExchange = False,
    argument: ArgumentsOption = None,
    url: UrlOption = None,
) -> None:
    """Remove the binding that was added with these same words."""
    with connect(url) as client:
        client.unbind(source, destination, key, match=table_of(argument), to_exchange=to_exchange)


@binding.command("list")
def list_bindings(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """List the bindings."""
    with connect(url) as client:
        print_records(client.bindings(), ("source", "queue", "exchange", "routing_key", "arguments"), as_json)
