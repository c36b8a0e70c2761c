"""The overview, the nodes and the state of replication."""

import asyncio
from bisect import bisect_right
from functools import reduce
from operator import add

from msgspec.structs import asdict

from leveret.broker.declared_queues import count_consumers, list_declared_queues
from leveret.broker.status import NodeStatus, VhostStatus
from leveret.broker.vitals import NodeVitals
from leveret.machine.exchanges.exchange import DELAYED, TYPES
from leveret.management.api.statistics import depths, message_stats
from leveret.management.call import Call, Routes, not_found
from leveret.management.listing import Row, rows_listing, with_columns
from leveret.management.parts import other_parts
from leveret.model.problems import format_problems

routes = Routes()

API_VERSION = "4.2.0"  # Tools choose paths and fields by RabbitMQ's version.


def listeners(node: str, addresses: dict[str, str]) -> list[Row]:
    parts = {"clustering" if name == "peer" else name: at.rpartition(":") for name, at in addresses.items()}
    return [
        {"node": node, "protocol": protocol, "ip_address": host, "port": int(port)}
        for protocol, (host, _, port) in parts.items()
    ]


def _cluster_name(call: Call) -> str:
    founding = call.broker.node.peers.state.founding
    return f"leveret-{founding.cluster[:8]}" if founding else "leveret"


@routes("GET", "overview", "vhosts/{vhost}/overview")
async def overview(call: Call) -> object:
    figures = _figures(call)
    if call.only is not None:
        return figures
    figures = reduce(_added, await other_parts(call), figures)
    figures["object_totals"] |= await _connection_totals(call)
    node = call.broker.node
    states, monitoring = node.peers.states(), call.operator.has("monitoring")
    listening = [
        one for name, state in states.items() for one in listeners(name, state.addresses) if monitoring
    ]
    result = {
        "product_name": "Leveret",
        "product_version": node.peers.state.version,
        "rabbitmq_version": API_VERSION,
        "management_version": API_VERSION,
        "cluster_name": _cluster_name(call),
        "node": node.name,
        "rates_mode": "basic",
        "default_queue_type": "classic",
        "exchange_types": [{"name": name, "enabled": True} for name in (*TYPES, DELAYED)],
        **figures,
        "listeners": listening,
        "contexts": [{**one, "path": "/"} for one in listening if one["protocol"] == "http"],
        **_trouble(call),
    }
    return with_columns(call, result)


def _figures(call: Call) -> Row:
    vhosts = call.vhosts()
    hosts = list(map(call.operator.host, vhosts))
    totals, rates = call.activity.totals(vhosts), call.activity.rates(vhosts)
    return {
        "message_stats": message_stats(totals, rates),
        "queue_totals": depths(totals, rates),
        "object_totals": {
            "queues": sum(len(list_declared_queues(host)) for host in hosts),
            "exchanges": sum(len(host.topology.exchanges) for host in hosts),
            "consumers": sum(map(count_consumers, hosts)),
        },
    }


def _added(ours: Row, theirs: Row) -> Row:
    return {
        name: _added(value, theirs.get(name, {}))
        if isinstance(value, dict)
        else round(value + theirs.get(name, 0), 1)
        for name, value in ours.items()
    }


async def _connection_totals(call: Call) -> Row:
    if call.operator.has("monitoring") and "vhost" not in call.path:
        vitals = (await call.broker.vitals.gather()).values()
        return {
            "connections": sum(v.connections for v in vitals),
            "channels": sum(v.sessions for v in vitals),
        }
    found = await call.broker.clients.find(call.operator, vhost=call.path.get("vhost"))
    return {"connections": len(found), "channels": sum(len(info.sessions) for info in found)}


def _trouble(call: Call) -> Row:
    names = [call.vhost] if "vhost" in call.path else call.operator.visible_vhosts()
    return {
        "blocked": call.broker.blocking.get_reason(call.operator.catalog.vhost(name).group for name in names),
        "nodes_down": sorted(call.broker.node.down),
    }


@routes("GET", "pulse")
async def pulse(call: Call) -> object:
    """What the console shows on every page."""
    return {
        "node": call.broker.node_name,
        "version": call.broker.node.peers.state.version,
        "nodes": len(call.broker.node.peers.addresses) + 1,
        "user": call.user.name,
        "tags": call.user.tags,
        "vhosts": call.operator.visible_vhosts(),
        **_trouble(call),
    }


@routes("GET", "history", "vhosts/{vhost}/history")
async def history(call: Call) -> object:
    series = call.activity.history(call.vhosts())
    for part in await other_parts(call):
        # Nodes look at different moments, so each of our samples takes their last one before it.
        places = [bisect_right(part["at"], at) - 1 for at in series["at"]]
        for name in series.keys() & part.keys() - {"at"}:
            theirs = (part[name][place] if place >= 0 else 0 for place in places)
            series[name] = list(map(add, series[name], theirs))
    return series


@routes("GET", "cluster-name")
async def cluster_name(call: Call) -> object:
    return {"name": _cluster_name(call)}


def _node(status: NodeStatus, vitals: NodeVitals | None) -> Row:
    row = {
        "name": status.name,
        "type": "disc",
        "running": status.up,
        "version": status.version,
        "addresses": status.addresses,
        "alarms": status.alarms,
        "mem_alarm": "memory" in status.alarms,
        "disk_free_alarm": "disk" in status.alarms,
        "partitions": [],
    }
    if vitals is None:
        return row
    names = {"memory": "mem_used", "memory_limit": "mem_limit", "sessions": "channels"}
    figures = {names.get(name, name): value for name, value in asdict(vitals).items() if name != "pid"}
    return row | figures | {"os_pid": str(vitals.pid)}


def _log(status: VhostStatus) -> Row:
    furthest = max(status.replicas.values(), default=0)
    return {
        "name": status.name,
        "leader": status.leader or None,
        "term": status.term,
        "members": status.members,
        "applied": status.replicas,
        "lag": {node: furthest - applied for node, applied in status.replicas.items()},
        "problem": format_problems(status.problem, status.stopped_replicas),
        "stopped_replicas": status.stopped_replicas,
    }


async def _survey(call: Call) -> Row:
    status, vitals = await asyncio.gather(call.broker.status(), call.broker.vitals.gather())
    call.operator.stale = call.operator.stale or status.catalog.problem
    return {
        "node": status.node,
        "nodes": [_node(node, vitals.get(node.name)) for node in status.nodes],
        "catalog": _log(status.catalog),
        "vhosts": list(map(_log, status.vhosts)),
    }


@routes("GET", "cluster", role="monitoring")
async def cluster(call: Call) -> object:
    return await _survey(call)


@routes("GET", "nodes", role="monitoring")
async def list_nodes(call: Call) -> object:
    return await rows_listing(call, (await _survey(call))["nodes"])


@routes("GET", "nodes/{node}", role="monitoring")
async def get_node(call: Call) -> object:
    for node in (await _survey(call))["nodes"]:
        if node["name"] == call.path["node"]:
            return with_columns(call, node)
    raise not_found(f"node {call.path['node']!r}")
