"""A call that is served by another node: there, the same handler gets a stand-in for it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct, msgpack

from leveret.broker.broker import Broker
from leveret.broker.relay import Pipe, origin_of
from leveret.calls.status import Metadata, Status, StatusError
from leveret.model.errors import BrokerError, Code
from leveret.node.node import ElsewhereError
from leveret.rpc.callers import get_client_host
from leveret.rpc.incoming import Incoming

log = logging.getLogger(__name__)

SERVICE = "grpc"

Handler = Callable[[Incoming, bytes | None], Awaitable[None]]


class _Messages(Struct, tag=0, array_like=True):
    """None are the end: of the requests, or of a call that went well."""

    messages: list[bytes]


class _Begun(Struct, tag=1, array_like=True):
    metadata: Metadata


class _Failed(Struct, tag=2, array_like=True):
    status: Status
    details: str
    trailers: Metadata


_decode = msgpack.Decoder(_Messages | _Begun | _Failed).decode


def _encode_failure(error: StatusError) -> bytes:
    return msgpack.encode(_Failed(error.status, error.details, error.trailers))


async def _receive(pipe: Pipe) -> _Messages | _Begun | None:
    """None once the tunnel is closed."""
    event: _Messages | _Begun | _Failed | None = (
        None if (data := await pipe.read()) is None else _decode(data)
    )
    if isinstance(event, _Failed):
        raise StatusError(event.status, event.details, event.trailers)
    return event


async def pass_on(broker: Broker, elsewhere: ElsewhereError, call: Incoming, request: bytes | None) -> None:
    """`request` is None for a stream of them, which must be unread so far."""
    origin = origin_of(call.transport, get_client_host(broker, call))
    origin |= {"metadata": call.metadata, "request": request}
    tunnel = broker.relay.open(SERVICE, elsewhere, origin, pipe := Pipe())
    sending = asyncio.create_task(_send_requests(call, pipe)) if request is None else None
    try:
        while event := await _receive(pipe):
            if isinstance(event, _Begun):
                call.begin(event.metadata)
            elif not event.messages:
                return
            else:
                for message in event.messages:
                    await call.write(message)
    finally:
        if sending:
            sending.cancel()
        tunnel.close()
    raise BrokerError(Code.UNAVAILABLE, f"{broker.node_name} lost the node to which it relayed the call")


async def _send_requests(call: Incoming, pipe: Pipe) -> None:
    try:
        while requests := await call.read():
            await pipe.write(msgpack.encode(_Messages(requests)))
        await pipe.write(msgpack.encode(_Messages([])))
    except StatusError as error:  # It ends the call in its turn, after the requests before it.
        await pipe.write(_encode_failure(error))


class Relayed(Pipe):
    """The serving node's end of the tunnel."""

    def __init__(self, handlers: Mapping[str, Handler]) -> None:
        super().__init__()
        self._handlers = handlers

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._serving = asyncio.create_task(self._serve(_StandIn(self)))

    def connection_lost(self, exc: Exception | None) -> None:
        self._serving.cancel()
        super().connection_lost(exc)

    async def _serve(self, call: Incoming) -> None:
        try:
            await self._handlers[call.metadata[":path"]](call, self.transport.get_extra_info("request"))
            self.transport.write(msgpack.encode(_Messages([])))
        except StatusError as error:
            self.transport.write(_encode_failure(error))
        except Exception:
            log.exception("a relayed call failed")
        finally:
            self.transport.close()


class _StandIn:
    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self.transport = pipe.transport
        self.metadata: Metadata = self.transport.get_extra_info("metadata")

    async def read(self) -> list[bytes]:
        return event.messages if isinstance(event := await _receive(self._pipe), _Messages) else []

    def begin(self, metadata: Metadata) -> None:
        self.transport.write(msgpack.encode(_Begun(metadata)))

    def send(self, message: bytes) -> None:
        self.transport.write(msgpack.encode(_Messages([message])))

    async def write(self, message: bytes) -> None:
        await self._pipe.write(msgpack.encode(_Messages([message])))
