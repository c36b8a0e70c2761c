"""Messages: publish, get, browse, redrive, delete, release and rewind."""

import asyncio
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from leveret.broker.connection import Connection, Settlement
from leveret.broker.definitions import document
from leveret.broker.definitions.filling import table_of
from leveret.broker.line import resolve
from leveret.broker.pacing import paced
from leveret.broker.publishing import Failures
from leveret.management.api.queues import QUEUE
from leveret.management.call import Call, Routes, done
from leveret.management.listing import Row
from leveret.model import limits
from leveret.model.arguments import Position
from leveret.model.commands import Outcome, State
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import plain_table
from leveret.model.message import Message
from leveret.model.properties import Properties, decode_properties, encode_properties

routes = Routes()

_HOLD_MS = 60_000  # If the request dies between a get and its settlement, the messages return after this.

# A look at a message is no failed delivery, so it does not count towards the delivery limit.
_OUTCOMES = {
    "ack_requeue_true": Outcome.RELEASE,
    "reject_requeue_true": Outcome.RELEASE,
    "ack_requeue_false": Outcome.ACK,
    "reject_requeue_false": Outcome.REJECT,
}

Count = Annotated[int, Meta(ge=0, lt=2**62)]


class GivenProperties(Struct):
    content_type: str | None = None
    content_encoding: str | None = None
    headers: document.Object = None
    delivery_mode: int | None = None
    priority: int | None = None
    correlation_id: str | None = None
    reply_to: str | None = None
    expiration: str | int | None = None
    message_id: str | None = None
    timestamp: int | None = None
    type: str | None = None
    user_id: str | None = None
    app_id: str | None = None
    cluster_id: str | None = None

    def encoded(self) -> bytes:
        headers = None if self.headers is None else table_of(self.headers)
        expiration = None if self.expiration is None else str(self.expiration)
        given: Row = asdict(self) | {"headers": headers, "expiration": expiration}
        return encode_properties(Properties(**given))


class Publish(Struct):
    routing_key: str
    payload: str
    payload_encoding: Literal["string", "base64"] = "string"
    properties: GivenProperties | tuple[()] = ()


class Get(Struct):
    ackmode: str
    count: int = 1
    encoding: Literal["auto", "base64"] = "auto"
    truncate: Count | None = None


class Choice(Struct, forbid_unknown_fields=True):
    ids: list[int] = []
    state: State | None = None


class Redrive(Choice):
    target: str | None = None


class Rewind(Struct, forbid_unknown_fields=True):
    offset: Count | None = None
    time: Count | None = None


@routes("POST", "exchanges/{vhost}/{exchange:[^/]*}/publish")
async def publish(call: Call) -> object:
    given = await call.body(Publish)
    try:
        body = (
            b64decode(given.payload, validate=True)
            if given.payload_encoding == "base64"
            else given.payload.encode()
        )
    except ValueError as error:
        raise BrokerError(Code.INVALID, f"the payload is not {given.payload_encoding}: {error}") from None
    properties = (given.properties or GivenProperties()).encoded()
    async with call.connection() as connection:
        return {
            "routed": await send(connection, Message(call.exchange(), given.routing_key, properties, body))
        }


async def send(connection: Connection, message: Message) -> bool:
    """Returns once it is on a majority of disks, and says whether any queue took it."""
    if connection.blocked:
        raise BrokerError(Code.BLOCKED, f"publishers are blocked: {connection.blocked}")
    await connection.relief()
    outcome: asyncio.Future[Failures] = asyncio.get_running_loop().create_future()
    connection.publish([message], lambda result: resolve(outcome, result))
    failure = (await outcome).get(0)
    if failure and failure.code != Code.UNROUTABLE:
        raise failure
    return failure is None


@routes("POST", f"{QUEUE}/get")
async def get(call: Call) -> object:
    given = await call.body(Get)
    if given.ackmode not in _OUTCOMES:
        raise BrokerError(Code.INVALID, f"ackmode must be one of {', '.join(_OUTCOMES)}")
    count = min(given.count, limits.CHOSEN_MESSAGES)
    async with call.connection() as connection:
        pulled, remaining = await connection.pull(
            call.path["queue"], count, _HOLD_MS, limits.DEFAULT_BODY_BYTES
        )
        taken = [(message, one.redelivered) for one in pulled for message in one.messages]
        rows = [
            _describe(message, given.truncate, given.encoding)
            | {"redelivered": redelivered, "message_count": remaining + len(taken) - place}
            async for place, (message, redelivered) in paced(enumerate(taken, 1))
        ]
        if pulled:
            tags = [(one.first_tag, one.first_tag + len(one.messages) - 1) for one in pulled]
            await connection.settle(Settlement(pulled[0].session, tags, _OUTCOMES[given.ackmode]))
    return rows


@routes("GET", f"{QUEUE}/messages")
async def browse(call: Call) -> object:
    query = call.query
    headers = document.parse(
        call.option("headers", str, "{}").encode(), dict[str, Any], "the parameter headers"
    )
    truncate = call.option("truncate", int, -1)
    async with call.connection() as connection:
        page = await connection.contents.browse(
            call.path["queue"],
            states=list(filter(None, query.get("state", "").split(","))),
            cursor=call.option("cursor", int, 0),
            count=call.option("count", int, 100),
            key=query.get("routing_key"),
            headers=table_of(headers),
            contains=query.get("contains", "").encode(errors="replace"),
        )
    rows = [asdict(one) | _describe(one.message, None if truncate < 0 else truncate) for one in page.messages]
    for row in rows:
        del row["message"]
    return {"items": rows, "cursor": page.cursor}


@routes("POST", f"{QUEUE}/redrive")
async def redrive(call: Call) -> object:
    choice = await call.body(Redrive)
    async with call.connection() as connection:
        contents, queue = connection.contents, call.path["queue"]
        return {"count": await contents.redrive(queue, choice.ids, state=choice.state, target=choice.target)}


@routes("POST", f"{QUEUE}/discard")
async def discard(call: Call) -> object:
    choice = await call.body(Choice)
    async with call.connection() as connection:
        return {"count": await connection.contents.delete(call.path["queue"], choice.ids, state=choice.state)}


@routes("POST", f"{QUEUE}/release")
async def release(call: Call) -> object:
    choice = await call.body(Choice)
    if not choice.ids:
        raise BrokerError(Code.INVALID, "give the ids of the held messages to release")
    async with call.connection() as connection:
        await connection.contents.release(call.path["queue"], choice.ids)
    return done()


@routes("POST", f"{QUEUE}/rewind")
async def rewind(call: Call) -> object:
    given = await call.body(Rewind)
    if (given.offset is None) == (given.time is None):
        raise BrokerError(Code.INVALID, "give either an offset, or a time in milliseconds since 1970")
    position = Position("offset", given.offset or 0) if given.time is None else Position("time", given.time)
    async with call.connection() as connection:
        return {"count": await connection.contents.rewind(call.path["queue"], position)}


def _describe(message: Message, truncate: int | None, encoding: str = "auto") -> Row:
    properties = {
        name: plain_table(value) if name == "headers" else _printable(value)
        for name, value in asdict(decode_properties(message.properties)).items()
        if value is not None
    }
    return {
        "exchange": message.exchange,
        "routing_key": message.key,
        "properties": properties,
        "payload_bytes": len(message.body),
        **_payload(message.body, truncate, encoding),
    }


def _printable(value: str | int) -> str | int:
    return (
        value.encode(errors="surrogateescape").decode(errors="replace") if isinstance(value, str) else value
    )


def _payload(body: bytes, truncate: int | None, encoding: str) -> Row:
    if encoding == "auto":
        with suppress(UnicodeDecodeError):
            body.decode()
            # The cut may fall inside a character, and the text is still text.
            return {"payload": body[:truncate].decode(errors="ignore"), "payload_encoding": "string"}
    return {"payload": b64encode(body[:truncate]).decode(), "payload_encoding": "base64"}
