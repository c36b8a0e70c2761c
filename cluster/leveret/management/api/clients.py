"""Connections and channels, on all nodes."""

import msgspec

from leveret.broker.clients import ConnectionInfo, SessionInfo
from leveret.management.api.queues import channel_name
from leveret.management.call import Call, Routes, done, not_found
from leveret.management.listing import Row, listing, with_columns

routes = Routes()


async def _find(call: Call, name: str | None = None) -> list[ConnectionInfo]:
    vhost = call.vhosts()[0] if "vhost" in call.path else None
    return await call.broker.clients.find(call.operator, user=call.path.get("user"), vhost=vhost, name=name)


async def _one(call: Call, name: str) -> ConnectionInfo:
    for info in await _find(call, name):
        return info
    raise not_found(f"connection {name!r}")


def _peer(info: ConnectionInfo) -> Row:
    host, _, port = info.name.partition(" ")[0].rpartition(":")
    return {"peer_host": host.strip("[]"), "peer_port": int(port) if port.isdecimal() else None}


def _connection(info: ConnectionInfo) -> Row:
    properties = msgspec.json.decode(info.properties)
    return {
        "name": info.name,
        "node": info.node,
        "vhost": info.vhost,
        "user": info.user,
        "protocol": info.protocol,
        "type": "network",
        "state": "blocked" if info.blocked else "running",
        **_peer(info),
        "connected_at": info.opened_at,
        "client_properties": properties,
        "user_provided_name": properties.get("connection_name"),
        "channels": len(info.sessions),
        "consumer_count": sum(session.consumers for session in info.sessions),
        "messages_unacknowledged": sum(session.held for session in info.sessions),
    }


def _channel(info: ConnectionInfo, session: SessionInfo) -> Row:
    return {
        "name": channel_name(info.name, session.id),
        "number": session.id,
        "node": info.node,
        "vhost": info.vhost,
        "user": info.user,
        "state": "running",
        "connection_details": {"name": info.name, **_peer(info)},
        "consumer_count": session.consumers,
        "messages_unacknowledged": session.held,
        "prefetch_count": session.prefetch,
        "global_prefetch_count": session.shared_prefetch,
    }


@routes("GET", "connections", "vhosts/{vhost}/connections", "connections/username/{user}")
async def list_connections(call: Call) -> object:
    found, wanted = await _find(call), call.option("search", str, "").casefold()
    total = len(found)
    found = [one for one in found if wanted in f"{one.name} {one.user} {one.properties.decode()}".casefold()]
    return await listing(call, found, _connection, lambda info: info.name, total=total)


@routes("GET", "connections/{connection}")
async def get_connection(call: Call) -> object:
    return with_columns(call, _connection(await _one(call, call.path["connection"])))


@routes("DELETE", "connections/{connection}", "connections/username/{user}")
async def close_connections(call: Call) -> object:
    name, reason = call.path.get("connection"), call.request.headers.get("X-Reason", "through the HTTP API")
    if (
        not await call.broker.clients.close(call.operator, reason, user=call.path.get("user"), name=name)
        and name
    ):
        raise not_found(f"connection {name!r} that {call.user.name!r} may close")
    return done()


@routes("GET", "channels", "vhosts/{vhost}/channels", "connections/{connection}/channels")
async def list_channels(call: Call) -> object:
    infos = [await _one(call, call.path["connection"])] if "connection" in call.path else await _find(call)
    channels = [(info, session) for info in infos for session in info.sessions]
    return await listing(
        call, channels, lambda one: _channel(*one), lambda one: channel_name(one[0].name, one[1].id)
    )


@routes("GET", "channels/{channel}")
async def get_channel(call: Call) -> object:
    name = call.path["channel"]
    for info in await _find(call, name.rpartition(" (")[0]):
        for session in info.sessions:
            if channel_name(info.name, session.id) == name:
                return with_columns(call, _channel(info, session))
    raise not_found(f"channel {name!r}")
