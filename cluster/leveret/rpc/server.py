"""The gRPC listener. A call of the API is the function of its name in its service's module."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass

from leveret.broker.broker import Broker
from leveret.broker.listener import Listener
from leveret.broker.tls import Tls
from leveret.calls.serving import Handler, ServedCall, Service, ServingConnection
from leveret.model.errors import BrokerError, Code
from leveret.model.limits import MiB
from leveret.node.node import ElsewhereError
from leveret.rpc import (
    administration,
    cluster,
    contents,
    health,
    membership,
    messaging,
    reflection,
    relaying,
    rescue,
    topology,
)
from leveret.rpc.callers import log_in
from leveret.rpc.errors import as_status, parse, parse_small
from leveret.rpc.incoming import Incoming, only_request
from leveret.v1 import (
    administration_pb2,
    cluster_pb2,
    contents_pb2,
    membership_pb2,
    messaging_pb2,
    opaque,
    rescue_pb2,
    topology_pb2,
)

CALLS_WITHOUT_LOGIN = 32

_SERVICES = {
    messaging_pb2.DESCRIPTOR.services_by_name["Messaging"]: messaging,
    topology_pb2.DESCRIPTOR.services_by_name["Topology"]: topology,
    contents_pb2.DESCRIPTOR.services_by_name["Contents"]: contents,
    cluster_pb2.DESCRIPTOR.services_by_name["Cluster"]: cluster,
    membership_pb2.DESCRIPTOR.services_by_name["Membership"]: membership,
    rescue_pb2.DESCRIPTOR.services_by_name["Rescue"]: rescue,
    administration_pb2.DESCRIPTOR.services_by_name["Administration"]: administration,
}
_OUTSIDE_VHOSTS = (administration, cluster, membership, rescue)


async def start(broker: Broker, host: str, port: int, tls: Tls | None = None) -> Listener:
    calls = {
        f"/{service.full_name}/{method.name}": _handler(broker, method, module)
        for service, module in _SERVICES.items()
        for method in service.methods
    }
    broker.relay.accept(relaying.SERVICE, lambda: relaying.Relayed(calls))
    names = [service.full_name for service in _SERVICES]
    checks = health.Health(broker, ["", *names])
    describe = partial(reflection.describe, [*names, health.SERVICE, reflection.SERVICE])
    without_login = partial(_without_login, Counter())
    handlers: dict[str, Handler] = {
        **{path: partial(_from_socket, broker, handle) for path, handle in calls.items()},
        f"/{health.SERVICE}/Check": partial(without_login, checks.check),
        f"/{health.SERVICE}/Watch": partial(without_login, checks.watch),
        f"/{reflection.SERVICE}/ServerReflectionInfo": partial(without_login, describe),
    }
    listener = _Listener(broker, checks)
    await listener.listen(host, port, partial(ServingConnection, Service(handlers, listener.clients)), tls)
    return listener


class _Listener(Listener):
    def __init__(self, broker: Broker, checks: health.Health) -> None:
        super().__init__(broker)
        self._checks = checks

    async def close(self) -> None:
        self._checks.stop()
        await super().close()


async def _from_socket(broker: Broker, handle: relaying.Handler, call: ServedCall) -> None:
    call.limit = broker.max_message_size + MiB  # Nothing is read before the login.
    await handle(call, None)


async def _without_login(open_calls: Counter[object], handle: Handler, call: ServedCall) -> None:
    open_calls[socket := call.transport] += 1
    try:
        if open_calls[socket] > CALLS_WITHOUT_LOGIN:
            text = f"a connection may have {CALLS_WITHOUT_LOGIN} calls of health and reflection at once"
            raise BrokerError(Code.LIMIT, text)
        await handle(call)
    except BrokerError as error:
        raise as_status(error) from None
    finally:
        open_calls[socket] -= 1
        if not open_calls[socket]:
            del open_calls[socket]


def _handler(broker: Broker, method: MethodDescriptor, module: Any) -> relaying.Handler:
    serve: Callable[..., Awaitable[Any]] = getattr(
        module, re.sub("(?<=.)(?=[A-Z])", "_", method.name).lower()
    )
    publishing = method.input_type is messaging_pb2.PublishRequest.DESCRIPTOR
    request_type = opaque.PublishRequest if publishing else GetMessageClass(method.input_type)
    read = parse if publishing or method.name == "ImportDefinitions" else parse_small

    async def handle(call: Incoming, data: bytes | None) -> None:
        """`data` is the request of a unary call that another node has read, and passed on."""
        connection, untouched = None, True
        try:
            caller = await log_in(broker, call)
            if data is None and not method.client_streaming:
                data = await only_request(call)
            try:
                if module not in _OUTSIDE_VHOSTS:
                    connection = await broker.connect(*caller, lasting=method.client_streaming)
                untouched = False
                scope = (connection,) if connection else (broker, caller.user)
                if data is None:
                    await serve(*scope, call)
                else:
                    call.send((await serve(*scope, read(request_type.FromString, data))).SerializeToString())
            except ElsewhereError as elsewhere:
                untouched = False
                await relaying.pass_on(broker, elsewhere, call, data)
            finally:
                if connection:
                    connection.abort()
        except BrokerError as error:
            raise as_status(error, untouched) from None

    return handle
