"""Questions from one node to another, outside any log: status, and whatever else only that node knows."""

import asyncio
import itertools
import logging
from collections.abc import Callable

import msgspec

log = logging.getLogger(__name__)


class NoReplyError(Exception):
    """The other node is out of reach, too slow, or could not answer."""


class Request(msgspec.Struct, tag=2):
    id: int
    topic: str
    body: bytes


class Reply(msgspec.Struct, tag=3):
    id: int
    body: bytes = b""
    error: str = ""


class Requests:
    def __init__(self, send: Callable[[str, msgspec.Struct], bool]) -> None:
        self.handlers: dict[str, Callable[[bytes], bytes]] = {}  # By topic. They run on the event loop.
        self._send = send
        self._ids = itertools.count()
        self._waiting: dict[tuple[str, int], asyncio.Future[Reply]] = {}

    async def ask(self, node: str, topic: str, body: bytes = b"", timeout: float = 1.0) -> bytes:
        key = (node, next(self._ids))
        if not self._send(node, Request(key[1], topic, body)):
            raise NoReplyError(f"there is no link with {node}")
        self._waiting[key] = asyncio.get_running_loop().create_future()
        try:
            reply = await asyncio.wait_for(self._waiting[key], timeout)
        except TimeoutError:
            raise NoReplyError(f"{node} did not answer within {timeout:g} s") from None
        finally:
            del self._waiting[key]
        if reply.error:
            raise NoReplyError(reply.error)
        return reply.body

    def receive(self, node: str, message: Request | Reply) -> None:
        if isinstance(message, Request):
            self._send(node, self._answer(message))
        elif (future := self._waiting.get((node, message.id))) and not future.done():
            future.set_result(message)

    def peer_lost(self, node: str) -> None:
        for name, request in self._waiting:
            if name == node:
                self.receive(node, Reply(request, error=f"the link with {node} was lost"))

    def _answer(self, request: Request) -> Reply:
        if (handler := self.handlers.get(request.topic)) is None:
            return Reply(request.id, error=f"the node does not know the request {request.topic!r}")
        try:
            return Reply(request.id, handler(request.body))
        except Exception as error:  # A faulty question must not cost the link that carries the logs.
            log.exception("could not answer the request %r", request.topic)
            return Reply(request.id, error=f"the request {request.topic!r} failed: {error}")
