"""Outages and wall-clock jumps on real processes."""

import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from leveret.client import Client
from tests.cluster import wait_until

HOUR_MS = 3_600_000
DAY_SECONDS = 86_400

_SHIFTED_CLOCK = """
import pathlib, runpy, time
get_true_time, offset_file = time.time, pathlib.Path({path!r})
time.time = lambda: get_true_time() + float(offset_file.read_text())
runpy.run_module("leveret.server", run_name="__main__")
"""


class WallClock:
    """The wall clock of all nodes of a cluster that has not been started."""

    def __init__(self, cluster, directory):
        self._path = directory / "offset"
        self.set_offset(0)
        for node in cluster.nodes:
            node.command = [sys.executable, "-c", _SHIFTED_CLOCK.format(path=str(self._path))]

    def set_offset(self, seconds):
        draft = self._path.with_suffix(".new")
        draft.write_text(str(seconds))
        draft.replace(self._path)


def start_cluster(cluster):
    cluster.start()
    cluster.wait_ready()


def wait_for_timestamps(client, offset_seconds):
    """Wait until a new message's timestamp is that far from the true time."""

    def is_shifted():
        client.purge_queue("probe")
        client.publish("probe", b"")
        (message,) = client.browse("probe")
        return abs(message.enqueued_at / 1000 - time.time() - offset_seconds) < 30

    client.declare_queue("probe")
    wait_until(is_shifted, f"timestamps with an offset of {offset_seconds} s", timeout=30)


def test_delay_queue_dead_letters_every_message_after_an_outage_longer_than_its_expiry(make_cluster):
    cluster = make_cluster()
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "target"}
    with Client(cluster.url()) as client:
        client.declare_queue("target")
        client.declare_queue("delay", arguments={"x-message-ttl": 8000, **route})
        for number in range(2000):  # One entry for each, so that dead-lettering them takes several ticks.
            client.publish("delay", b"%d" % number)
        client.update_queue("delay", arguments={"x-expires": 10_000})
        client.declare_queue("idle", arguments={"x-expires": 10_000})
        client.publish("idle", b"kept")
    cluster.kill()
    time.sleep(11)
    start_cluster(cluster)

    with Client(cluster.url()) as client:
        assert [delivery.body for delivery in client.pull("idle")] == [b"kept"]
        wait_until(lambda: client.get_queue("target").ready == 2000, "2,000 dead letters", timeout=30)


@pytest.mark.parametrize("node_count", [1, 3])
def test_clock_jump_moves_no_duration_and_leaves_no_trace(make_cluster, tmp_path, node_count):
    cluster = make_cluster(node_count, start=False)
    clock = WallClock(cluster, tmp_path)
    start_cluster(cluster)
    with Client(cluster.url()) as client:
        client.declare_queue("timed", arguments={"x-message-ttl": 12 * HOUR_MS, "x-expires": 12 * HOUR_MS})
        client.declare_queue("history", arguments={"x-max-age": "12h"})
        client.publish("timed", b"expiring")
        client.publish("timed", b"delayed", headers={"x-delay": 12 * HOUR_MS})
        client.publish(
            "timed", b"scheduled", headers={"x-deliver-at": datetime.now(UTC) + timedelta(hours=12)}
        )

        clock.set_offset(DAY_SECONDS)
        wait_for_timestamps(client, DAY_SECONDS)
        for _ in range(5):
            client.publish("history", b"during the jump")
        clock.set_offset(0)
        timed = client.get_queue("timed")
        assert (timed.ready, timed.delayed) == (1, 2)
    assert all("wall clock jumped by +86400 s" in node.log() for node in cluster.nodes)

    cluster.kill()
    start_cluster(cluster)
    with Client(cluster.url()) as client:
        wait_for_timestamps(client, 0)
        time.sleep(0.5)
        boundary = datetime.now(UTC)
        time.sleep(0.5)
        for _ in range(5):
            client.publish("history", b"after the jump")
        client.ack(*client.pull("history", 10))
        assert client.rewind("history", boundary) == 5


def test_node_restarted_with_a_wrong_clock_expires_nothing_early(make_cluster, tmp_path):
    cluster = make_cluster(1, start=False)
    clock = WallClock(cluster, tmp_path)
    start_cluster(cluster)
    with Client(cluster.url()) as client:
        client.declare_queue("timed", arguments={"x-message-ttl": 12 * HOUR_MS})
        client.publish("timed", b"expiring")
    cluster.kill()
    clock.set_offset(DAY_SECONDS)
    start_cluster(cluster)

    with Client(cluster.url()) as client:
        wait_for_timestamps(client, DAY_SECONDS)
        assert [delivery.body for delivery in client.pull("timed")] == [b"expiring"]
