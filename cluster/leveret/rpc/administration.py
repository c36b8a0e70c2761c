"""The Administration service."""

from leveret.broker import definitions
from leveret.broker.broker import Broker
from leveret.broker.limits import vhost_limits
from leveret.broker.login import User
from leveret.broker.operator import Operator, Role
from leveret.broker.pacing import paced
from leveret.broker.policies import Policies, make_policy
from leveret.machine.catalog import DEFAULT_VHOST
from leveret.machine.catalog_commands import Permissions, TopicPermissions
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import decode_table
from leveret.node.node import ElsewhereError
from leveret.v1 import administration_pb2 as api
from leveret.v1.administration_pb2 import Named, Nothing
from leveret.v1.values import read_table, write_table


async def _operator(broker: Broker, user: User, role: Role, vhost: str | None = None) -> Operator:
    operator = Operator(broker.node, user.name)
    await operator.catch_up()
    operator.require(role)
    if vhost is not None:
        await operator.line(vhost, role)  # Passes the call on, if the virtual host is elsewhere.
        await operator.catch_up(vhost)
    return operator


async def list_vhosts(broker: Broker, user: User, request: Nothing) -> api.VhostList:
    operator = await _operator(broker, user, "management")
    names, catalog = operator.visible_vhosts(), operator.catalog
    protected_names = [name for name in names if catalog.get_vhost_metadata(name).protected_from_deletion]
    return api.VhostList(names=names, protected_names=protected_names)


async def get_vhost(broker: Broker, user: User, request: Named) -> api.VhostSummary:
    catalog = (await _operator(broker, user, "administrator")).catalog
    metadata = catalog.get_vhost_metadata(catalog.vhost(request.name).name)
    summary = api.VhostSummary(protected_from_deletion=metadata.protected_from_deletion)
    try:
        host = (await _operator(broker, user, "administrator", request.name)).host(request.name)
    except BrokerError as error:
        if isinstance(error, ElsewhereError) or error.code != Code.UNAVAILABLE:
            raise
        return summary
    message_count = 0
    async for row in paced([queue.row for queue in host.queues.by_id.values()]):
        # A retained message may also be ready, waiting or unacked.
        message_count += max(row.history.count, row.ready.count + row.waiting.count + row.held)
        message_count += row.delayed.count + row.parked.count
    summary.message_count = message_count
    return summary


async def set_vhost_protection(broker: Broker, user: User, request: api.VhostProtection) -> Nothing:
    await broker.admin(user).update_vhost_metadata(
        request.vhost, protected_from_deletion=request.protected_from_deletion
    )
    return Nothing()


async def create_vhost(broker: Broker, user: User, request: Named) -> Nothing:
    await broker.admin(user).create_vhost(request.name)
    return Nothing()


async def delete_vhost(broker: Broker, user: User, request: Named) -> Nothing:
    await broker.admin(user).delete_vhost(request.name)
    return Nothing()


async def limit_queues(broker: Broker, user: User, request: api.QueueLimit) -> Nothing:
    policies = Policies(Operator(broker.node, user.name), request.vhost)
    await policies.limit_queues(request.queues if request.HasField("queues") else None)
    return Nothing()


async def set_limit(broker: Broker, user: User, request: api.Limit) -> Nothing:
    value = request.value if request.HasField("value") else None
    if request.HasField("user"):
        await broker.admin(user).set_user_limit(request.user, request.name, value)
    else:
        await broker.admin(user).set_vhost_limit(request.vhost, request.name, value)
    return Nothing()


async def list_limits(broker: Broker, user: User, request: Nothing) -> api.LimitList:
    operator = await _operator(broker, user, "administrator")
    by_vhost, unreachable = await vhost_limits(operator)
    found = api.LimitList(unreachable=unreachable)
    for vhost, limits in sorted(by_vhost.items()):
        found.limits.extend(api.Limit(vhost=vhost, name=name, value=value) for name, value in limits.items())
    for owner, account in sorted(operator.catalog.accounts.items()):
        found.limits.extend(
            api.Limit(user=owner, name=name, value=value) for name, value in account.limits.items()
        )
    return found


async def list_users(broker: Broker, user: User, request: Nothing) -> api.UserList:
    found = api.UserList()
    for name, account in sorted((await _operator(broker, user, "administrator")).catalog.accounts.items()):
        added = found.users.add(name=name, tags=account.tags)
        for vhost, may in sorted(account.permissions.items()):
            added.permissions.add(
                user=name, vhost=vhost, configure=may.configure, write=may.write, read=may.read
            )
        for vhost, exchanges in sorted(account.topics.items()):
            for exchange, keys in sorted(exchanges.items()):
                added.topic_permissions.add(
                    user=name, vhost=vhost, exchange=exchange, write=keys.write, read=keys.read
                )
    return found


async def set_user(broker: Broker, user: User, request: api.SetUserRequest) -> Nothing:
    password = request.password if request.HasField("password") else None
    if password is None:
        accounts = (await _operator(broker, user, "administrator")).catalog.accounts
        if request.name not in accounts:
            text = f"the new user {request.name!r:.80} needs a password, or an empty one (--no-password)"
            raise BrokerError(Code.INVALID, text)
    await broker.admin(user).put_user(request.name, password, request.tags if request.set_tags else None)
    return Nothing()


async def delete_user(broker: Broker, user: User, request: Named) -> Nothing:
    await broker.admin(user).delete_user(request.name)
    return Nothing()


async def set_permission(broker: Broker, user: User, request: api.Permission) -> Nothing:
    granted = Permissions(request.configure, request.write, request.read)
    await broker.admin(user).set_permissions(request.user, request.vhost, granted)
    return Nothing()


async def delete_permission(broker: Broker, user: User, request: api.Permission) -> Nothing:
    await broker.admin(user).set_permissions(request.user, request.vhost, None)
    return Nothing()


async def set_topic_permission(broker: Broker, user: User, request: api.TopicPermission) -> Nothing:
    granted = TopicPermissions(request.write, request.read)
    await broker.admin(user).set_topic_permissions(request.user, request.vhost, request.exchange, granted)
    return Nothing()


async def delete_topic_permission(broker: Broker, user: User, request: api.TopicPermission) -> Nothing:
    await broker.admin(user).set_topic_permissions(
        request.user, request.vhost, request.exchange or None, None
    )
    return Nothing()


async def list_policies(broker: Broker, user: User, request: Named) -> api.PolicyList:
    policies, found = (
        Policies(await _operator(broker, user, "management", request.name), request.name),
        api.PolicyList(),
    )
    for one in (*policies.list(), *policies.list(operator=True)):
        added = found.policies.add(
            vhost=request.name,
            name=one.name,
            pattern=one.pattern,
            apply_to=one.apply_to,
            priority=one.priority,
            operator=one.operator,
        )
        write_table(decode_table(one.definition), added.arguments)
    return found


async def set_policy(broker: Broker, user: User, request: api.Policy) -> Nothing:
    definition, apply_to = read_table(request.arguments), request.apply_to or "all"
    policy = make_policy(
        request.name, request.pattern, definition, apply_to, request.priority, request.operator
    )
    await Policies(Operator(broker.node, user.name), request.vhost).set(policy)
    return Nothing()


async def delete_policy(broker: Broker, user: User, request: api.Policy) -> Nothing:
    await Policies(Operator(broker.node, user.name), request.vhost).delete(request.name, request.operator)
    return Nothing()


async def list_connections(broker: Broker, user: User, request: Nothing) -> api.ConnectionList:
    found = api.ConnectionList()
    for one in await broker.clients.find(Operator(broker.node, user.name)):
        added = found.connections.add(
            name=one.name, node=one.node, vhost=one.vhost, user=one.user, protocol=one.protocol
        )
        added.consumers = sum(session.consumers for session in one.sessions)
        added.held = sum(session.held for session in one.sessions)
    return found


async def close_connections(broker: Broker, user: User, request: api.CloseConnectionsRequest) -> api.Closed:
    closed = await broker.clients.close(
        Operator(broker.node, user.name),
        request.reason,
        user=request.user if request.HasField("user") else None,
        name=request.name if request.HasField("name") else None,
    )
    return api.Closed(connections=closed)


async def export_definitions(broker: Broker, user: User, request: Named) -> api.Definitions:
    operator = await _operator(broker, user, "administrator", request.name or None)
    return api.Definitions(json=await definitions.export_definitions(operator, request.name or None))


async def import_definitions(broker: Broker, user: User, request: api.Definitions) -> api.ImportReport:
    vhost = request.vhost if request.HasField("vhost") else None
    report = await definitions.import_definitions(
        Operator(broker.node, user.name),
        broker.admin(user),
        request.json,
        vhost,
        request.dry_run,
        request.default_vhost or DEFAULT_VHOST,
    )
    return api.ImportReport(
        imported=report.imported, not_imported=report.not_imported, replaced_users=report.replaced_users
    )
