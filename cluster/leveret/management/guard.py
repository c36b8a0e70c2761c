"""What every request passes: the check of its origin, the login, the tags, and errors as JSON."""

import ipaddress
import socket
from urllib.parse import urlsplit

from aiohttp import HttpVersion10, hdrs, web
from aiohttp.typedefs import Handler, Middleware

from leveret.broker.login import User, basic_credentials
from leveret.broker.proxies import Proxies, mask_loopback
from leveret.broker.relay import is_relayed
from leveret.broker.tls import common_name
from leveret.management import relaying
from leveret.management.call import Call, Route, Services, reply
from leveret.model.errors import BrokerError, Code
from leveret.node.node import ElsewhereError

STALE = "X-Leveret-Stale"
CONSOLE = "X-Leveret-Console"  # It polls, so its reads skip the log, and a refusal must open no dialog.

# RabbitMQ's, with its two spellings. Any other code is a bad request.
_STATUSES = {
    Code.NOT_FOUND: (404, "Object Not Found"),
    Code.FORBIDDEN: (401, "not_authorised"),
    Code.LOGIN_REFUSED: (401, "not_authorized"),
    Code.UNAVAILABLE: (503, "unavailable"),
    Code.BLOCKED: (503, "blocked"),
}

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")


def create_address_middleware(proxies: Proxies) -> Middleware:
    """After it, `request.remote` is the client's host, not that of a proxy."""

    @web.middleware
    async def resolve_client_host(request: web.Request, handler: Handler) -> web.StreamResponse:
        if is_relayed(request.transport):
            return await handler(request)
        socket_host = request.remote or ""
        if _has_nginx_defaults(request):
            socket_host = mask_loopback(socket_host)
        client_host = proxies.get_client_host(socket_host, request.headers.items())
        return await handler(request if client_host == request.remote else request.clone(remote=client_host))

    return resolve_client_host


def _has_nginx_defaults(request: web.Request) -> bool:
    """A bare `proxy_pass` adds no forwarding header, but it sends this, which no HTTP/1.0 client needs to."""
    return request.version == HttpVersion10 and request.headers.get(hdrs.CONNECTION) == "close"


@web.middleware
async def errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except BrokerError as error:
        status, name = _STATUSES.get(error.code, (400, "bad_request"))
        response = _refusal(status, name, error.text)
        if error.code == Code.LOGIN_REFUSED and CONSOLE not in request.headers:
            response.headers["WWW-Authenticate"] = 'Basic realm="Leveret", charset="UTF-8"'
        return response
    except web.HTTPClientError as error:
        response = _refusal(error.status, error.reason, error.text or "")
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
        return response
    except (ConnectionResetError, web.RequestPayloadError):
        return _refusal(400, "bad_request", "the request's body is damaged or cut short")


def _refusal(status: int, name: str, reason: str) -> web.Response:
    return reply({"error": name, "reason": reason.encode(errors="replace").decode()}, status)


def guarded(route: Route, services: Services) -> Handler:
    async def handle(request: web.Request) -> web.StreamResponse:
        _check_origin(request)
        call = Call(request, services, await _identify(request, services))
        try:
            return await answer(call)
        except ElsewhereError as elsewhere:
            if "vhost" not in call.path:
                raise
            return await relaying.fetch(services.broker, request, elsewhere)

    async def answer(call: Call) -> web.StreamResponse:
        request = call.request
        if not call.operator.has(route.role):
            await call.operator.catch_up()
            call.operator.require(route.role)
        if route.method == "GET" and route.path.startswith("/api/") and CONSOLE not in request.headers:
            await call.operator.catch_up(call.path.get("vhost"))
        if route.method == "GET" and call.path.get("vhost") in call.operator.visible_vhosts():
            services.broker.node.check_here(call.operator.placement(call.vhost).group, "the virtual host")
        result = await route.handler(call)
        response = result if isinstance(result, web.StreamResponse) else reply(result)
        if call.operator.stale:
            response.headers[STALE] = " ".join(
                call.operator.stale.encode("ascii", "replace").decode().split()
            )
        return response

    return handle


def _check_origin(request: web.Request) -> None:
    """A browser that was once given a password sends it with any site's requests."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if site is not None:
        allowed = site in ("same-origin", "none")
    else:
        allowed = origin is None or origin.partition("://")[2] == request.host
    if not allowed:
        raise web.HTTPForbidden(text="a page of another site may not use this API")


def credentials(request: web.Request) -> tuple[str, str]:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower(), value.strip()


async def _identify(request: web.Request, services: Services) -> User:
    scheme, value = credentials(request)
    if scheme == "bearer":
        name = await services.tokens.user(value)
        services.broker.check_login_host(name, request.remote or "")
    elif not scheme and (name := common_name(request.get_extra_info("peercert"))):
        await services.broker.login_certified(name, request.remote or "")
    elif given := basic_credentials(f"{scheme} {value}"):
        name = (await services.broker.login(*given, request.remote or "")).name
    else:
        raise BrokerError(Code.LOGIN_REFUSED, "give a user name and password (HTTP Basic)")
    account = services.broker.node.account(name)
    if account is None:
        raise BrokerError(Code.LOGIN_REFUSED, f"there is no user {name!r}")
    if services.broker.is_loopback_only(account) and not _names_this_machine(request.host):
        # Otherwise a site could point its own name at 127.0.0.1, and its pages could log in as guest.
        raise BrokerError(Code.LOGIN_REFUSED, f"{name} may log in only at localhost, not at {request.host!r}")
    return User(name, account.tags)


def _names_this_machine(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in ("localhost", socket.gethostname().lower()) or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
