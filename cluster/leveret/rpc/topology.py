"""The Topology service."""

import hashlib
from collections.abc import Awaitable, Callable
from operator import attrgetter

from msgspec import structs

from leveret.broker.connection import Connection
from leveret.model.commands import Binding
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import decode_table, typed_table
from leveret.model.info import ExchangeInfo, QueueInfo
from leveret.model.spelling import EXCHANGE_KEYS, QUEUE_KEYS, check_binding_spelling, check_spelling
from leveret.rpc.pages import PAGE_ITEMS, following, page_of
from leveret.v1 import topology_pb2 as api
from leveret.v1.values import read_table, write_table


async def declare(connection: Connection, request: api.DeclareQueueRequest) -> str:
    check_spelling(request.arguments, QUEUE_KEYS)
    declared = await connection.topology.declare_queue(
        request.name,
        durable=not request.transient,
        exclusive=request.exclusive,
        auto_delete=request.auto_delete,
        arguments=read_table(request.arguments),
    )
    return declared.name


async def declare_queue(connection: Connection, request: api.DeclareQueueRequest) -> api.Queue:
    if request.exclusive:
        text = "an exclusive queue lives as long as a Consume stream: declare it in the stream's Subscription"
        raise BrokerError(Code.INVALID, text)
    return _queue(await connection.topology.queue(await declare(connection, request), fresh=False))


async def get_queue(connection: Connection, request: api.GetQueueRequest) -> api.Queue:
    return _queue(await connection.topology.queue(request.name))


async def list_queues(connection: Connection, request: api.ListRequest) -> api.ListQueuesResponse:
    names = following(await connection.topology.queue_names(), str, request.page)
    infos = await connection.topology.queues(names[: PAGE_ITEMS + 1])
    queues, next_page = page_of(infos, attrgetter("name"), _queue)
    return api.ListQueuesResponse(queues=queues, next_page=next_page)


async def update_queue(connection: Connection, request: api.UpdateQueueRequest) -> api.Queue:
    paused = request.paused if request.HasField("paused") else None
    await connection.topology.update_queue(request.name, read_table(request.arguments), paused=paused)
    return _queue(await connection.topology.queue(request.name, fresh=False))


async def purge_queue(connection: Connection, request: api.PurgeQueueRequest) -> api.Discarded:
    return api.Discarded(messages=await connection.topology.purge_queue(request.name))


async def delete_queue(connection: Connection, request: api.DeleteQueueRequest) -> api.Discarded:
    count = await connection.topology.delete_queue(
        request.name, if_unused=request.if_unused, if_empty=request.if_empty
    )
    return api.Discarded(messages=count or 0)


def _queue(info: QueueInfo) -> api.Queue:
    queue = api.Queue(
        name=info.name,
        transient=not info.durable,
        exclusive=info.exclusive,
        auto_delete=info.auto_delete,
        ready=info.ready,
        held=info.held,
        consumers=info.consumers,
        waiting=info.waiting,
        delayed=info.delayed,
        parked=info.parked,
        paused=info.paused,
        retained=info.retained,
        bytes=info.size,
        oldest_age_ms=max(0, info.oldest_age or 0),
        totals=structs.asdict(info.counters),
    )
    write_table(info.arguments, queue.arguments)
    settings = {name: value for name, value in structs.asdict(info.settings).items() if value is not None}
    write_table(typed_table(settings), queue.effective_settings)
    return queue


async def declare_exchange(connection: Connection, request: api.Exchange) -> api.Done:
    check_spelling(request.arguments, EXCHANGE_KEYS)
    await connection.topology.declare_exchange(
        request.name,
        request.type or "direct",
        durable=not request.transient,
        auto_delete=request.auto_delete,
        internal=request.internal,
        arguments=read_table(request.arguments),
    )
    return api.Done()


async def list_exchanges(connection: Connection, request: api.ListRequest) -> api.ListExchangesResponse:
    key = attrgetter("name")
    exchanges, next_page = page_of(
        following(await connection.topology.exchanges(), key, request.page), key, _exchange
    )
    return api.ListExchangesResponse(exchanges=exchanges, next_page=next_page)


async def delete_exchange(connection: Connection, request: api.DeleteExchangeRequest) -> api.Done:
    await connection.topology.delete_exchange(request.name, if_unused=request.if_unused)
    return api.Done()


def _exchange(info: ExchangeInfo) -> api.Exchange:
    exchange = api.Exchange(
        name=info.name,
        type=info.type,
        transient=not info.durable,
        auto_delete=info.auto_delete,
        internal=info.internal,
    )
    write_table(info.arguments, exchange.arguments)
    return exchange


async def bind(connection: Connection, request: api.Binding) -> api.Done:
    check_binding_spelling(request.arguments)
    return await _change(connection.topology.bind, request)


async def unbind(connection: Connection, request: api.Binding) -> api.Done:
    return await _change(connection.topology.unbind, request)


async def _change(change: Callable[..., Awaitable[None]], request: api.Binding) -> api.Done:
    if not request.HasField("destination"):
        raise BrokerError(Code.INVALID, "a binding needs a destination: a queue or an exchange")
    await change(
        request.source,
        request.queue or request.exchange,
        request.routing_key,
        read_table(request.arguments),
        to_exchange=request.HasField("exchange"),
    )
    return api.Done()


async def list_bindings(connection: Connection, request: api.ListRequest) -> api.ListBindingsResponse:
    remaining = following(await connection.topology.bindings(), _binding_key, request.page)
    bindings, next_page = page_of(remaining, _binding_key, _binding)
    return api.ListBindingsResponse(bindings=bindings, next_page=next_page)


def _binding_key(binding: Binding) -> str:
    arguments = hashlib.sha256(binding.arguments).hexdigest() if binding.arguments else ""
    return "\0".join((binding.source, binding.destination, binding.key, str(binding.to_exchange), arguments))


def _binding(binding: Binding) -> api.Binding:
    message = api.Binding(source=binding.source, routing_key=binding.key)
    setattr(message, "exchange" if binding.to_exchange else "queue", binding.destination)
    write_table(decode_table(binding.arguments), message.arguments)
    return message
