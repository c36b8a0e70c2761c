"""`leveret backup` and `leveret recover`."""

import os
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leveret.cli.options import JsonOption, UrlOption, connect
from leveret.cli.output import print_json, print_table
from leveret.cli.paths import ConfigOption, parse_directory
from leveret.model.errors import BrokerError, Code
from leveret.storage.files import sync_directory, synced

if TYPE_CHECKING:
    from leveret.storage.archive import Header

backup = typer.Typer(help="Back up a running cluster, and restore it into a new one.", no_args_is_help=True)
recover = typer.Typer(help="Get out of trouble that a cluster cannot heal by itself.", no_args_is_help=True)

Folder = Annotated[
    Path, typer.Argument(metavar="DIR", parser=parse_directory, help="The backup's local directory.")
]


@backup.command()
def create(folder: Folder, url: UrlOption = None, as_json: JsonOption = False) -> None:
    """Copy the users and every virtual host, each as of one moment, into a new directory, and verify it."""
    from rich.console import Console
    from rich.progress import Progress

    from leveret.server.restart_from import CATALOG_FILE, SUFFIX

    if folder.exists():
        raise typer.BadParameter(f"{folder} exists: a backup needs a new directory", param_hint="DIR")
    with connect(url) as client, Progress(console=Console(stderr=True), transient=True) as bars:
        names = {vhost.name: f"vhost-{number}{SUFFIX}" for number, vhost in enumerate(client.status().vhosts)}
        folder.mkdir(mode=0o700, parents=True)  # Only now, so that a wrong URL leaves nothing in the way.
        backup_id = secrets.token_hex(16)
        bar = bars.add_task("Backing up", total=len(names) + 1)

        def show(done: int, share: float) -> None:
            bars.update(bar, completed=done + share)

        for done, (vhost, name) in enumerate([*names.items(), ("", CATALOG_FILE)]):
            with synced(folder / name) as file:
                client.backup(backup_id, vhost, file.write, partial(show, done))
    for directory in (folder, folder.parent):
        sync_directory(directory)
    verify(folder, as_json)


@backup.command()
def verify(folder: Folder, as_json: JsonOption = False) -> None:
    """Read a whole backup, check it, and list its virtual hosts."""
    from leveret.server import restart_from

    with _offline():
        _list(restart_from.verify(folder), as_json)


@backup.command()
def restore(folder: Folder, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Fill one stopped node's empty data directory. Start it, and then the other nodes, empty too."""
    from leveret.server import restart_from

    with _offline():
        _list(restart_from.restore(folder, *_node(config)), as_json)


@recover.command()
def survivor(
    config: ConfigOption = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Do it. Without this, only say what may be lost.")
    ] = False,
) -> None:
    """Make a stopped node the first of a new cluster, when a majority is gone for good."""
    from leveret.server import restart_from

    with _offline():
        rows = [
            {
                "vhost": name,
                "may be lost": f"what was confirmed after {_time(time)}" if time else "everything in it",
            }
            for name, time in restart_from.survey(*_node(config)).items()
        ]
        print_table(rows, ("vhost", "may be lost"))
        typer.echo("\nMessages that were acked after those times may be delivered again.")
        if not yes:
            raise BrokerError(Code.CONFLICT, "nothing was changed: repeat this with --yes")
        restart_from.recover(*_node(config))
    typer.echo(
        "The old members are shut out. Start this node, and the others with new data directories. "
        "Keep their old ones: `leveret recover messages` reads what this node lacks from them."
    )


@recover.command("diverged")
def set_aside_diverged(config: ConfigOption = None) -> None:
    """Set aside a stopped node's history that differs from the cluster's. No message is deleted."""
    from leveret.server import salvage

    with _offline():
        target, vhosts = salvage.set_aside_diverged(*_node(config))
    typer.echo(
        f"The diverged history is kept in {target.absolute()}. Start the node: it copies the cluster's."
    )
    if vhosts:
        names = ", ".join(repr(vhost.name) for vhost in vhosts)
        typer.echo(f"Then publish the messages of {names} that only this history has:")
        typer.echo(f"  leveret recover messages {shlex.quote(str(target.absolute()))} --url URL")


@recover.command("messages")
def republish_messages(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="DIR",
            parser=parse_directory,
            help="A directory made by `recover diverged`, or a data directory that no node is using.",
        ),
    ],
    vhost_names: Annotated[
        list[str] | None, typer.Option("--vhost", metavar="NAME", help="Only this virtual host. Repeatable.")
    ] = None,
    url: UrlOption = None,
) -> None:
    """Publish the unacked messages in DIR to the queues of the same names in a running cluster."""
    from leveret.cli.republish import republish_queue
    from leveret.client import Client
    from leveret.client.url import DEFAULT_URL, Url
    from leveret.server import salvage

    rows = []
    with _offline(), salvage.open_stored_vhosts(source) as vhosts, connect(url) as administrator:
        if unknown := set(vhost_names or ()) - {vhost.name for vhost in vhosts}:
            raise BrokerError(Code.NOT_FOUND, f"{source} holds no virtual host {min(unknown)!r}")
        existing = {vhost.name for vhost in administrator.status().vhosts}
        try:
            for vhost in (each for each in vhosts if not vhost_names or each.name in vhost_names):
                if vhost.name not in existing:
                    administrator.administer("CreateVhost", name=vhost.name)
                with Client(replace(Url.parse(url or DEFAULT_URL), vhost=vhost.name)) as client:
                    for queue in salvage.read_queues(source, vhost):
                        if message_count := republish_queue(client, queue):
                            rows.append(
                                {"vhost": vhost.name, "queue": queue.name, "published": message_count}
                            )
        finally:
            print_table(rows, ("vhost", "queue", "published"))


@recover.command("skip-entry")
def skip_entry(
    vhost: str, index: Annotated[int, typer.Argument(min=1, max=2**62)], url: UrlOption = None
) -> None:
    """Pass over the log entry on which a virtual host has stopped. `leveret status` gives its index."""
    with connect(url) as client:
        client.skip_entry(vhost, index)


def _node(path: Path | None) -> tuple[Path, str]:
    from leveret.server.config import load

    config = load(path, os.environ)
    return Path(config.data_dir), config.name


@contextmanager
def _offline() -> Iterator[None]:
    import lmdb

    from leveret.server.config import ConfigError
    from leveret.storage.directory import DirectoryError
    from leveret.storage.store import DamagedError

    try:
        yield
    except (ConfigError, DirectoryError, DamagedError, lmdb.Error) as error:
        raise BrokerError(Code.INVALID, str(error)) from None


def _time(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="milliseconds")


def _list(headers: "list[Header]", as_json: bool) -> None:
    rows = [
        {"vhost": one.vhost, "as_of": _time(one.time), "index": one.index} for one in headers if one.vhost
    ]
    if as_json:
        print_json(rows)
    else:
        print_table(rows, ("vhost", "as_of", "index"))
