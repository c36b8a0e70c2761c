"""Who is calling, from a call's metadata."""

from typing import NamedTuple
from urllib.parse import unquote

from leveret.broker.broker import Broker
from leveret.broker.connection import ClientInfo
from leveret.broker.login import User, basic_credentials
from leveret.broker.relay import is_relayed
from leveret.broker.tls import common_name
from leveret.model.errors import BrokerError, Code
from leveret.node.addresses import format_address
from leveret.node.sockets import get_remote_host
from leveret.rpc.incoming import Incoming
from leveret.v1 import metadata


class Caller(NamedTuple):
    user: User
    vhost: str
    client: ClientInfo


def get_client_host(broker: Broker, call: Incoming) -> str:
    socket_host = get_remote_host(call.transport)
    if is_relayed(call.transport):
        return socket_host
    return broker.proxies.get_client_host(socket_host, call.metadata.items())


async def log_in(broker: Broker, call: Incoming) -> Caller:
    given, socket = call.metadata, call.transport.get_extra_info
    host, port = get_client_host(broker, call), (socket("peername") or ("", 0))[1]
    if metadata.AUTHORIZATION not in given and (name := common_name(socket("peercert"))):
        user = await broker.login_certified(name, host)
    elif credentials := basic_credentials(given.get(metadata.AUTHORIZATION, "")):
        user = await broker.login(*credentials, host)
    else:
        text = "log in with the metadata 'authorization: Basic <Base64 of user:password>'"
        raise BrokerError(Code.LOGIN_REFUSED, text)
    client = ClientInfo("grpc", format_address(host, port), {"product": given.get("user-agent", "")})
    return Caller(user, unquote(given.get(metadata.VHOST) or "/"), client)
