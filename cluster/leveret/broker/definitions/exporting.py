"""Writes the cluster's definitions in the form that RabbitMQ reads."""

import asyncio
from typing import Any

from msgspec import to_builtins

from leveret.broker.definitions import document
from leveret.broker.definitions.document import INSIDE_VHOST, Document
from leveret.broker.errands import encode_json, run_errand, serve_errand
from leveret.broker.operator import Operator
from leveret.broker.policies import Policies
from leveret.machine.catalog_commands import Account
from leveret.model.commands import Binding, Policy
from leveret.model.fields import decode_table, plain_table
from leveret.model.names import BUILT_IN_EXCHANGES, is_internal_queue
from leveret.node.node import Node
from leveret.node.passwords import export_hash

_SERVICE = "export definitions"


async def export_definitions(operator: Operator, vhost: str | None = None) -> bytes:
    """Of the cluster, with password hashes, or of one virtual host. Exclusive queues are left out."""
    operator.require("administrator")
    await operator.catch_up()
    result = Document(operator.node.peers.state.version)
    if vhost is None:
        accounts = [account for _, account in sorted(operator.catalog.accounts.items())]
        result.users = list(map(user_of, accounts))
        result.permissions = [one for account in accounts for one in permissions_of(account)]
        result.topic_permissions = [one for account in accounts for one in topic_permissions_of(account)]
    for name in operator.visible_vhosts() if vhost is None else [vhost]:
        holder = next(iter(operator.holders(name)), operator.node.name)
        if holder == operator.node.name:
            part = await _part(operator, name)
        else:
            part = await run_errand(operator, holder, _SERVICE, name, Document)
        for kind in INSIDE_VHOST if vhost else ("vhosts", *INSIDE_VHOST):
            getattr(result, kind).extend(getattr(part, kind))
        if vhost:
            result.metadata = part.vhosts[0].metadata
        await asyncio.sleep(0)
    return encode_json(result)


def serve_exports(node: Node) -> None:
    serve_errand(node, _SERVICE, str, _part)


def user_of(account: Account) -> document.User:
    algorithm, password_hash = export_hash(account.password_hash)
    return document.User(
        account.name,
        password_hash=password_hash,
        hashing_algorithm=algorithm,
        tags=list(account.tags),
        limits=dict(account.limits),
    )


def permissions_of(account: Account) -> list[document.Permission]:
    return [
        document.Permission(granted.configure, granted.write, granted.read, account.name, vhost)
        for vhost, granted in sorted(account.permissions.items())
    ]


def topic_permissions_of(account: Account) -> list[document.TopicPermission]:
    return [
        document.TopicPermission(exchange, granted.write, granted.read, account.name, vhost)
        for vhost, by_exchange in sorted(account.topics.items())
        for exchange, granted in sorted(by_exchange.items())
    ]


def limits_of(operator: Operator, vhost: str) -> dict[str, int]:
    queues = Policies(operator, vhost).queue_limit()
    return operator.catalog.vhost_limits.get(vhost, {}) | ({} if queues is None else {"max-queues": queues})


def policy_of(vhost: str, policy: Policy) -> document.Policy:
    definition = object_of(policy.definition)
    return document.Policy(policy.pattern, definition, policy.name, vhost, policy.apply_to, policy.priority)


def binding_of(vhost: str, binding: Binding) -> document.Binding:
    return document.Binding(
        *(binding.source, vhost, binding.destination, "exchange" if binding.to_exchange else "queue"),
        *(binding.key, object_of(binding.arguments)),
    )


def object_of(table: bytes) -> dict[str, Any]:
    return plain_table(decode_table(table))


async def _part(operator: Operator, vhost: str) -> Document:
    operator.require("administrator")
    await operator.catch_up(vhost)
    host = operator.host(vhost)
    stored = operator.catalog.get_vhost_metadata(vhost)
    metadata = document.VhostMetadata(
        description=stored.description or None,
        tags=list(stored.tags) or None,
        default_queue_type=host.step.host.default_type,
        protected_from_deletion=stored.protected_from_deletion or None,
    )
    result = Document(vhosts=[document.Vhost(vhost, metadata=metadata)])
    for policy in host.policies.all:
        described = policy_of(vhost, policy)
        if policy.operator:
            value = {key: v for key, v in to_builtins(described).items() if key not in ("name", "vhost")}
            result.parameters.append(document.Parameter(policy.name, value, "operator_policy", vhost))
        else:
            result.policies.append(described)
    if limits := limits_of(operator, vhost):
        result.parameters.append(document.Parameter("limits", limits, "vhost-limits", vhost))
    shared = {
        name: queue.row
        for name, queue in sorted(host.queues.by_name.items())
        if not queue.row.owner and not is_internal_queue(name)
    }
    result.queues += [
        document.Queue(name, vhost, row.durable, row.auto_delete, object_of(row.arguments))
        for name, row in shared.items()
    ]
    for name, exchange in sorted(host.topology.exchanges.items()):
        if name not in BUILT_IN_EXCHANGES:
            row = exchange.row
            result.exchanges.append(
                document.Exchange(
                    name,
                    vhost,
                    row.type,
                    row.durable,
                    row.auto_delete,
                    row.internal,
                    object_of(row.arguments),
                )
            )
        result.bindings += [
            binding_of(vhost, one)
            for one in exchange.bindings
            if one.to_exchange or one.destination in shared
        ]
    return result
