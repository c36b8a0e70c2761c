"""The Contents service."""

from typing import cast

from leveret.broker.connection import Connection
from leveret.model.arguments import parse_position
from leveret.model.commands import State
from leveret.model.info import Browsed
from leveret.rpc.properties import TO_API
from leveret.v1 import contents_pb2 as api
from leveret.v1.message_pb2 import Message
from leveret.v1.topology_pb2 import Discarded, Done
from leveret.v1.values import read_table, read_value


async def browse(connection: Connection, request: api.BrowseRequest) -> api.BrowseResponse:
    page = await connection.contents.browse(
        request.queue,
        states=list(request.states),
        cursor=request.cursor,
        count=request.max_messages or 100,
        key=request.routing_key if request.HasField("routing_key") else None,
        headers=read_table(request.headers),
        contains=request.contains,
    )
    return api.BrowseResponse(messages=map(_browsed, page.messages), next_cursor=page.cursor)


def _browsed(found: Browsed) -> api.Browsed:
    message = found.message
    browsed = api.Browsed(
        id=found.id,
        state=found.state,
        message=Message(exchange=message.exchange, routing_key=message.key, body=message.body),
        enqueued_at=found.enqueued_at,
        redelivered=found.redelivered,
        delivery_count=found.delivery_count,
        due_at=found.due_at or 0,
        expires_at=found.expires_at or 0,
        reason=found.reason,
        holder=found.holder,
    )
    if properties := TO_API[message.properties]:
        browsed.message.properties.MergeFromString(properties)
    return browsed


async def redrive(connection: Connection, request: api.RedriveRequest) -> api.Moved:
    choice, target = request.messages, request.target if request.HasField("target") else None
    return api.Moved(
        messages=await connection.contents.redrive(
            choice.queue, choice.ids, state=_state(choice), target=target
        )
    )


async def discard(connection: Connection, choice: api.Choice) -> Discarded:
    return Discarded(
        messages=await connection.contents.delete(choice.queue, choice.ids, state=_state(choice))
    )


def _state(choice: api.Choice) -> State | None:
    return cast(State, choice.state) or None  # The broker checks it.


async def release(connection: Connection, request: api.ReleaseRequest) -> Done:
    await connection.contents.release(request.queue, request.ids)
    return Done()


async def rewind(connection: Connection, request: api.RewindRequest) -> api.Moved:
    position = parse_position(read_value(request.position))
    return api.Moved(messages=await connection.contents.rewind(request.queue, position))
