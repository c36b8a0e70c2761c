"""Questions about a virtual host. Asking changes nothing."""

from collections.abc import Iterator
from copy import copy
from heapq import merge
from typing import NamedTuple

from leveret.machine.clock import NEVER
from leveret.machine.exchanges.exchange import Exchange
from leveret.machine.queues.queue import STATES, Queue
from leveret.machine.queues.session import Held, SessionRow
from leveret.machine.queues.shelf import ID_BITS, Shelf
from leveret.machine.span import Span
from leveret.machine.virtual_host import VirtualHost
from leveret.model.fields import decode_table
from leveret.model.info import ConsumerInfo, ExchangeInfo, QueueInfo

BROWSABLE = (*STATES, "held", "retained")


def queue_info(host: VirtualHost, queue: Queue, now: int) -> QueueInfo:
    row, kind = queue.row, queue.settings.type
    shelves = [queue.shelf(state) for state in ("ready", "waiting") if getattr(row, state).count]
    oldest = min((span.marks.enqueued_at for shelf in shelves for _, span in shelf.heads()), default=None)
    policy, operator = policies = host.policies.find_queue_policies(
        row.name, row.arguments, row.policy_rules_version
    )
    return QueueInfo(
        name=row.name,
        type=kind,
        durable=row.durable,
        exclusive=row.owner is not None,
        auto_delete=row.auto_delete,
        arguments=decode_table(row.arguments),
        paused=row.paused,
        ready=row.ready.count,
        waiting=row.waiting.count,
        held=row.held,
        delayed=row.delayed.count,
        parked=row.parked.count,
        retained=row.history.count,
        size=queue.load()[1],
        oldest_age=None if oldest is None else max(0, now - oldest),
        consumers=len(queue.consumers.all),
        counters=copy(row.counters),
        settings=queue.settings,
        policy=policy.name if policy else None,
        operator_policy=operator.name if operator else None,
        policy_definition=policies.merge_definitions(),
    )


def exchange_info(host: VirtualHost, exchange: Exchange) -> ExchangeInfo:
    row = exchange.row
    policy = host.policies.find_exchange_policy(row.name) if row.name else None
    arguments = decode_table(row.arguments)
    return ExchangeInfo(
        row.name,
        row.type,
        row.durable,
        row.auto_delete,
        row.internal,
        arguments,
        policy.name if policy else None,
    )


def consumer_infos(queue: Queue) -> list[ConsumerInfo]:
    single = queue.settings.single_active_consumer
    active = queue.consumers.single_active() if single else None
    return [
        ConsumerInfo(
            *(
                queue.row.name,
                consumer.tag,
                session.holder.session,
                session.holder.user,
                session.holder.client,
            ),
            prefetch=consumer.prefetch or session.prefetch,
            held=consumer.held,
            auto_ack=consumer.auto_ack,
            exclusive=consumer.exclusive,
            priority=consumer.priority,
            active=not single or (active is not None and active[1] is consumer),
        )
        for _, (session, consumer) in sorted(queue.consumers.all.items())
    ]


class Found(NamedTuple):
    id: int
    state: str
    span: Span
    place: int  # In the span.
    due: int | None = None
    holder: str = ""


def browse(host: VirtualHost, queue: Queue, states: list[str], start: int) -> Iterator[Found]:
    """The messages in these states, by id, from `start` on. Use it up before the machine moves on."""
    sources: list[Iterator[Found]] = []
    for state in states:
        if state == "held":
            sources.append(merge(*(_held(*pair, start) for pair in host.sessions.held_from(queue))))
            continue
        shelf = queue.shelf(state)
        sources += [_shelved(shelf, state, head >> ID_BITS, start) for head, _ in shelf.heads()]
    return merge(*sources, key=lambda found: found.id)


def _held(session: SessionRow, held: Held, start: int) -> Iterator[Found]:
    due = None if held.deadline == NEVER else held.deadline
    holder = f"{session.holder.user} at {session.holder.client}"
    for place, message in enumerate(held.span.ids):
        if message >= start:
            yield Found(message, "held", held.span, place, due, holder)


def _shelved(shelf: Shelf, state: str, rank: int, start: int) -> Iterator[Found]:
    for key, span in shelf.spans.items(rank << ID_BITS | start, page_rows=64):
        if key >> ID_BITS != rank:
            return
        for place in range(max(0, start - span.ids[0]), len(span.ids)):
            yield Found(span.ids[place], state, span, place, span.due[place] if span.due else None)
