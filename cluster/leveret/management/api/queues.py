"""Queues and their consumers."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from leveret.broker.declared_queues import refuse_reply_queue
from leveret.broker.definitions import document
from leveret.broker.definitions.filling import table_of
from leveret.machine.inspection import consumer_infos, queue_info
from leveret.machine.queues.queue import Queue
from leveret.management.api.statistics import depths, message_stats
from leveret.management.call import Call, Routes, done, not_found
from leveret.management.diagnosis import diagnose, needs_attention
from leveret.management.listing import Row, listing, with_columns
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import plain_table
from leveret.model.info import ConsumerInfo, QueueInfo
from leveret.model.names import REPLY_TO
from leveret.model.spelling import QUEUE_KEYS, check_spelling
from leveret.storage.directory import node_of

routes = Routes()

QUEUE = "queues/{vhost}/{queue}"

Located = tuple[str, Queue]


class Change(Struct, forbid_unknown_fields=True):
    arguments: document.Object = {}  # Null removes one.
    paused: bool | None = None


def all_queues(call: Call) -> list[Located]:
    found = []
    for vhost in call.vhosts():
        by_name = call.operator.host(vhost).queues.by_name
        found += [(vhost, by_name[name]) for name in sorted(by_name) if not name.startswith(REPLY_TO)]
    return found


def find_queue(call: Call) -> Queue:
    refuse_reply_queue(call.path["queue"])
    return call.operator.host(call.vhost).queues.find(call.path["queue"])


def queue_info_of(call: Call, vhost: str, name: str) -> QueueInfo:
    return call.operator.read(vhost, lambda host, now: queue_info(host, host.queues.find(name), now))


@routes("GET", "queues", "queues/{vhost}")
async def list_queues(call: Call) -> object:
    queues = all_queues(call)
    if call.option("attention", bool, False):
        queues = [(vhost, queue) for vhost, queue in queues if needs_attention(call.activity, vhost, queue)]

    def rate(counter: str) -> Callable[[Located], float]:
        return lambda one: call.activity.queue_rate(one[0], one[1].id, counter)

    quick_keys: dict[str, Callable[[Located], Any]] = {
        "vhost": lambda one: one[0],
        "messages": lambda one: (row := one[1].row).ready.count + row.waiting.count + row.held,
        "messages_ready": lambda one: one[1].row.ready.count + one[1].row.waiting.count,
        "messages_unacknowledged": lambda one: one[1].row.held,
        "messages_delayed": lambda one: one[1].row.delayed.count,
        "messages_parked": lambda one: one[1].row.parked.count,
        "consumers": lambda one: len(one[1].consumers.all),
        "message_stats.publish_details.rate": rate("published"),
        "message_stats.ack_details.rate": rate("acked"),
    }
    return await listing(
        call,
        queues,
        lambda one: _describe(call, *one),
        lambda one: one[1].row.name,
        quick_keys,
        across_vhosts=True,
    )


def _describe(call: Call, vhost: str, queue: Queue) -> Row | None:
    operator = call.operator
    if vhost not in operator.catalog.vhosts or queue.id not in operator.host(vhost).queues.by_id:
        return None
    info, rates = queue_info_of(call, vhost, queue.row.name), call.activity.queue_rates(vhost, queue.id)
    replica = operator.node.groups.running[operator.placement(vhost).group].replica
    leader = node_of(replica.leader or "") or None
    counts = {
        "ready": info.ready + info.waiting,
        "held": info.held,
        "delayed": info.delayed,
        "parked": info.parked,
    }
    return {
        "name": info.name,
        "vhost": vhost,
        "type": info.type,
        "durable": info.durable,
        "auto_delete": info.auto_delete,
        "exclusive": info.exclusive,
        "arguments": plain_table(info.arguments),
        "state": "running",
        "paused": info.paused,
        "node": leader,
        "leader": leader,
        "members": sorted(map(node_of, replica.voters)),
        "policy": info.policy,
        "operator_policy": info.operator_policy,
        "effective_policy_definition": plain_table(info.policy_definition),
        "consumers": info.consumers,
        **depths(counts, rates),
        "messages_waiting": info.waiting,
        "messages_retained": info.retained,
        "message_bytes": info.size,
        "oldest_message_age": info.oldest_age,
        "message_stats": message_stats(asdict(info.counters), rates),
        "diagnosis": diagnose(call.activity, vhost, queue),
    }


@routes("GET", QUEUE)
async def get_queue(call: Call) -> object:
    queue = find_queue(call)
    consumers = [
        _consumer(
            call.vhost, info if call.operator.may_see_user(info.user) else replace(info, user="", client="")
        )
        for info in consumer_infos(queue)
    ]
    return with_columns(call, (_describe(call, call.vhost, queue) or {}) | {"consumer_details": consumers})


@routes("PUT", QUEUE)
async def declare_queue(call: Call) -> object:
    given = await call.read_declaration(document.Queue)
    check_spelling(given.arguments or (), QUEUE_KEYS)
    async with call.connection() as connection:
        declared = await connection.topology.declare_queue(
            call.path["queue"],
            durable=given.durable,
            auto_delete=given.auto_delete,
            arguments=table_of(given.arguments),
        )
    return done(declared.created)


@routes("PATCH", QUEUE)
async def change_queue(call: Call) -> object:
    change = await call.body(Change)
    if not change.arguments and change.paused is None:
        raise BrokerError(Code.INVALID, "give arguments, paused or both")
    async with call.connection() as connection:
        await connection.topology.update_queue(
            call.path["queue"], table_of(change.arguments), paused=change.paused
        )
    return done()


@routes("DELETE", QUEUE)
async def delete_queue(call: Call) -> object:
    name = call.path["queue"]
    unused, empty = call.conditions("if-unused", "if-empty")
    async with call.connection() as connection:
        if await connection.topology.delete_queue(name, if_unused=unused, if_empty=empty) is None:
            raise not_found(f"queue {name!r}")
    return done()


@routes("DELETE", f"{QUEUE}/contents")
async def purge_queue(call: Call) -> object:
    keeps_scheduled = not call.option("delayed", bool, False)
    async with call.connection() as connection:
        await connection.topology.purge_queue(call.path["queue"], keeps_scheduled=keeps_scheduled)
    return done()


@routes("GET", f"{QUEUE}/history")
async def queue_history(call: Call) -> object:
    return call.activity.queue_history(call.vhost, find_queue(call).id)


@routes("GET", "consumers", "consumers/{vhost}")
async def list_consumers(call: Call) -> object:
    consumers = [
        (vhost, info)
        for vhost, queue in all_queues(call)
        if queue.consumers.all
        for info in consumer_infos(queue)
        if call.operator.may_see_user(info.user)
    ]
    return await listing(
        call, consumers, lambda one: _consumer(*one), lambda one: one[1].tag, across_vhosts=True
    )


def _consumer(vhost: str, info: ConsumerInfo) -> Row:
    return {
        "consumer_tag": info.tag,
        "queue": {"name": info.queue, "vhost": vhost},
        "channel_details": {
            "name": channel_name(info.client, info.session),
            "number": info.session,
            "connection_name": info.client,
            "user": info.user,
        },
        "ack_required": not info.auto_ack,
        "exclusive": info.exclusive,
        "prefetch_count": info.prefetch,
        "active": info.active,
        "activity_status": "up" if info.active else "waiting",
        "arguments": {"x-priority": info.priority} if info.priority else {},
        "messages_unacknowledged": info.held,
    }


def channel_name(connection: str, session: int) -> str:
    return f"{connection} ({session})"
