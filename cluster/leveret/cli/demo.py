"""`leveret demo`: a cluster loses its leader under load, and no message."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from leveret.client import BlockingConsumer
    from leveret.server.local import LocalCluster


def demo(
    count: Annotated[int, typer.Option(min=2, max=10_000_000, help="How many messages.")] = 100_000,
) -> None:
    """Start three nodes, kill the leader half way through a stream of messages, and count what arrives."""
    from leveret.server.local import LocalCluster, LocalError

    typer.echo("Starting three nodes on free ports, in a temporary directory")
    try:
        with (
            TemporaryDirectory(prefix="leveret-demo-") as directory,
            LocalCluster(Path(directory), port_offset=None) as cluster,
        ):
            arrived = _run(cluster, count)
    except LocalError as error:
        typer.echo(f"leveret: {error}", err=True)
        raise typer.Exit(1) from None

    distinct = set(arrived)
    disordered = sum(later < earlier for earlier, later in itertools.pairwise(arrived))
    typer.echo(
        f"Received {len(arrived):,} of {count:,}: {count - len(distinct)} lost, "
        f"{len(arrived) - len(distinct)} duplicated, {disordered} out of order"
    )
    if arrived != list(range(count)):
        raise typer.Exit(1)
    typer.echo("All arrived, once each and in order")


def _run(cluster: "LocalCluster", count: int) -> list[int]:
    from leveret.client import Client, Message

    leader = cluster.leader()
    cluster.nodes.sort(key=lambda node: node is not leader)
    follower = cluster.nodes[1]
    typer.echo(f"{leader.name} leads. The publisher connects to it, and the consumer to {follower.name}")
    with (
        ThreadPoolExecutor(1) as pool,
        Client(cluster.url()) as publisher,
        Client(follower.url()) as receiver,
    ):
        publisher.declare_exchange("shop", "topic")
        publisher.declare_queue("orders")
        publisher.bind("shop", "orders", "order.*")
        consumer = receiver.consume("orders", prefetch=2000)
        arriving = pool.submit(_receive, consumer, count)

        typer.echo(
            f"Publishing {count:,} numbered messages through the topic exchange 'shop' to the queue 'orders'"
        )
        for number in range(count):
            confirm = publisher.send(Message("order.placed", b"%d" % number, "shop"))
            if number == count // 2:
                leader.kill()
                killed = time.monotonic()
                typer.echo(
                    f"Killed {leader.name} with SIGKILL at message {number:,}, with messages in flight"
                )
            elif number == count // 2 + 1:
                publisher.wait(confirm)
                pause = time.monotonic() - killed
                typer.echo(f"{cluster.leader().name} leads now. Confirms resumed after {pause:.2f} s")
        publisher.flush()
        typer.echo(f"Confirmed {count:,}, each on the disks of a majority")
        return arriving.result()


def _receive(consumer: "BlockingConsumer", count: int) -> list[int]:
    arrived: list[int] = []
    # Listens on for a moment after the last, so that a duplicate would be seen.
    while deliveries := consumer.receive(timeout=30 if len(arrived) < count else 0.3):
        arrived += [int(delivery.body) for delivery in deliveries]
        consumer.ack(*deliveries)
    return arrived
