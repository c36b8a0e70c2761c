"""Virtual hosts."""

from msgspec.structs import asdict

from leveret.broker.declared_queues import list_declared_queues
from leveret.broker.definitions.document import Document, VhostMetadata, split_tags
from leveret.broker.definitions.filling import Filling, fill
from leveret.broker.policies import default_type_command
from leveret.management.api.statistics import depths, message_stats
from leveret.management.call import Call, Routes, done, reply
from leveret.management.listing import Row, listing, with_columns
from leveret.model.errors import BrokerError, Code

routes = Routes()

_VHOST = "vhosts/{vhost}"
_PROTECTION = f"{_VHOST}/deletion/protection"


def _describe(call: Call, name: str) -> Row | None:
    operator = call.operator
    if (placement := operator.catalog.vhosts.get(name)) is None:
        return None
    states, number = operator.node.peers.states(), placement.group
    totals, rates = call.activity.totals([name]), call.activity.rates([name])
    host = operator.host(name) if number in operator.node.groups.running else None
    metadata = asdict(operator.catalog.get_vhost_metadata(name))
    metadata["default_queue_type"] = host.step.host.default_type if host else None
    return {
        "name": name,
        **metadata,
        "metadata": metadata,
        "tracing": False,
        "cluster_state": {
            node: ("running" if number in states[node].groups else "stopped")
            if node in states
            else "nodedown"
            for node in placement.nodes
        },
        "queues": len(list_declared_queues(host)) if host else None,
        **depths(totals, rates),
        "message_stats": message_stats(totals, rates),
    }


@routes("GET", "vhosts")
async def list_vhosts(call: Call) -> object:
    unreachable = call.operator.spread().get(None, []) if call.only is None else []
    names = sorted(call.vhosts() + unreachable)
    return await listing(call, names, lambda name: _describe(call, name), str, across_vhosts=True)


@routes("GET", _VHOST)
async def get_vhost(call: Call) -> object:
    return with_columns(call, _describe(call, call.vhosts()[0]) or {})


@routes("PUT", _VHOST, role="administrator")
async def create_vhost(call: Call) -> object:
    metadata = await call.body(VhostMetadata)
    default_type = default_type_command(metadata.default_queue_type)
    created = await call.admin.create_vhost(call.vhost)
    # As in RabbitMQ, this request cannot lift the protection.
    changes = metadata.description, split_tags(metadata.tags), metadata.protected_from_deletion or None
    if any(value is not None for value in changes):
        await call.admin.update_vhost_metadata(call.vhost, *changes)
    if default_type:
        await fill(call.operator, Filling(call.vhost, Document(), default_type, dry_run=False))
    return done(created)


@routes("DELETE", _VHOST, role="administrator")
async def delete_vhost(call: Call) -> object:
    try:
        await call.admin.delete_vhost(call.vhost)
    except BrokerError as error:
        if error.code != Code.CONFLICT:
            raise
        return reply({"error": "precondition_failed", "reason": error.text}, 412)
    return done()


@routes("POST", _PROTECTION, role="administrator")
@routes("DELETE", _PROTECTION, role="administrator")
async def set_deletion_protection(call: Call) -> object:
    await call.admin.update_vhost_metadata(call.vhost, protected_from_deletion=call.request.method == "POST")
    return done()
