"""Gathers published messages into requests, and holds them until they are answered."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence

from leveret.client.confirms import Confirm, Request
from leveret.client.messages import Delivery, Message, tags_by_session
from leveret.client.wakeup import Wakeup
from leveret.model.errors import BrokerError, Code
from leveret.model.limits import MiB
from leveret.v1 import opaque
from leveret.v1.error_pb2 import Error
from leveret.v1.messaging_pb2 import PublishResponse

REQUEST_BYTES = MiB
WINDOW_BYTES = 16 * MiB
UNSEEN_FAILURES = 1000


class Outbox:
    """Any thread may add to it; the rest belongs to the event loop."""

    def __init__(self, batch: int, window: int) -> None:
        self.unsent: deque[Request] = deque()
        self.added = Wakeup()
        self._batch = batch
        self._window = window
        self._lock = threading.Lock()
        self._open: Request | None = None  # The last unsent request, if more may join it.
        self._newest: Request | None = None
        self._numbered = 0
        self._count = 0
        self._size = 0
        self._freed = Wakeup()
        self._failed: list[Confirm] = []
        self._closed = False

    def has_room(self) -> bool:
        return self._count < self._window and self._size < WINDOW_BYTES

    async def wait_for_room(self) -> None:
        await self._freed.until(self.has_room)

    def add(self, messages: Sequence[Message], allow_unroutable: bool) -> Confirm:
        pieces = list(_serialize(messages, self._batch, REQUEST_BYTES))
        with self._lock:
            confirm = Confirm(self._numbered, len(messages))
            for piece, count in pieces:
                request = self._open
                if (
                    request is None
                    or request.count + count > self._batch
                    or request.size + len(piece) > REQUEST_BYTES
                    or request.allow_unroutable != allow_unroutable
                ):
                    request = self._open = self._new_request(allow_unroutable)
                self._put(request, piece, count, confirm)
        return confirm

    def add_transaction(
        self, messages: Sequence[Message], acks: Sequence[Delivery], allow_unroutable: bool
    ) -> Request:
        head = opaque.PublishRequest(atomic=True)
        for session, tags in tags_by_session(acks).items():
            head.acks.add(session=session, tags=tags)
        pieces = [piece for piece, _ in _serialize(messages, self._batch, REQUEST_BYTES)]
        with self._lock:
            self._open = None
            request = self._new_request(allow_unroutable)
            self._put(request, b"".join([head.SerializeToString(), *pieces]), len(messages), None)
        return request

    def _new_request(self, allow_unroutable: bool) -> Request:
        if self._closed:
            raise BrokerError(Code.INVALID, "the client is closed")
        request = self._newest = Request(self._numbered, allow_unroutable)
        self.unsent.append(request)
        self.added.notify()
        return request

    def _put(self, request: Request, piece: bytes, count: int, confirm: Confirm | None) -> None:
        request.pieces.append(piece)
        request.count += count
        request.size += len(piece)
        self._numbered += count
        self._count += count
        self._size += len(piece)
        if confirm:
            request.confirms.append(confirm)
            confirm.last = request.answered

    def close(self) -> None:
        with self._lock:
            self._closed, self._open = True, None

    def next_is_open(self) -> bool:
        """Whether the next request to send could still grow."""
        request = self.unsent[0]
        return request is self._open and request.count < self._batch

    def take(self) -> Request:
        with self._lock:
            request = self.unsent.popleft()
            if request is self._open:
                self._open = None
        return request

    def answer(self, request: Request, response: PublishResponse) -> None:
        if response.HasField("error"):
            self.fail(request, _read_error(response.error))
            return
        for failure in response.failures:
            if failure.index >= request.count:
                raise ValueError(f"the response fails index {failure.index} of {request.count} messages")
            self._remember(request.fail(failure.index, _read_error(failure.error)))
        self._release(request)

    def fail(self, request: Request, error: BrokerError) -> None:
        request.error = error
        for index in range(request.count if request.confirms else 0):
            self._remember(request.fail(index, error))
        self._release(request)

    def _remember(self, confirm: Confirm) -> None:
        if self._failed and self._failed[-1] is confirm:
            return
        if len(self._failed) >= UNSEEN_FAILURES:
            self._failed = [each for each in self._failed if not each.seen][: UNSEEN_FAILURES // 2]
        self._failed.append(confirm)

    def _release(self, request: Request) -> None:
        with self._lock:
            self._count -= request.count
            self._size -= request.size
        request.pieces, request.confirms = [], []
        request.answered.set()
        self._freed.notify()

    async def flush(self) -> None:
        """Waits for what was added so far. Raises the first failure that nobody has waited for."""
        if self._newest:
            await self._newest.answered.wait()
        unseen = [confirm for confirm in self._failed if confirm.done and not confirm.seen]
        self._failed = [confirm for confirm in self._failed if not confirm.done]
        if unseen:
            unseen[0].check()


def _read_error(error: Error) -> BrokerError:
    try:
        return BrokerError(Code(error.code), error.reason)
    except ValueError:  # A newer node may have more codes.
        return BrokerError(Code.INVALID, f"{error.reason} (unknown error code {error.code})")


def _serialize(messages: Sequence[Message], most: int, most_bytes: int) -> Iterator[tuple[bytes, int]]:
    """Serialized PublishRequests, and their counts. Protobuf reads several in a row as one."""
    request = opaque.PublishRequest()
    add, count, size = request.messages.add, 0, 0
    for message in messages:
        plain = message.properties is None and message.headers is None
        properties = b"" if plain else message.serialized_properties()
        length = len(message.body) + len(properties)
        if count and (count == most or size + length > most_bytes):
            yield request.SerializeToString(), count
            request = opaque.PublishRequest()
            add, count, size = request.messages.add, 0, 0
        entry = add()
        entry.exchange, entry.routing_key, entry.body = message.exchange, message.key, message.body
        if properties:
            entry.properties = properties
        count += 1
        size += length
    if count:
        yield request.SerializeToString(), count
