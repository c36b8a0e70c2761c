"""A call as its handler sees it, whether from a client's socket or relayed by another node."""

import asyncio
from collections.abc import AsyncIterator
from typing import Protocol

from leveret.calls.status import Metadata
from leveret.model.errors import BrokerError, Code


class Incoming(Protocol):
    metadata: Metadata
    transport: asyncio.Transport

    async def read(self) -> list[bytes]:
        """The requests that have arrived, after waiting for one; none after the last."""

    def begin(self, metadata: Metadata) -> None: ...

    def send(self, message: bytes, /) -> None: ...

    async def write(self, message: bytes, /) -> None:
        """Sends, and waits while the client is behind."""


async def only_request(call: Incoming) -> bytes:
    if not (requests := await call.read()):
        raise BrokerError(Code.INVALID, "the call has no request")
    if requests[1:] or await call.read():
        raise BrokerError(Code.INVALID, "the call takes one request, and has more")
    return requests[0]


async def requests_of(call: Incoming) -> AsyncIterator[bytes]:
    while requests := await call.read():
        for request in requests:
            yield request
