"""A request about a virtual host that lives on other nodes is answered by one of them."""

from http.client import parse_headers
from io import BytesIO

from aiohttp import hdrs, web

from leveret.broker.broker import Broker
from leveret.broker.relay import Pipe, origin_of
from leveret.model.errors import BrokerError, Code
from leveret.node.node import ElsewhereError

SERVICE = "http"

_OF_ONE_HOP = {"connection", "content-length", "content-encoding", "transfer-encoding", "expect", "upgrade"}


async def fetch(broker: Broker, request: web.Request, elsewhere: ElsewhereError) -> web.Response:
    """The answer of one of those nodes to the same request, from the same client."""
    body = await request.read()
    # In HTTP/1.0 the answer is not chunked, and ends with the connection.
    lines = [f"{request.method} {request.raw_path} HTTP/1.0".encode(errors="surrogateescape")]
    lines += [b": ".join(pair) for pair in request.raw_headers if pair[0].decode().lower() not in _OF_ONE_HOP]
    lines += [f"{hdrs.CONTENT_LENGTH}: {len(body)}".encode(), b"", body]
    origin = origin_of(request.transport, request.remote) if request.transport else {}
    tunnel = broker.relay.open(SERVICE, elsewhere, origin, pipe := Pipe())
    answer = BytesIO()
    try:
        await pipe.write(b"\r\n".join(lines))
        while (data := await pipe.read()) is not None:
            answer.write(data)
    finally:
        tunnel.close()
    answer.seek(0)
    status, headers, body = answer.readline().split(), parse_headers(answer), answer.read()
    if not status or (request.method != hdrs.METH_HEAD and len(body) < int(headers.get("content-length", 0))):
        raise BrokerError(
            Code.UNAVAILABLE, f"{broker.node_name} lost the node to which it relayed the request"
        )
    kept = [(name, value) for name, value in headers.items() if name.lower() not in _OF_ONE_HOP]
    return web.Response(status=int(status[1]), headers=kept, body=body)
