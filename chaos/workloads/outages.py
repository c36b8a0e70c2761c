"""Consumes the dead letters of the queues that the outage faults declare and fill."""

from chaos.session import Session
from chaos.workloads import WORKLOADS, Role, Workload
from leveret.client import AsyncClient

SOURCE_PREFIX = "outage-source-"
DEAD_LETTER_QUEUE = "outage-dead-letters"
DEAD_LETTER_EXCHANGE = "outage-dead-letters"
# A headers exchange decodes each message, so dead-lettering thousands takes many steps of the state machine.
HEADERS = {"routing-header": "h" * 200}
TTL_MS = 6000
EXPIRES_MS = 7000
PREFETCH = 500


async def declare_queues(client: AsyncClient, nodes: list[int]) -> None:
    await client.declare_queue(DEAD_LETTER_QUEUE)
    await client.declare_exchange(DEAD_LETTER_EXCHANGE, "headers")
    await client.bind(DEAD_LETTER_EXCHANGE, DEAD_LETTER_QUEUE, match=HEADERS)


async def consume_dead_letters(session: Session) -> None:
    """Acks without a pause, because thousands of messages arrive at once."""
    await session.subscribe(DEAD_LETTER_QUEUE, PREFETCH)
    while deliveries := await session.receive():
        await session.settle(deliveries)


def get_roles(node: int, nodes: list[int]) -> list[Role]:
    return [Role("outage-consumer", consume_dead_letters)] if node == nodes[1] else []


WORKLOADS.add("outages", Workload(declare_queues, get_roles, soak=False))
