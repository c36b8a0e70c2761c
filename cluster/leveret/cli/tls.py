"""`leveret tls`."""

from pathlib import Path
from typing import Annotated

import typer

from leveret.cli.paths import parse_directory


def tls(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", parser=parse_directory, help="Where the files go.")
    ],
    nodes: Annotated[
        list[str] | None,
        typer.Option(
            "--node", metavar="NAME[=HOST,...]", help="A node, and where it is dialled. Repeatable."
        ),
    ] = None,
    clients: Annotated[
        list[str] | None, typer.Option("--client", metavar="USER", help="A user. Repeatable.")
    ] = None,
    days: Annotated[int, typer.Option(min=1, max=3650, help="How long the certificates last.")] = 825,
) -> None:
    """Make or renew certificates for nodes and clients; by default, for node1.

    The first run makes an authority in the directory, and later runs use it.
    """
    from leveret.server.authority import Authority

    try:
        authority = Authority(directory.resolve())
        for node in nodes or ([] if clients else ["node1"]):
            name, _, hosts = node.partition("=")
            path = authority.issue_node(name, hosts.replace(",", " ").split(), days)
            typer.echo(f"# In the configuration of {name}:")
            for key, file in (("cert", path), ("key", path.with_suffix(".key")), ("ca", authority.path)):
                typer.echo(f'tls_{key}_file = "{file}"')
        for user in clients or ():
            path = authority.issue_client(user, days)
            query = f"ca={authority.path}&cert={path}&key={path.with_suffix('.key')}"
            typer.echo(f"# For {user}: grpcs://HOST?{query}")
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
