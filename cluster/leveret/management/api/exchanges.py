"""Exchanges, and where they would send a message."""

from msgspec import Struct

from leveret.broker.declared_queues import list_declared_queues
from leveret.broker.definitions import document
from leveret.broker.definitions.filling import table_of
from leveret.machine.exchanges.exchange import Exchange
from leveret.machine.inspection import exchange_info
from leveret.machine.virtual_host import VirtualHost
from leveret.management.api.bindings import describe_binding
from leveret.management.call import Call, Routes, done, not_found
from leveret.management.listing import Row, listing, with_columns
from leveret.model.fields import encode_table, plain_table
from leveret.model.message import extra_keys
from leveret.model.names import BUILT_IN_EXCHANGES, check_name
from leveret.model.properties import Properties
from leveret.model.spelling import EXCHANGE_KEYS, check_spelling

routes = Routes()

EXCHANGE = "exchanges/{vhost}/{exchange}"


class Trial(Struct):
    routing_key: str = ""
    headers: document.Object = {}


@routes("GET", "exchanges", "exchanges/{vhost}")
async def list_exchanges(call: Call) -> object:
    hosts = {vhost: call.operator.host(vhost) for vhost in call.vhosts()}
    found = [
        (v, host, one) for v, host in hosts.items() for _, one in sorted(host.topology.exchanges.items())
    ]
    if not call.option("unused_built_in", bool, True):
        unused = BUILT_IN_EXCHANGES.keys() - {""}
        found = [(v, host, one) for v, host, one in found if one.bindings or one.row.name not in unused]
    return await listing(
        call, found, lambda one: _describe(*one), lambda one: one[2].row.name, across_vhosts=True
    )


def _describe(vhost: str, host: VirtualHost, exchange: Exchange) -> Row:
    info = exchange_info(host, exchange)
    by_policy = host.policies.alternate_exchange(info.name) if info.policy else None
    return {
        "name": info.name,
        "vhost": vhost,
        "type": info.type,
        "durable": info.durable,
        "auto_delete": info.auto_delete,
        "internal": info.internal,
        "arguments": plain_table(info.arguments),
        "policy": info.policy,
        "alternate_exchange": exchange.arguments.get("alternate-exchange", by_policy),
        "bindings": len(exchange.bindings) if info.name else len(list_declared_queues(host)),
    }


@routes("GET", EXCHANGE)
async def get_exchange(call: Call) -> object:
    host = call.operator.host(call.vhost)
    return with_columns(call, _describe(call.vhost, host, host.topology.find(call.exchange())))


@routes("PUT", EXCHANGE)
async def declare_exchange(call: Call) -> object:
    given = await call.read_declaration(document.Exchange)
    check_spelling(given.arguments or (), EXCHANGE_KEYS)
    async with call.connection() as connection:
        created = await connection.topology.declare_exchange(
            *(call.exchange(), given.type),
            durable=given.durable,
            auto_delete=given.auto_delete,
            internal=given.internal,
            arguments=table_of(given.arguments),
        )
    return done(created)


@routes("DELETE", EXCHANGE)
async def delete_exchange(call: Call) -> object:
    name, (unused,) = call.exchange(), call.conditions("if-unused")
    async with call.connection() as connection:
        if not await connection.topology.delete_exchange(name, if_unused=unused):
            raise not_found(f"exchange {name!r}")
    return done()


@routes("POST", f"{EXCHANGE}/route")
async def route(call: Call) -> object:
    """`bindings` are all that match, in any exchange: those that the message reaches show its way."""
    trial = await call.body(Trial)
    check_name("routing key", trial.routing_key)
    headers = table_of(trial.headers)
    encode_table(headers)  # Refuses what no message could carry.
    keys, properties = (trial.routing_key, *extra_keys(headers)), Properties(headers=headers)
    host = call.operator.host(call.vhost)
    host.topology.find(call.exchange())
    matching = {
        binding: None
        for exchange in host.topology.exchanges.values()
        for key in (keys if exchange.bindings else ())
        for binding in exchange.matcher.match(key, properties)
    }
    return {
        "queues": [queue.row.name for queue in host.router.route(call.exchange(), keys, properties).queues],
        "bindings": [describe_binding(call.vhost, binding) for binding in matching],
    }
