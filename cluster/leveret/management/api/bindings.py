"""Bindings. In a path, one is named by its ends and its `properties_key`."""

import hashlib
from urllib.parse import quote

from aiohttp import web
from msgspec import Struct
from msgspec.structs import asdict

from leveret.broker.definitions import document
from leveret.broker.definitions.exporting import binding_of
from leveret.broker.definitions.filling import table_of
from leveret.broker.topology import encode_arguments
from leveret.machine.virtual_host import VirtualHost
from leveret.management.api.queues import QUEUE, find_queue
from leveret.management.call import Call, Routes, done, not_found
from leveret.management.listing import Row, listing
from leveret.model.commands import Binding
from leveret.model.fields import decode_table
from leveret.model.names import REPLY_TO
from leveret.model.spelling import check_binding_spelling

routes = Routes()

_BETWEEN = "bindings/{vhost}/e/{source}/{kind:[qe]}/{destination}"
_ONE = _BETWEEN + "/{key}"


class Match(Struct):
    routing_key: str = ""
    arguments: document.Object = {}


def _properties_key(binding: Binding) -> str:
    key = quote(binding.key, safe="").replace("~", "%7E")
    if binding.arguments:
        return f"{key}~{hashlib.blake2b(binding.arguments, digest_size=8).hexdigest()}"
    return key or "~"


def describe_binding(vhost: str, binding: Binding) -> Row:
    return asdict(binding_of(vhost, binding)) | {"properties_key": _properties_key(binding)}


def _from(host: VirtualHost, source: str) -> list[Binding]:
    if source:
        return list(host.topology.find(source).bindings)
    return [
        Binding("", name, key=name) for name in sorted(host.queues.by_name) if not name.startswith(REPLY_TO)
    ]


def _to(host: VirtualHost, destination: str, to_exchange: bool) -> list[Binding]:
    bound = list(host.topology.incoming.get((destination, to_exchange), ()))
    implicit = not to_exchange and destination in host.queues.by_name
    return [Binding("", destination, key=destination), *bound] if implicit else bound


async def _list(call: Call, bindings: list[Binding]) -> object:
    return await listing(call, bindings, lambda one: describe_binding(call.vhost, one), lambda one: one.key)


@routes("GET", "bindings", "bindings/{vhost}")
async def list_bindings(call: Call) -> object:
    hosts = {vhost: call.operator.host(vhost) for vhost in call.vhosts()}
    implicit = call.option("implicit", bool, True)
    found = [
        (vhost, binding)
        for vhost, host in hosts.items()
        for source in sorted(host.topology.exchanges)
        if source or implicit
        for binding in _from(host, source)
    ]
    return await listing(
        call, found, lambda one: describe_binding(*one), lambda one: one[1].key, across_vhosts=True
    )


@routes("GET", f"{QUEUE}/bindings")
async def queue_bindings(call: Call) -> object:
    return await _list(call, _to(call.operator.host(call.vhost), find_queue(call).row.name, False))


@routes("GET", "exchanges/{vhost}/{exchange}/bindings/source")
async def outgoing_bindings(call: Call) -> object:
    return await _list(call, _from(call.operator.host(call.vhost), call.exchange()))


@routes("GET", "exchanges/{vhost}/{exchange}/bindings/destination")
async def incoming_bindings(call: Call) -> object:
    host = call.operator.host(call.vhost)
    return await _list(call, _to(host, host.topology.find(call.exchange()).row.name, True))


def _ends(call: Call) -> tuple[str, str, bool]:
    to_exchange = call.path["kind"] == "e"
    destination = call.exchange("destination") if to_exchange else call.path["destination"]
    return call.exchange("source"), destination, to_exchange


def _between(call: Call) -> list[Binding]:
    source, destination, to_exchange = _ends(call)
    return [
        one for one in _to(call.operator.host(call.vhost), destination, to_exchange) if one.source == source
    ]


def _named(call: Call) -> Binding:
    """Clients quote the key once more, or not at all."""
    key, candidates = call.path["key"], _between(call)
    exact = [one for one in candidates if _properties_key(one) == key]
    for binding in exact or [one for one in candidates if one.key == key and not one.arguments]:
        return binding
    raise not_found("such binding")


@routes("GET", _BETWEEN)
async def bindings_between(call: Call) -> object:
    return await _list(call, _between(call))


@routes("POST", _BETWEEN)
async def bind(call: Call) -> object:
    given = await call.read_declaration(Match)
    check_binding_spelling(given.arguments or ())
    (source, destination, to_exchange), arguments = _ends(call), table_of(given.arguments)
    async with call.connection() as connection:
        await connection.topology.bind(
            source, destination, given.routing_key, arguments, to_exchange=to_exchange
        )
    key = _properties_key(
        Binding(source, destination, to_exchange, given.routing_key, encode_arguments(arguments))
    )
    return web.Response(
        status=201, headers={"Location": f"{quote(destination, safe='')}/{quote(key, safe='')}"}
    )


@routes("GET", _ONE)
async def get_binding(call: Call) -> object:
    return describe_binding(call.vhost, _named(call))


@routes("DELETE", _ONE)
async def unbind(call: Call) -> object:
    async with call.connection() as connection:
        await call.operator.catch_up(call.vhost)
        one = _named(call)
        await connection.topology.unbind(
            one.source, one.destination, one.key, decode_table(one.arguments), to_exchange=one.to_exchange
        )
    return done()
