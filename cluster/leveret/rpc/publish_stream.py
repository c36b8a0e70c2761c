"""A stream of publish requests: its window, and the order of its responses."""

import asyncio
from collections import deque
from typing import Any

from google.protobuf.message import DecodeError
from msgspec import Struct

from leveret.broker.connection import Connection
from leveret.model import limits
from leveret.model.errors import BrokerError
from leveret.rpc.errors import PublishFailedError, parse
from leveret.rpc.incoming import Incoming
from leveret.rpc.publishing import Answer, may_join, submit, submit_together
from leveret.rpc.streams import Stream
from leveret.v1 import opaque
from leveret.v1.error_pb2 import ERROR_CODE_OUT_OF_SEQUENCE, ERROR_CODE_UNAVAILABLE
from leveret.v1.messaging_pb2 import PublishResponse

WINDOW_REQUESTS = 240
WINDOW_BYTES = 16 * limits.MiB

_FATAL = (ERROR_CODE_UNAVAILABLE, ERROR_CODE_OUT_OF_SEQUENCE)  # These end a stream.
_JOINED_BYTES = 1 << 18


class _Pending(Struct):
    answer: Answer
    place: int
    size: int
    messages: int
    cumulative: bool


def _take_joinable(burst: deque[bytes], most: int) -> tuple[list[Any], list[int]]:
    """The first request, and those after it that can go as one with it; and their sizes."""
    sizes = [total := len(burst[0])]
    requests = [parse(opaque.PublishRequest.FromString, burst.popleft())]
    while burst and len(requests) < most and (total := total + len(burst[0])) <= _JOINED_BYTES:
        try:
            request = opaque.PublishRequest.FromString(burst[0])
        except DecodeError:  # It ends the stream in its own turn.
            break
        if not may_join(requests[-1], request):
            break
        requests.append(request)
        sizes.append(len(burst.popleft()))
    return requests, sizes


class PublishStream(Stream):
    def __init__(self, connection: Connection, call: Incoming) -> None:
        super().__init__(connection, call)
        self._pending: deque[_Pending] = deque()
        self._size = 0
        self._room = asyncio.Event()
        self._first_failure: BrokerError | None = None

    async def run(self) -> None:
        await super().run()
        if self._first_failure:
            raise self._first_failure

    async def _read_requests(self) -> None:
        while burst := deque(await self._call.read()):
            while burst:  # Nothing is kept once submitted: a stream may idle for long.
                await self._submit(burst)
                while len(self._pending) >= WINDOW_REQUESTS or self._size >= WINDOW_BYTES:
                    self._room.clear()
                    await self._room.wait()

    async def _submit(self, burst: deque[bytes]) -> None:
        await self._connection.relief()
        requests, sizes = _take_joinable(burst, WINDOW_REQUESTS - len(self._pending))
        wake = self._wake_writer.set
        if len(requests) > 1 and (answer := await submit_together(self._connection, requests, wake)):
            self._expect(answer, requests, sizes)
        else:
            for request, size in zip(requests, sizes, strict=True):
                self._expect(await submit(self._connection, request, wake), [request], [size])

    def _expect(self, answer: Answer, requests: list[Any], sizes: list[int]) -> None:
        for place, request in enumerate(requests):
            self._pending.append(
                _Pending(answer, place, sizes[place], len(request.messages), request.cumulative)
            )
            self._size += sizes[place]

    def _owes_response(self) -> bool:
        return bool(self._pending)

    def _next_response(self) -> PublishResponse | None:
        pending, response = self._pending, None
        while pending and pending[0].answer.ready:
            answered = pending[0].answer.responses[pending[0].place]
            if answered.error.code in _FATAL:
                if response is None:
                    raise PublishFailedError(answered, 0)
                break
            request = pending.popleft()
            self._size -= request.size
            self._room.set()
            response = answered
            if response.failures or response.error.code:
                self._first_failure = self._first_failure or PublishFailedError(response, request.messages)
                break
            if not request.cumulative:
                break
        return response
