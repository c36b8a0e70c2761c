"""The tree of commands, and the one place where an error becomes a message and an exit status."""

import os
import signal
import sys
from typing import Annotated

import typer

from leveret.cli import (
    access,
    bench,
    contents,
    demo,
    messages,
    move_in,
    nodes,
    policies,
    rescue,
    serve,
    status,
    tls,
    top,
    topology,
)
from leveret.model.errors import BrokerError

app = typer.Typer(
    help="A replicated message broker that never loses a confirmed message.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # They would print local variables, which may hold a password.
    rich_markup_mode=None,
)
for command in (
    serve.serve,
    serve.local,
    demo.demo,
    messages.publish,
    messages.consume,
    status.status,
    status.audit,
    top.top,
    move_in.move_in,
    bench.bench,
    tls.tls,
):
    app.command()(command)
app.add_typer(nodes.node, name="node")
app.add_typer(topology.queue, name="queue")
app.add_typer(contents.message, name="message")
app.add_typer(policies.policy, name="policy")
app.add_typer(access.vhost, name="vhost")
app.add_typer(access.user, name="user")
app.add_typer(access.permission, name="permission")
app.add_typer(access.limit, name="limit")
app.add_typer(access.connection, name="connection")
app.add_typer(policies.definitions, name="definitions")
app.add_typer(rescue.backup, name="backup")
app.add_typer(rescue.recover, name="recover")
app.add_typer(topology.exchange, name="exchange")
app.add_typer(topology.binding, name="binding")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"leveret {version('leveret')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def run() -> None:
    os.environ.setdefault(
        "GRPC_VERBOSITY", "NONE"
    )  # The log of grpcio, with which `local` asks its nodes, repeats the errors.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as for Ctrl-C.
    try:
        app(prog_name="leveret")
    except (BrokerError, OSError) as error:
        sys.exit(f"leveret: {error}")
    except UnicodeEncodeError as error:
        sys.exit(f"leveret: {error.object[:80]!r} is not valid {error.encoding}")
