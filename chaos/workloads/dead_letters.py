"""Messages expire unread in one queue, and must reach its dead-letter queue once each and in order."""

from functools import partial

from chaos.roles import consume, publish
from chaos.session import Route
from chaos.workloads import WORKLOADS, Role, Workload
from leveret.client import AsyncClient

ROUTE = Route("", "expiring", queues=("expired",))
TTL_MS = 1500


async def declare(client: AsyncClient, nodes: list[int]) -> None:
    await client.declare_queue("expired")
    arguments = {
        "x-message-ttl": TTL_MS,
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": "expired",
    }
    await client.declare_queue("expiring", arguments=arguments)


def roles(node: int, nodes: list[int]) -> list[Role]:
    if node == nodes[-1]:
        return [Role("undertaker", partial(consume, queue="expired"))]
    return [Role("dawdler", partial(publish, route=ROUTE, every=0.8), while_draining=False)]


WORKLOADS.add("dead-letters", Workload(declare, roles))
