"""Prometheus metrics. A scrape has a bounded number of series, however many queues there are."""

from collections.abc import Iterable, Iterator
from heapq import nsmallest

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from leveret.broker.declared_queues import count_consumers, list_declared_queues
from leveret.machine.catalog import CATALOG_GROUP
from leveret.management.activity import COUNTERS, DEPTHS
from leveret.management.api.queues import queue_info_of
from leveret.management.call import Call, Routes
from leveret.model.names import RESERVED_PREFIX

routes = Routes()

MOST_QUEUES = 100
_ALARMS = ("disk", "memory")

Samples = Iterable[tuple[Iterable[str], float]]


@routes("GET", "/metrics", role="monitoring")
async def metrics(call: Call) -> object:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Scrape(call))
    return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


def _family(name: str, text: str, labels: str, samples: Samples) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"leveret_{name}", text, labels=labels.split())
    for values, value in samples:
        family.add_metric(list(values), value)
    return family


class _Scrape(Collector):
    def __init__(self, call: Call) -> None:
        self._call = call
        self._node = call.broker.node
        self._hosts = {name: call.operator.host(name) for name in call.operator.vhosts()}
        # A replica that is replaying its log has lower counts than it had before it restarted.
        self._caught_up = [name for name in self._hosts if call.activity.of(name).caught_up]

    def collect(self) -> Iterator[Metric]:
        for part in (self._own, self._replication, self._vhosts, self._queues):
            yield from part()

    def _own(self) -> Iterator[Metric]:
        node, vitals = self._node, self._call.broker.vitals.own()
        state = node.peers.state
        blocked = bool(self._call.broker.blocking.get_reason(self._call.operator.catalog.layout.by_group))
        yield _family(
            "info", "The node's name and version.", "node version", [((node.name, state.version), 1)]
        )
        for name, text, value in (
            ("ready", "1 if the node can serve clients, as at /ready.", self._call.broker.ready),
            ("publishers_blocked", "1 while an alarm blocks the publishers of any virtual host.", blocked),
            ("memory_bytes", "Memory that counts towards the limit.", vitals.memory),
            ("memory_limit_bytes", "Above this the memory alarm is raised.", vitals.memory_limit),
            ("disk_free_bytes", "Free space on the data directory's disk.", vitals.disk_free),
            ("disk_free_limit_bytes", "Below this the disk alarm is raised.", vitals.disk_free_limit),
            ("connections", "Clients' connections to this node.", vitals.connections),
            ("connections_limit", "The most connections it takes.", self._call.broker.max_connections),
            ("sessions", "Channels and consume streams on this node.", vitals.sessions),
        ):
            yield _family(name, text, "", [((), value)])
        alarms = (([resource], resource in state.alarms) for resource in _ALARMS)
        yield _family("alarm", "1 while this node has the alarm.", "resource", alarms)
        peers = (([name], name in node.peers.linked) for name in node.peers.addresses)
        yield _family("peer_up", "1 if this node has a link with the peer.", "peer", peers)

    def _replication(self) -> Iterator[Metric]:
        """The catalog's log has the empty name, which no virtual host can have."""
        node = self._node
        placed = self._call.operator.catalog.vhosts.values()
        numbers = {"": CATALOG_GROUP} | {one.name: one.group for one in placed if node.name in one.nodes}
        serving = (([name], not node.problem(number)) for name, number in numbers.items())
        yield _family("vhost_serving", "1 if this node serves the virtual host.", "vhost", serving)
        replicas = {
            name: node.groups.running[n].replica for name, n in numbers.items() if n in node.groups.running
        }
        for name, text, attribute in (
            ("raft_leader", "1 if this node leads the log.", "is_leader"),
            ("raft_term", "Rises with each election.", "term"),
            ("raft_applied_index", "The last log entry that this replica has applied.", "applied_index"),
        ):
            yield _family(name, text, "vhost", (([v], getattr(r, attribute)) for v, r in replicas.items()))

    def _vhosts(self) -> Iterator[Metric]:
        hosts = self._hosts
        totals = {name: self._call.activity.totals([name]) for name in hosts}
        depths = (([name, state], totals[name][state]) for name in hosts for state in DEPTHS)
        yield _family("messages", "Messages in all the queues.", "vhost state", depths)
        for event in COUNTERS:
            text = f"Messages {event.replace('_', '-')}, summed over the queues."
            yield _family(
                f"messages_{event}_total", text, "vhost", (([v], totals[v][event]) for v in self._caught_up)
            )
        unroutable = (([name], hosts[name].step.host.unroutable) for name in self._caught_up)
        yield _family("messages_unroutable_total", "Messages that reached no queue.", "vhost", unroutable)
        queue_counts = (([name], len(list_declared_queues(host))) for name, host in hosts.items())
        yield _family("queues", "Queues.", "vhost", queue_counts)
        consumers = (([name], count_consumers(host)) for name, host in hosts.items())
        yield _family("consumers", "Consumers, on all nodes.", "vhost", consumers)

    def _queues(self) -> Iterator[Metric]:
        # Temporary queues have new names every time, and each name would be a new series.
        lasting = [
            (not row.parked.count, -(row.ready.count + row.held), vhost, row.name)
            for vhost, host in self._hosts.items()
            for queue in host.queues.by_id.values()
            if not ((row := queue.row).owner or row.auto_delete or row.name.startswith(RESERVED_PREFIX))
        ]
        left_out = max(0, len(lasting) - MOST_QUEUES)
        yield _family(
            "queues_left_out", "Lasting queues that have no series of their own.", "", [((), left_out)]
        )
        infos = {
            (vhost, name): queue_info_of(self._call, vhost, name)
            for *_, vhost, name in nsmallest(MOST_QUEUES, lasting)
        }
        depths = (
            ((*key, state), getattr(info, state) + (info.waiting if state == "ready" else 0))
            for key, info in infos.items()
            for state in DEPTHS
        )
        yield _family("queue_messages", "Messages in the queue.", "vhost queue state", depths)
        for name, text, values in (
            ("bytes", "Bodies that no consumer holds.", [info.size for info in infos.values()]),
            ("consumers", "Consumers, on all nodes.", [info.consumers for info in infos.values()]),
            ("paused", "1 while the queue is paused.", [info.paused for info in infos.values()]),
            (
                "oldest_message_age_seconds",
                "How long the oldest ready message has waited.",
                [(info.oldest_age or 0) / 1000 for info in infos.values()],
            ),
        ):
            yield _family(f"queue_{name}", text, "vhost queue", zip(infos, values, strict=True))
        counters = {key: info.counters for key, info in infos.items() if key[0] in self._caught_up}
        for name, text in (("published", "Messages that arrived."), ("acked", "Messages that were acked.")):
            samples = ((key, getattr(counts, name)) for key, counts in counters.items())
            yield _family(f"queue_{name}_total", text, "vhost queue", samples)
