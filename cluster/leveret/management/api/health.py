"""Health checks: 200 if it passes, 503 with the reason if not."""

from leveret.broker.connection import Settlement
from leveret.broker.readiness import get_unready_reason
from leveret.management.api.cluster import listeners
from leveret.management.api.messages import send
from leveret.management.call import Call, Routes, reply
from leveret.model.fields import typed_table
from leveret.model.message import Message
from leveret.model.names import fresh_name
from leveret.model.properties import NO_PROPERTIES

routes = Routes()

_CHECKS = "health/checks"
_ROUND_TRIP_MS = 10_000
_SHORT_LIVED = typed_table({"x-expires": _ROUND_TRIP_MS})


def _verdict(problem: str) -> object:
    return reply({"status": "failed", "reason": problem}, 503) if problem else {"status": "ok"}


@routes("GET", f"{_CHECKS}/alarms")
async def alarms(call: Call) -> object:
    return _verdict("; ".join(call.broker.blocking.alarms))


@routes("GET", f"{_CHECKS}/local-alarms")
async def local_alarms(call: Call) -> object:
    return _verdict("; ".join(call.broker.node.peers.state.alarms.values()))


@routes("GET", f"{_CHECKS}/is-in-service", f"{_CHECKS}/ready-to-serve-clients", "healthchecks/node")
async def in_service(call: Call) -> object:
    return _verdict(call.operator.stale or get_unready_reason(call.broker.node))


@routes("GET", "healthchecks/node/{node}")
async def node_is_up(call: Call) -> object:
    name, node = call.path["node"], call.broker.node
    if name == node.name:
        return await in_service(call)
    reason = await call.broker.vitals.fetch_unready_reason(name) if name in node.peers.linked else None
    return _verdict(f"{node.name} cannot reach {name}" if reason is None else reason)


@routes("GET", f"{_CHECKS}/below-node-connection-limit")
async def below_connection_limit(call: Call) -> object:
    full = len(call.broker.connections) >= call.broker.max_connections
    return _verdict("the node has max_connections connections" if full else "")


@routes("GET", f"{_CHECKS}/virtual-hosts")
async def virtual_hosts(call: Call) -> object:
    operator = call.operator
    placed = map(operator.placement, operator.visible_vhosts())
    problems = {
        one.name: operator.node.problem(one.group) for one in placed if operator.node.name in one.nodes
    }
    return _verdict("; ".join(f"{name!r}: {problem}" for name, problem in problems.items() if problem))


@routes("GET", f"{_CHECKS}/node-is-quorum-critical")
async def quorum_critical(call: Call) -> object:
    """Fails if stopping this node would leave a log without its majority."""
    status = await call.broker.status()
    critical = sum(
        len(set(log.members) & log.replicas.keys() - {status.node}) <= max(len(log.members), 2) // 2
        for log in (status.catalog, *status.vhosts)
        if status.node in log.members
    )
    return _verdict(f"{critical} logs would lose their majority without {status.node}" if critical else "")


@routes("GET", f"{_CHECKS}/port-listener/{{port}}", f"{_CHECKS}/protocol-listener/{{protocol}}")
async def listener(call: Call) -> object:
    ((field, wanted),) = call.path.items()
    found = {
        str(one[field]) for one in listeners(call.broker.node_name, call.broker.node.peers.state.addresses)
    }
    missing = set(wanted.lower().replace("amqp091", "amqp").split(",")) - found
    return _verdict(f"nothing listens for {', '.join(sorted(missing))}" if missing else "")


@routes("GET", "aliveness-test/{vhost}")
async def aliveness(call: Call) -> object:
    """One message's whole way: published, replicated, delivered and acked."""
    async with call.connection() as connection:
        queue = (
            await connection.topology.declare_queue(
                fresh_name("aliveness-test-"), auto_delete=True, arguments=_SHORT_LIVED
            )
        ).name
        await send(connection, Message("", queue, NO_PROPERTIES, b"alive"))
        pulled, _ = await connection.pull(queue, 1, _ROUND_TRIP_MS)
        for one in pulled:
            await connection.settle(Settlement(one.session, [(one.first_tag, one.first_tag)]))
        await connection.topology.delete_queue(queue)
    return _verdict("" if pulled else "the test message did not come back")
