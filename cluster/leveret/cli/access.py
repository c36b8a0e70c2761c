"""`leveret vhost`, `leveret user`, `leveret permission`, `leveret limit` and `leveret connection`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from leveret.cli.confirmation import YesOption, format_message_count, require_confirmation, should_prompt
from leveret.cli.options import JsonOption, UrlOption, administer, check_spelling
from leveret.cli.output import print_json, print_records, print_table
from leveret.cli.paths import ConfigOption
from leveret.model.errors import BrokerError, Code
from leveret.model.names import check_named

vhost = typer.Typer(help="Add, list, protect and delete virtual hosts.", no_args_is_help=True)
user = typer.Typer(help="Add, change, list and delete users.", no_args_is_help=True)
permission = typer.Typer(help="Say what a user may do in a virtual host.", no_args_is_help=True)
limit = typer.Typer(
    help="Limit the connections, channels and queues of a virtual host or user.", no_args_is_help=True
)
connection = typer.Typer(help="List and close the clients' connections.", no_args_is_help=True)

_TAGS = ("management", "policymaker", "monitoring", "administrator", "impersonator")

Pattern = Annotated[str, typer.Option(metavar="REGEX", help="The names that it covers. Empty is none.")]


@vhost.command("list")
def list_vhosts(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """List the virtual hosts."""
    vhosts = administer(url, "ListVhosts")
    # The key and its column appear only where they apply.
    rows = [
        {"name": name, "protected_from_deletion": True} if name in vhosts.protected_names else {"name": name}
        for name in vhosts.names
    ]
    if as_json:
        print_json(rows)
    else:
        columns = ("name", "protected_from_deletion") if vhosts.protected_names else ("name",)
        print_table([{"protected_from_deletion": False} | row for row in rows], columns)


@vhost.command("add")
def add_vhost(name: str, url: UrlOption = None) -> None:
    """Create a virtual host, in which you get every permission."""
    administer(url, "CreateVhost", name=name)


@vhost.command("delete")
def delete_vhost(name: str, yes: YesOption = False, url: UrlOption = None) -> None:
    """Delete a virtual host, with all its queues and messages."""
    if should_prompt(yes) and not (summary := administer(url, "GetVhost", name=name)).protected_from_deletion:
        if not summary.HasField("message_count"):
            require_confirmation(
                f"Virtual host {name!r} is unavailable. This deletes it with all its messages"
            )
        elif summary.message_count:
            messages = format_message_count(summary.message_count)
            require_confirmation(f"This deletes virtual host {name!r} with {messages}")
    administer(url, "DeleteVhost", name=name)


@vhost.command("protect")
def protect_vhost(name: str, url: UrlOption = None) -> None:
    """Protect a virtual host from deletion."""
    administer(url, "SetVhostProtection", vhost=name, protected_from_deletion=True)


@vhost.command("unprotect")
def unprotect_vhost(name: str, url: UrlOption = None) -> None:
    """Allow a protected virtual host to be deleted."""
    administer(url, "SetVhostProtection", vhost=name, protected_from_deletion=False)


@user.command("list")
def list_users(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """List the users and their tags."""
    print_records(administer(url, "ListUsers").users, ("name", "tags"), as_json)


@user.command("set")
def set_user(
    name: str,
    password: Annotated[
        bool, typer.Option("--password", help="Ask for one, or read it from a pipe.")
    ] = False,
    no_password: Annotated[
        bool, typer.Option("--no-password", help="The user can log in only with a certificate.")
    ] = False,
    tags: Annotated[str | None, typer.Option(metavar="A,B", help="Replaces them. Empty is none.")] = None,
    url: UrlOption = None,
) -> None:
    """Create or change a user. A new one can use no virtual host until it has a permission."""
    chosen = [tag.strip() for tag in (tags or "").split(",") if tag.strip()]
    check_spelling(chosen, _TAGS)
    if password and no_password:
        raise typer.BadParameter("--password excludes --no-password")
    secret = _read_password() if password else "" if no_password else None
    administer(url, "SetUser", name=name, password=secret, tags=chosen, set_tags=tags is not None)


@user.command("reset-password")
def reset_password(name: str, config: ConfigOption = None) -> None:
    """Set a user's password without a login. Run it on a node's host, as root or as the node's user."""
    import asyncio

    from leveret.node.passwords import hash_password
    from leveret.server.config import ConfigError, load
    from leveret.storage.password_reset_file import send_request

    check_named("user name", name)
    try:
        data_directory = Path(load(config, os.environ).data_dir)
    except ConfigError as error:
        raise BrokerError(Code.INVALID, str(error)) from None
    send_request(data_directory, name, asyncio.run(hash_password(_read_password())))
    typer.echo(f"The password of {name!r} has been changed.")


def _read_password() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    if line := sys.stdin.readline().removeprefix("\ufeff").rstrip("\r\n"):
        return line
    raise typer.BadParameter("standard input has no password")


@user.command("delete")
def delete_user(name: str, url: UrlOption = None) -> None:
    """Delete a user."""
    administer(url, "DeleteUser", name=name)


@permission.command("list")
def list_permissions(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """List every user's permissions."""
    granted = [one for account in administer(url, "ListUsers").users for one in account.permissions]
    print_records(granted, ("user", "vhost", "configure", "write", "read"), as_json)


@permission.command("set")
def set_permission(
    user: str,
    vhost: str,
    configure: Pattern = "",
    write: Pattern = "",
    read: Pattern = "",
    url: UrlOption = None,
) -> None:
    """Replace what a user may do in a virtual host. '.*' covers every name."""
    administer(url, "SetPermission", user=user, vhost=vhost, configure=configure, write=write, read=read)


@permission.command("delete")
def delete_permission(user: str, vhost: str, url: UrlOption = None) -> None:
    """Take a virtual host away from a user."""
    administer(url, "DeletePermission", user=user, vhost=vhost)


@permission.command("list-topics")
def list_topic_permissions(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """List every user's topic permissions."""
    granted = [one for account in administer(url, "ListUsers").users for one in account.topic_permissions]
    print_records(granted, ("user", "vhost", "exchange", "write", "read"), as_json)


@permission.command("set-topic")
def set_topic_permission(
    user: str, vhost: str, exchange: str, write: Pattern = "", read: Pattern = "", url: UrlOption = None
) -> None:
    """Restrict the keys that a user may publish to a topic exchange (--write) and bind with (--read)."""
    administer(url, "SetTopicPermission", user=user, vhost=vhost, exchange=exchange, write=write, read=read)
    typer.echo(f"This covers the exchange {exchange!r} alone, whether or not it exists yet.")


@permission.command("delete-topic")
def delete_topic_permission(user: str, vhost: str, exchange: str, url: UrlOption = None) -> None:
    """Let a user use any key on the exchange again."""
    if not exchange:
        raise typer.BadParameter("name an exchange")
    administer(url, "DeleteTopicPermission", user=user, vhost=vhost, exchange=exchange)


@limit.command("list")
def list_limits(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """List the limits of virtual hosts and users."""
    found = administer(url, "ListLimits")
    print_records(found.limits, ("vhost", "user", "name", "value"), as_json)
    for vhost in found.unreachable:
        typer.echo(f"leveret: warning: max-queues of {vhost!r} is unknown: no replica answered", err=True)


@limit.command("set")
def set_limit(
    name: Annotated[str, typer.Argument(help="max-connections, max-queues or max-channels.")],
    value: Annotated[int | None, typer.Argument(min=0, max=2**31, help="Leave out for no limit.")] = None,
    vhost: str | None = None,
    user: str | None = None,
    url: UrlOption = None,
) -> None:
    """Set or lift a limit. It counts the whole cluster, and closes nothing that is open."""
    if (vhost is None) == (user is None):
        raise typer.BadParameter("give either --vhost or --user")
    check_spelling([name], ("max-connections", "max-queues" if user is None else "max-channels"))
    if name == "max-queues":
        administer(url, "LimitQueues", vhost=vhost, queues=value)
    else:
        administer(url, "SetLimit", vhost=vhost, user=user, name=name, value=value)


@connection.command("list")
def list_connections(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """List the connections of every node."""
    columns = ("name", "node", "vhost", "user", "protocol", "consumers", "held")
    print_records(administer(url, "ListConnections").connections, columns, as_json)


@connection.command("close")
def close_connections(
    name: Annotated[str | None, typer.Argument()] = None,
    user: Annotated[str | None, typer.Option(help="Close all of this user's.")] = None,
    reason: str = "from the command line",
    url: UrlOption = None,
) -> None:
    """Close a connection. What it holds is requeued."""
    typer.echo(
        f"closed {administer(url, 'CloseConnections', name=name, user=user, reason=reason).connections}"
    )
