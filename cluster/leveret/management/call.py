"""One request of a user who has logged in, and the table of routes that handlers add themselves to."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple, TypeVar

import msgspec
from aiohttp import web

from leveret.broker.admin import Admin
from leveret.broker.broker import Broker
from leveret.broker.clients import ONE_REQUEST
from leveret.broker.connection import ClientInfo, Connection
from leveret.broker.definitions.document import parse
from leveret.broker.errands import encode_json
from leveret.broker.login import User
from leveret.broker.operator import Operator, Role
from leveret.management.activity import Activity
from leveret.management.logins import Tokens
from leveret.model.errors import BrokerError, Code
from leveret.model.names import check_name
from leveret.model.spelling import KeySet, check_spelling

T = TypeVar("T")
S = TypeVar("S", bound=msgspec.Struct)

DEFAULT_EXCHANGE = "amq.default"  # How a path names the exchange whose name is empty.
_LONG_PARTS = ("key", "connection", "channel")


class Services(NamedTuple):
    broker: Broker
    activity: Activity
    tokens: Tokens


class Call:
    def __init__(self, request: web.Request, services: Services, user: User) -> None:
        self.request = request
        self.broker, self.activity, self.tokens = services
        self.user = user
        self.operator = Operator(self.broker.node, user.name)
        self.path: Mapping[str, str] = request.match_info
        self.query: Mapping[str, str] = request.query
        self.route = request.path.removesuffix("/")  # Its route's path, where that has no names in it.
        self.only: list[str] | None = None  # Set if another node asks for its part of an answer.
        for name, value in self.path.items():
            if name not in _LONG_PARTS:
                check_name(f"{name} in the path", value)

    @property
    def admin(self) -> Admin:
        return self.broker.admin(self.user)

    @property
    def vhost(self) -> str:
        return self.path["vhost"]

    def exchange(self, part: str = "exchange") -> str:
        return "" if self.path[part] == DEFAULT_EXCHANGE else self.path[part]

    def vhosts(self) -> list[str]:
        """The one in the path, or else those that the user may see and this node has."""
        if "vhost" in self.path:
            return [self.operator.placement(self.vhost).name]
        return self.operator.vhosts() if self.only is None else self.only

    def option(self, name: str, kind: type[T], default: T) -> T:
        given = self.query.get(name)
        try:
            return msgspec.convert(given, kind, strict=False) if given else default
        except msgspec.ValidationError as error:
            raise BrokerError(Code.INVALID, f"cannot read the parameter {name}: {error}") from None

    def conditions(self, *names: str) -> list[bool]:
        """A deletion's conditions. Any other parameter is refused: a misspelt one would guard nothing."""
        for given in self.query:
            if given not in names:
                raise BrokerError(Code.INVALID, f"unknown parameter {given!r:.80}: use {' or '.join(names)}")
        # One with no value, as in `?if-empty`, holds.
        return [self.option(name, bool, name in self.query) for name in names]

    async def body(self, kind: type[T]) -> T:
        return parse(await self.request.read() or b"{}", kind, "the request's body")

    async def read_declaration(self, kind: type[S]) -> S:
        """The body, which may have extra fields, but none that is a misspelling of an absent field."""
        declaration, names = await self.body(kind), await self.body(dict[str, msgspec.Raw])
        known_names = {field.encode_name for field in msgspec.structs.fields(kind)}
        check_spelling(sorted(names.keys() - known_names), KeySet(known_names - names.keys()))
        return declaration

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        """To act in the path's virtual host, with the user's permissions there."""
        client = ClientInfo(ONE_REQUEST, f"{self.request.remote} (HTTP API)")
        connection = await self.broker.connect(self.user, self.vhost, client)
        try:
            yield connection
        finally:
            connection.abort()


def reply(value: object, status: int = 200) -> web.Response:
    return web.Response(body=encode_json(value), status=status, content_type="application/json")


def done(created: bool = False) -> web.Response:
    return web.Response(status=201 if created else 204)


def not_found(what: str) -> BrokerError:
    return BrokerError(Code.NOT_FOUND, f"there is no {what}")


Handler = Callable[[Call], Awaitable[object]]  # Returns a response, or a value to send as JSON.


class Route(NamedTuple):
    method: str
    path: str
    role: Role
    handler: Handler


class Routes(list[Route]):
    def __call__(self, method: str, *paths: str, role: Role = "management") -> Callable[[Handler], Handler]:
        """Paths are under /api/, unless they begin with a slash."""

        def add(handler: Handler) -> Handler:
            self.extend(Route(method, p if p[0] == "/" else f"/api/{p}", role, handler) for p in paths)
            return handler

        return add
