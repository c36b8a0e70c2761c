"""Transactions publish orders. Clerks turn each order into an invoice, in one transaction with its ack."""

from functools import partial

from chaos.roles import consume, drafts
from chaos.session import Draft, Route, Session
from chaos.workloads import WORKLOADS, Role, Workload
from leveret.client import AsyncClient

ORDERS, INVOICES = Route.to("orders"), Route.to("invoices")
ROLLED_BACK = 0.1


async def declare(client: AsyncClient, nodes: list[int]) -> None:
    await client.declare_queue(ORDERS.key)
    await client.declare_queue(INVOICES.key)


async def order(session: Session) -> None:
    while session.young and not session.client.draining:
        both = drafts(session, ORDERS, most=6) + drafts(session, INVOICES, most=2)
        await session.transact(both, commit=session.rng.random() > ROLLED_BACK)
        await session.rest(0.8)


async def invoice(session: Session) -> None:
    await session.subscribe(ORDERS.key, prefetch=30)
    while (held := await session.receive()) and session.young:
        await session.rest(0.3)
        invoices = [Draft(INVOICES, 200) for _ in held]
        if session.rng.random() < ROLLED_BACK:
            await session.transact(invoices, held, commit=False)
        await session.transact(invoices, held)


def roles(node: int, nodes: list[int]) -> list[Role]:
    return [
        Role("buyer", order, while_draining=False),
        Role("clerk", invoice),
        Role("accountant", partial(consume, queue=INVOICES.key)),
    ]


WORKLOADS.add("transactions", Workload(declare, roles))
