"""Every node publishes to a queue for each node. A queue has one consumer, which so sees its whole order."""

from collections.abc import Mapping
from functools import partial

from chaos.roles import consume, publish
from chaos.session import Route
from chaos.workloads import WORKLOADS, Role, Workload
from leveret.client import AsyncClient


async def declare_fanout(
    exchange: str, client: AsyncClient, nodes: list[int], arguments: Mapping[str, int] | None = None
) -> None:
    await client.declare_exchange(exchange, "fanout")
    for queue in Route.fanout(exchange, nodes).queues:
        await client.declare_queue(queue, arguments=arguments)
        await client.bind(exchange, queue)


def roles(node: int, nodes: list[int]) -> list[Role]:
    route = Route.fanout("news", nodes)
    return [
        Role("news-publisher", partial(publish, route=route, every=0.6), while_draining=False),
        Role("reader", partial(consume, queue=route.queues[node - 1])),
    ]


WORKLOADS.add("fanout", Workload(partial(declare_fanout, "news"), roles))
