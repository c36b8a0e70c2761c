"""The HTTP API, one request at a time. It has no consumers: a queue's sole reader browses and discards."""

import asyncio
import contextlib
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Sequence
from typing import Any

import aiohttp

from chaos.protocols import PROTOCOLS, Access, Dialler, Incoming, Outgoing

PAGE = 100
POLL = 0.3
EXPIRES_MS = 20_000


class Http:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._last: asyncio.Task[None] | None = None
        self._queue = ""
        self._private = False
        self._first_page = True  # An earlier connection may have read it, and a browse leaves no mark.

    def close(self) -> None:
        if self._last:
            self._last.cancel()

    def publish(self, messages: Sequence[Outgoing]) -> list[asyncio.Task[None]]:
        confirms = []
        for message in messages:
            self._last = asyncio.create_task(self._send(message, after=self._last))
            confirms.append(self._last)
        return confirms

    async def subscribe(self, queue: str, prefetch: int) -> None:
        self._queue = f"queues/%2F/{queue}"

    async def listen(self, exchange: str, key: str) -> None:
        queue = f"{exchange}-listener"
        self._queue, self._private = f"queues/%2F/{queue}", True
        await self._call("PUT", self._queue, {"arguments": {"x-expires": EXPIRES_MS}})
        await self._call("POST", f"bindings/%2F/e/{exchange}/q/{queue}", {"routing_key": key})

    async def receive(self) -> list[Incoming]:
        while not (rows := await self._read()):
            await asyncio.sleep(POLL)
        seen, self._first_page = self._first_page, False
        return [Incoming(_body(row), row["properties"]["headers"], seen, row.get("id")) for row in rows]

    async def settle(self, acks: Sequence[Incoming], requeues: Sequence[Incoming]) -> bool:
        if requeues:
            raise NotImplementedError("a browsed message was never taken")
        if not self._private:
            await self._call("POST", f"{self._queue}/discard", {"ids": [each.handle for each in acks]})
        return True

    async def transact(self, messages: Sequence[Outgoing], acks: Sequence[Incoming], commit: bool) -> None:
        raise NotImplementedError("HTTP has no transactions")

    async def _read(self) -> Any:
        """`get` loses messages whose answer is lost, so it is only for a queue that nobody will miss."""
        if self._private:
            taking = {"ackmode": "ack_requeue_false", "count": PAGE}
            return await self._call("POST", f"{self._queue}/get", taking)
        return (await self._call("GET", f"{self._queue}/messages?count={PAGE}"))["items"]

    async def _send(self, message: Outgoing, after: asyncio.Task[None] | None) -> None:
        if after:
            await after
        given = {
            "routing_key": message.key,
            "payload": b64encode(message.body).decode(),
            "payload_encoding": "base64",
            "properties": {"headers": dict(message.headers)},
        }
        answer = await self._call("POST", f"exchanges/%2F/{message.exchange or 'amq.default'}/publish", given)
        if not answer["routed"]:
            raise ConnectionError("the message reached no queue")

    async def _call(self, method: str, path: str, body: object = None) -> Any:
        async with self._session.request(method, f"/api/{path}", json=body) as response:
            if not response.ok:
                raise ConnectionError(f"{response.status} {await response.text()}")
            return await response.json(content_type=None)


def _body(row: Any) -> bytes:
    text: str = row["payload"]
    return b64decode(text) if row["payload_encoding"] == "base64" else text.encode()


@contextlib.asynccontextmanager
async def connect(access: Access, node: int) -> AsyncIterator[Http]:
    login = {"Authorization": "Basic " + b64encode(f"{access.user}:{access.password}".encode()).decode()}
    async with aiohttp.ClientSession(
        f"http://127.0.0.1:{access.ports[node]['http']}", headers=login
    ) as session:
        with contextlib.closing(Http(session)) as connection:
            yield connection


PROTOCOLS.add("http", Dialler(connect, whole=False))
