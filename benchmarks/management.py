"""What the HTTP API takes with many queues, and what an open console and a scraper cost a busy cluster.

python -m benchmarks.management [QUEUES]
"""

import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median
from urllib.request import Request, urlopen

from leveret.server.local import LocalCluster, LocalNode

_HEADERS = {"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q="}
_PAGE = "api/queues?page=1&page_size=100"
_TOP = "api/queues?page=1&page_size=6&sort_reverse=true"
_TIMED = (
    _PAGE,
    f"{_PAGE}&sort=messages&sort_reverse=true",
    f"{_PAGE}&name=q1.*7&use_regex=true",
    f"{_PAGE}&attention=true",
    "metrics",
)
# What the console's costliest page, the overview, asks for, at its shortest interval.
_OVERVIEW = (
    "api/pulse",
    "api/overview",
    "api/history",
    f"{_TOP}&attention=true&sort=messages",
    f"{_TOP}&sort=message_stats.publish_details.rate",
)
_POLL, _POLLS_A_SCRAPE = 2.0, 4
_ROUNDS, _SECONDS = 3, 4


def _fetch(node: LocalNode, path: str, body: object = None) -> float:
    began = time.perf_counter()
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(f"http://{node.address('http')}/{path}", data, _HEADERS)) as response:
        response.read()
    return time.perf_counter() - began


def _poll(cluster: LocalCluster, number: int) -> None:
    for path in _OVERVIEW:
        _fetch(cluster.nodes[0], path)
    for node in cluster.nodes if number % _POLLS_A_SCRAPE == 0 else ():
        _fetch(node, "metrics")


def _watch(cluster: LocalCluster, stop: threading.Event) -> None:
    number = 0
    while not stop.wait(_POLL if number else 0.5):
        _poll(cluster, number)
        number += 1


def _rate(cluster: LocalCluster, watched: bool) -> float:
    stop = threading.Event()
    if watched:
        threading.Thread(target=_watch, args=(cluster, stop)).start()
    bench = [Path(sys.executable).with_name("leveret"), "bench", "--json", "--url", cluster.url()]
    try:
        return json.loads(subprocess.check_output([*bench, "--duration", str(_SECONDS)]))["rate"]
    finally:
        stop.set()


def _processor_seconds(cluster: LocalCluster) -> float:
    with urlopen(Request(f"http://{cluster.nodes[0].address('http')}/api/nodes", None, _HEADERS)) as response:
        return sum(node["cpu_seconds"] for node in json.load(response))


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 10_000
    with (
        tempfile.TemporaryDirectory() as home,
        LocalCluster(Path(home), 3, None, {"peer_encryption": False}) as cluster,
    ):
        node = cluster.nodes[0]
        queues = [{"name": f"q{n}"} for n in range(count)]
        bindings = [{"source": "amq.fanout", "destination": queue["name"]} for queue in queues]
        seconds = _fetch(node, "api/definitions", {"queues": queues, "bindings": bindings})
        print(f"import of {count:,} queues and bindings: {seconds:.1f} s")
        _fetch(node, "api/exchanges/%2F/amq.fanout/publish", {"routing_key": "", "payload": "unread"})
        time.sleep(10)  # Until every queue needs attention, which is the worst case.
        for path in _TIMED:
            times = [1000 * _fetch(node, path) for _ in range(15)]
            print(f"{path}: median {median(times):.0f} ms, slowest {max(times):.0f} ms")

        before = _processor_seconds(cluster)
        for number in range(2 * _POLLS_A_SCRAPE):
            _poll(cluster, number)
        share = (_processor_seconds(cluster) - before) / (2 * _POLLS_A_SCRAPE * _POLL)
        print(f"a console and a scraper take {share:.1%} of one core, over all the nodes")
        rates = [(_rate(cluster, False), _rate(cluster, True)) for _ in range(_ROUNDS)]
        print("messages a second, unwatched and watched:", *(f"{a:,} {b:,};" for a, b in rates))


if __name__ == "__main__":
    main()
