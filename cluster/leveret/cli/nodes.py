"""`leveret node`: the cluster's members."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leveret.cli.confirmation import YesOption, require_confirmation, should_prompt
from leveret.cli.options import JsonOption, UrlOption, connect
from leveret.cli.output import print_json, print_table, record
from leveret.cli.paths import ConfigOption
from leveret.model.errors import BrokerError, Code

if TYPE_CHECKING:
    from leveret.client import Client
    from leveret.v1.membership_pb2 import NodeList

node = typer.Typer(help="Bootstrap, add, drain, remove and replace nodes.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME")]
Address = Annotated[str, typer.Argument(metavar="HOST[:PORT]", help="Where the others reach its peer port.")]
Wait = Annotated[bool, typer.Option("--wait", help="Return when the cluster has finished.")]

_POLL = 0.2
_FAULT_TOLERANT_REPLICAS = 3


@node.command("list")
def list_nodes(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """Show the nodes, where each virtual host lives, and what is still moving."""
    with connect(url) as client:
        view = record(client.nodes())
    if as_json:
        print_json(view)
        return
    print_table(view["nodes"], ("name", "state", "up", "address", "replicas", "leading"))
    typer.echo()
    vhosts = [vhost | {"vhost": vhost["name"]} for vhost in view["vhosts"]]
    print_table(vhosts, ("vhost", "replicas", "nodes", "leaving", "moving"))
    if view["pending"]:
        typer.echo("\nPending: " + "; ".join(view["pending"]))


@node.command()
def bootstrap(config: ConfigOption = None) -> None:
    """Let an empty node that has a secret and no peers form a new cluster. Run it once, on the node's host.

    The node may be running or stopped.
    """
    from leveret.server.config import ConfigError, load
    from leveret.storage.bootstrap import allow_bootstrap
    from leveret.storage.directory import has_stored_groups

    try:
        settings = load(config, os.environ)
    except ConfigError as error:
        raise BrokerError(Code.INVALID, str(error)) from None
    data_directory = Path(settings.data_dir).absolute()
    if not settings.secret or settings.peer_addresses():
        raise BrokerError(
            Code.INVALID,
            f"{settings.name} has {'peers' if settings.secret else 'no secret'} in these settings, so it "
            "needs no bootstrap: pass the --config and LEVERET_* variables that the node runs with",
        )
    if has_stored_groups(data_directory):
        raise BrokerError(Code.CONFLICT, f"{data_directory} already belongs to a cluster")
    allow_bootstrap(data_directory)
    typer.echo(f"{settings.name} will form a new cluster in {data_directory}.")


@node.command()
def add(name: Name, address: Address, wait: Wait = False, url: UrlOption = None) -> None:
    """Invite a node. It joins when it is started with the cluster's secret and an empty data directory."""
    _change(url, wait, lambda client: client.add_node(name, address))
    typer.echo(f"Write {name} into `peers` on every node, for the day that one of them loses its data.")


@node.command()
def drain(name: Name, wait: Wait = False, url: UrlOption = None) -> None:
    """Move leadership and replicas off a node, and report it as not ready. Its clients stay."""
    _change(url, wait, lambda client: client.drain_node(name))


@node.command()
def resume(name: Name, wait: Wait = False, url: UrlOption = None) -> None:
    """Call off a drain, or a removal that has not finished."""
    _change(url, wait, lambda client: client.resume_node(name))


@node.command()
def remove(name: Name, wait: Wait = False, yes: YesOption = False, url: UrlOption = None) -> None:
    """Move a node's replicas away, close its clients, and shut it out for good. It may be dead."""
    if should_prompt(yes):
        require_confirmation(f"This moves the replicas off {name}, and shuts its data out for good")
    _change(url, wait, lambda client: client.remove_node(name), name)


@node.command()
def replace(
    name: Name,
    successor: Annotated[str, typer.Argument(metavar="NEW_NAME")],
    address: Address,
    wait: Wait = False,
    url: UrlOption = None,
) -> None:
    """Invite a new node, and remove the old one once the new one has joined."""
    _change(url, wait, lambda client: client.replace_node(name, successor, address), name)


@node.command()
def replicas(
    vhost: Annotated[str, typer.Argument(metavar="VHOST")],
    count: Annotated[int, typer.Argument(metavar="COUNT", min=1, max=15)],
    wait: Wait = False,
    yes: YesOption = False,
    url: UrlOption = None,
) -> None:
    """Set on how many nodes a virtual host lives."""

    def change(client: "Client") -> "NodeList":
        if count < _FAULT_TOLERANT_REPLICAS and should_prompt(yes):
            current = max(
                (len(each.nodes) for each in client.nodes().vhosts if each.name == vhost), default=0
            )
            if count < current:
                require_confirmation(
                    f"This deletes {current - count} of the {current} replicas of {vhost!r}, "
                    "which then cannot survive the loss of a disk"
                )
        view = client.set_replicas(vhost, count)
        _warn_of_too_few_nodes(view, vhost, count)
        return view

    _change(url, wait, change)


def _warn_of_too_few_nodes(view: "NodeList", vhost: str, count: int) -> None:
    holders = {name for one in view.vhosts if one.name == vhost for name in one.nodes}
    members = [one for one in view.nodes if one.state not in ("invited", "removing")]
    # A node that is down or drained keeps a replica, but is given none.
    room = sum(one.name in holders or (one.up and one.state == "active") for one in members)
    if room < count:
        until = "more nodes join" + " or return to service" * (room < len(members))
        text = f"{vhost!r} can have only {room} of its {count} replicas until {until}"
        typer.echo(f"leveret: warning: {text}", err=True)


def _change(url: str | None, wait: bool, call: Callable[["Client"], "NodeList"], leaving: str = "") -> None:
    with connect(url) as client:
        pending, said = call(client).pending, set[str]()
        while pending:
            for step in pending:
                if step not in said:
                    typer.echo(step)
            said = set(pending)
            if not wait:
                typer.echo("The cluster carries on by itself: see `leveret node list`.")
                return
            time.sleep(_POLL)
            try:
                pending = client.nodes().pending
            except BrokerError as error:
                if not leaving or error.code != Code.NOT_FOUND:
                    raise
                break  # The node that answers is the one that has gone.
    typer.echo("Done.")
