"""Data directories that earlier versions wrote. `python -m tests.storage.test_kept NAME` keeps another."""

import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from leveret.client import Client, Message
from leveret.model.fields import Field
from leveret.server.local import LocalCluster
from leveret.storage.journal import SMALL_RING

KEPT = Path(__file__).parent / "kept"
HEADERS = {"region": "eu", "small": Field("b", -1)}
TEN_YEARS = 10 * 365 * 86_400_000


def fill(client):
    client.administer("SetUser", name="clerk", password="old secret")
    client.administer("SetPermission", user="clerk", vhost="/", configure=".*", write=".*", read=".*")
    client.administer("SetPolicy", vhost="/", name="capped", pattern="^orders", arguments={"max-length": 9})
    client.declare_exchange("shop", "topic")
    client.declare_queue("dead")
    client.declare_queue(
        "orders", arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    )
    client.declare_queue("poison", arguments={"x-delivery-limit": 0, "x-retention-bytes": 1000})
    client.bind("shop", "orders", "order.#")
    for body in (b"rejected", b"first", b"second"):
        client.publish("order.new", body, exchange="shop", headers=HEADERS | {"x-order-key": body})
    client.publish("poison", b"parked")
    client.publish("poison", b"delayed", headers={"x-delay": TEN_YEARS})
    client.reject(*client.pull("orders"))
    client.requeue(*client.pull("poison"))


def keep(name):
    with tempfile.TemporaryDirectory() as home, LocalCluster(Path(home), 1, None) as cluster:
        (node,) = cluster.nodes
        with Client(cluster.url()) as client:
            fill(client)
            for _ in range(2 * SMALL_RING):  # So that the journal grows.
                client.publish("nowhere", b"", allow_unroutable=True)
            node.stop()
            node.start()
            client.transact(publish=[Message("orders", b"after the checkpoint")])
            node.kill()
        with tarfile.open(KEPT / f"{name}.tar.xz", "x:xz") as archive:
            archive.add(node.data_dir, ".")


@pytest.mark.parametrize("archive", sorted(KEPT.glob("*.tar.xz")), ids=lambda path: path.name)
def test_an_earlier_versions_directory_opens_whole(archive, make_cluster):
    cluster = make_cluster(1, start=False)
    with tarfile.open(archive) as kept:
        kept.extraction_filter = getattr(tarfile, "data_filter", None)  # Python 3.11.2 has none.
        kept.extractall(cluster.nodes[0].data_dir)
    cluster.start()
    cluster.wait_ready()

    with Client(f"grpc://clerk:old%20secret@{cluster.nodes[0].address()}") as client:
        client.publish("order.late", b"routed today", exchange="shop")
        orders = client.pull("orders", 10)
        assert [one.body for one in orders] == [b"first", b"second", b"after the checkpoint", b"routed today"]
        assert orders[0].properties.headers["small"] == HEADERS["small"]
        (dead,) = client.pull("dead", 10)
        assert (dead.body, dead.headers["x-first-death-reason"]) == (b"rejected", "rejected")
        poison = client.get_queue("poison")
        assert (poison.parked, poison.delayed + poison.ready) == (1, 1)
        assert poison.retained >= 1
    with Client(cluster.url()) as client:
        assert [policy.name for policy in client.administer("ListPolicies", name="/").policies] == ["capped"]


if __name__ == "__main__":
    keep(sys.argv[1])
