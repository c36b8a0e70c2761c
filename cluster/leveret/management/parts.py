"""Answers that span virtual hosts: other nodes run the same route for those that this one lacks."""

import asyncio
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from leveret.broker.errands import run_errand, serve_errand
from leveret.broker.login import User
from leveret.broker.operator import Operator
from leveret.management.call import Call, Route, Services
from leveret.model.errors import BrokerError, Code

_SERVICE = "management"


class _Question(Struct):
    route: str
    query: dict[str, str]
    vhosts: list[str]


class _Part(Call):
    def __init__(self, services: Services, operator: Operator, question: _Question) -> None:
        self.broker, self.activity, self.tokens = services
        self.operator = operator
        self.user = User(operator.user, ())
        self.route, self.path, self.query, self.only = question.route, {}, question.query, question.vhosts


def serve_parts(services: Services, routes: Iterable[Route]) -> None:
    readers = {route.path: route for route in routes if route.method == "GET"}

    async def answer(operator: Operator, question: _Question) -> object:
        route = readers[question.route]
        operator.require(route.role)
        return await route.handler(_Part(services, operator, question))

    serve_errand(services.broker.node, _SERVICE, _Question, answer)


async def other_parts(call: Call) -> list[dict[str, Any]]:
    """What a node fails to send is left out, and the answer is marked as stale."""
    if "vhost" in call.path or call.only is not None:
        return []
    operator = call.operator

    async def ask(holder: str | None, vhosts: list[str]) -> dict[str, Any]:
        try:
            if holder is None:
                raise BrokerError(Code.UNAVAILABLE, "no replica is in reach")
            question = _Question(call.route, dict(call.query), vhosts)
            return await run_errand(operator, holder, _SERVICE, question, dict[str, Any])
        except BrokerError as error:
            operator.stale = operator.stale or f"{len(vhosts)} virtual hosts are left out: {error}"
            return {}

    spread = {node: vhosts for node, vhosts in operator.spread().items() if node != operator.node.name}
    return list(filter(None, await asyncio.gather(*map(ask, spread, spread.values()))))
