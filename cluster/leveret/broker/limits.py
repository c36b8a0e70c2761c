"""The limits of all virtual hosts. That on queues is kept in a host's own log, and not in the catalog."""

import asyncio
from contextlib import suppress

from msgspec import Struct

from leveret.broker.errands import run_errand, serve_errand
from leveret.broker.operator import Operator
from leveret.broker.policies import Policies
from leveret.model.errors import BrokerError, Code
from leveret.node.node import Node

_SERVICE = "queue limits"


class _Found(Struct):
    limits: dict[str, int] = {}
    unknown: list[str] = []


async def vhost_limits(operator: Operator) -> tuple[dict[str, dict[str, int]], list[str]]:
    """By virtual host; and the virtual hosts whose limit on queues could not be read."""

    async def ask(holder: str | None, vhosts: list[str]) -> _Found:
        if holder == operator.node.name:
            return await _queue_limits(operator, vhosts)
        if holder is not None:
            with suppress(BrokerError):
                return await run_errand(operator, holder, _SERVICE, vhosts, _Found)
        return _Found(unknown=vhosts)

    operator.require("administrator")
    spread = operator.spread()
    parts = await asyncio.gather(*map(ask, spread, spread.values()))
    limits = dict(operator.catalog.vhost_limits)
    for part in parts:
        for vhost, queues in part.limits.items():
            limits[vhost] = limits.get(vhost, {}) | {"max-queues": queues}
    return limits, sorted(vhost for part in parts for vhost in part.unknown)


def serve_limits(node: Node) -> None:
    serve_errand(node, _SERVICE, list[str], _queue_limits)


async def _queue_limits(operator: Operator, vhosts: list[str]) -> _Found:
    operator.require("administrator")
    found = _Found()

    async def read(vhost: str) -> None:
        try:
            await operator.catch_up(vhost)
            if (limit := Policies(operator, vhost).queue_limit()) is not None:
                found.limits[vhost] = limit
        except BrokerError as error:
            if error.code != Code.NOT_FOUND:  # Deleted meanwhile.
                found.unknown.append(vhost)

    await asyncio.gather(*map(read, vhosts))
    return found
