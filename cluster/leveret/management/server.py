"""Starts the HTTP listener."""

import asyncio
import logging
import re
from collections.abc import Mapping
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from leveret.broker.broker import Broker
from leveret.broker.definitions.document import MAX_BYTES
from leveret.broker.listener import listen, most_sockets
from leveret.broker.tls import Tls
from leveret.management import guard, metrics, relaying
from leveret.management.activity import Activity
from leveret.management.api import ROUTES
from leveret.management.call import Services, reply
from leveret.management.logins import Tokens
from leveret.management.parts import serve_parts

_MALFORMED = (HttpProcessingError, web.RequestPayloadError)

log = logging.getLogger(__name__)
# A client that does not speak HTTP gets its answer, and earns no traceback in the log.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], _MALFORMED)))

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_IDLE_SECONDS = 120
_LAST_ANSWERS_SECONDS = 0.5


class Listener:
    def __init__(self, server: asyncio.Server, runner: web.AppRunner, watching: asyncio.Task[None]) -> None:
        self._server = server
        self._runner = runner
        self._watching = watching

    async def close(self) -> None:
        self._watching.cancel()
        self._server.close()
        await self._runner.cleanup()


async def start(
    broker: Broker, host: str, port: int, tls: Tls | None = None, routes: Mapping[str, Handler] | None = None
) -> Listener:
    """`routes` are further GET handlers by path, which do their own login and check of the origin."""
    services = Services(broker, Activity(broker.node), Tokens(broker.node))
    serve_parts(services, ROUTES)
    app = web.Application(
        middlewares=[guard.create_address_middleware(broker.proxies), guard.errors_as_json],
        client_max_size=max(MAX_BYTES, 2 * broker.max_message_size),
    )
    app.on_response_prepare.append(guard.add_headers)
    for route in (*ROUTES, *metrics.routes):
        # A name may hold any character, and RabbitMQ allows a closing slash.
        path = re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", route.path)
        for spelling in (path, f"{path}/"):
            app.router.add_route(route.method, spelling, guard.guarded(route, services))

    async def ready(_: web.Request) -> web.Response:
        return reply({"ready": broker.ready}, 200 if broker.ready else 503)

    files = {f"/static/{f.relative_to(_STATIC)}": f for f in _STATIC.rglob("*") if f.suffix in _TYPES}
    pages = {path: _file(file) for path, file in {"/": _STATIC / "index.html", **files}.items()}
    for path, handler in {**pages, "/ready": ready, **(routes or {})}.items():
        app.router.add_get(path, handler)

    runner = web.AppRunner(
        app,
        access_log=None,
        logger=log,
        keepalive_timeout=_IDLE_SECONDS,
        shutdown_timeout=_LAST_ANSWERS_SECONDS,
    )
    await runner.setup()
    accept = runner.server
    assert accept
    broker.relay.accept(relaying.SERVICE, accept)
    server = await listen(
        broker, host, port, accept, lambda: len(accept.connections) >= most_sockets(broker), tls
    )
    return Listener(server, runner, asyncio.create_task(services.activity.run()))


def _file(file: Path) -> Handler:
    headers = {"Content-Type": f"{_TYPES[file.suffix]}; charset=utf-8", "Cache-Control": "no-cache"}

    async def send(_: web.Request) -> web.StreamResponse:
        return web.FileResponse(file, headers=headers)

    return send
