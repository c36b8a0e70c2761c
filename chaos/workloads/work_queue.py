"""One queue, with a publisher and a competing consumer on every node. A tenth of deliveries are requeued."""

from functools import partial

from chaos.roles import consume, publish
from chaos.session import Route
from chaos.workloads import WORKLOADS, Role, Workload
from leveret.client import AsyncClient


async def declare(client: AsyncClient, nodes: list[int]) -> None:
    await client.declare_queue("work")


def roles(node: int, nodes: list[int]) -> list[Role]:
    return [
        Role("work-publisher", partial(publish, route=Route.to("work"), every=0.2), while_draining=False),
        Role("worker", partial(consume, queue="work", requeue=0.1)),
    ]


WORKLOADS.add("work-queue", Workload(declare, roles))
