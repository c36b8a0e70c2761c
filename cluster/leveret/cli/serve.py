"""`leveret serve` and `leveret local`. The server is imported late, so that other commands start quickly."""

import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from leveret.cli.paths import ConfigOption, parse_directory


def serve(config: ConfigOption = None) -> None:
    """Run one node. It needs no configuration; LEVERET_* variables override the file."""
    from leveret.server.process import run

    raise typer.Exit(run(config))


def local(
    nodes: Annotated[int, typer.Option(min=1, max=9, help="How many nodes.")] = 3,
    directory: Annotated[
        Path,
        typer.Option(
            "--dir", metavar="DIR", parser=parse_directory, help="Where the nodes keep their files."
        ),
    ] = Path("leveret-local"),
    port_offset: Annotated[int, typer.Option(min=0, max=3900, help="Added to every port.")] = 0,
) -> None:
    """Run a cluster of real processes on this machine, until interrupted."""
    from leveret.server.local import LocalCluster, LocalError

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with LocalCluster(directory, nodes, port_offset, {"peer_encryption": False}) as cluster:
            for node in cluster.nodes:
                listeners = "  ".join(f"{name} {port}" for name, port in node.ports.items())
                typer.echo(f"{node.name}  {listeners}  log {node.log_path}")
            typer.echo(f"ready {cluster.url()}")
            alive = list(cluster.nodes)
            while True:
                time.sleep(0.2)
                for node in [node for node in alive if not node.running]:
                    alive.remove(node)
                    typer.echo(
                        f"{node.name} stopped; bring it back with: leveret serve --config {node.config_path}"
                    )
    except KeyboardInterrupt:
        pass
    except (LocalError, OSError) as error:
        typer.echo(f"leveret: {error}", err=True)
        raise typer.Exit(1) from None
