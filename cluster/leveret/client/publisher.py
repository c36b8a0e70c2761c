"""Sends the outbox's requests on one stream, and again on another until they are answered.

Each request has this publisher's id and a number, so the cluster carries it out once, and in its turn,
however many nodes it is sent to.
"""

import asyncio
import secrets
import time
from collections import deque
from functools import partial

from leveret.calls.dialling import DialledCall, DialledConnection
from leveret.calls.status import StatusError
from leveret.client.confirms import Request
from leveret.client.nodes import Attempts, Nodes, stop, wrap_unexpected_error
from leveret.client.outbox import Outbox
from leveret.model.errors import BrokerError, Code
from leveret.v1 import metadata
from leveret.v1.messaging_pb2 import PublishRequest, PublishResponse

IN_FLIGHT = 240  # Within the outcomes that the cluster remembers.
PARTIAL_IN_FLIGHT = 4  # Beyond this, a request waits for an answer unless it is full, and so grows.
PATIENCE = 0.6  # Seconds of silence after which a node may be frozen. Trying another is always safe.

_CONFIRMED = PublishResponse()


class Publisher:
    def __init__(self, nodes: Nodes, outbox: Outbox) -> None:
        self._nodes = nodes
        self._outbox = outbox
        self._sent: deque[Request] = deque()
        self._attempts = Attempts(nodes)
        self._heard = 0.0  # When the wait for the next answer began.
        self._connection: DialledConnection | None = None  # Of the stream, once that is accepted.
        self._delivered = self._delivered_earlier = 0  # As its count stands, and stood when the wait began.
        self._usual_wait = 0.0
        self._silences = 0
        self._written = 0  # The last number written to this stream.
        self._renumbered = False  # Since the last confirm.
        self._renumber()
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(self._close_outbox)

    async def close(self) -> None:
        self._outbox.close()
        await stop(self._task)

    def _close_outbox(self, _: object) -> None:
        """Also runs if the application cancels the task, after which no confirm would arrive."""
        self._outbox.close()
        self._fail_all(BrokerError(Code.UNAVAILABLE, "the client was closed before the confirm came"))

    def _renumber(self) -> None:
        self._id = secrets.token_urlsafe(12)
        for number, request in enumerate(self._sent, 1):
            request.sequence = number
        self._sequence = len(self._sent)

    def _fail_all(self, error: BrokerError) -> None:
        while self._outbox.unsent:
            self._sent.append(self._outbox.take())
        while self._sent:
            request = self._sent.popleft()
            doubt = BrokerError(Code.UNAVAILABLE, error.text)
            self._outbox.fail(request, doubt if request.in_doubt else error)
        self._renumber()

    async def _run(self) -> None:
        while True:
            if not self._sent:
                await self._outbox.added.until(lambda: self._outbox.unsent)
                self._attempts = Attempts(self._nodes)
                self._renumbered = False
                self._take()
            try:
                await self._recover(await self._stream())
            except BrokerError as error:
                self._fail_all(error)
            except Exception as cause:
                self._fail_all(wrap_unexpected_error("publishing", cause))

    async def _recover(self, error: BrokerError) -> None:
        can_renumber = not self._renumbered and not any(request.in_doubt for request in self._sent)
        if error.code is Code.OUT_OF_SEQUENCE and can_renumber:
            self._renumbered = True
            self._renumber()  # Idle for so long that the cluster forgot this publisher.
            return
        if error.code is Code.UNAVAILABLE:
            self._doubt()
        whole = [request for request in self._sent if not request.error]
        if error.code is Code.LIMIT and whole and "larger than max" in error.text:
            # gRPC refused one unread, and so certainly the largest. An empty request keeps its number.
            largest = max(whole, key=lambda request: request.size)
            largest.error = BrokerError(Code.INVALID, f"the request is too large for the node: {error.text}")
            largest.pieces = []
            self._doubt()
            return
        await self._attempts.failed(error)

    def _doubt(self) -> None:
        for request in self._sent:
            request.in_doubt |= request.sequence <= self._written

    async def _stream(self) -> BrokerError:
        """Returns why it ended."""
        self._connection, self._written = None, 0
        self._begin_wait()
        reading = asyncio.create_task(self._converse())
        try:
            while not reading.done():
                patience = max(PATIENCE, 4 * self._usual_wait) * 2 ** min(self._silences, 5)
                if len(self._nodes.addresses) == 1 or patience > self._nodes.timeout:
                    patience = self._nodes.timeout
                self._note_upload()
                silent = time.monotonic() - self._heard if self._sent else 0
                if silent >= patience:
                    # The silence may be this program's own: let answers that have arrived be read.
                    heard = self._heard
                    await asyncio.wait([reading], timeout=0.02)
                    if heard == self._heard:
                        self._silences += 1
                        text = (
                            f"no confirm for {silent:.1f} s, so it is frozen, cut off or without a majority"
                        )
                        return BrokerError(Code.UNAVAILABLE, text)
                else:
                    await asyncio.wait([reading], timeout=min(patience - silent, PATIENCE))
            return reading.result()
        finally:
            await stop(reading)  # Before the doubts are counted: until then it may still write.

    def _note_upload(self) -> None:
        """A node that is still taking in the oldest request is not silent."""
        if self._sent and self._connection:
            before, self._delivered = self._delivered, self._connection.delivered
            if before < self._delivered < self._delivered_earlier + self._sent[0].size:
                self._heard = time.monotonic()
                self._attempts.restart_clock()

    def _begin_wait(self) -> None:
        self._heard = time.monotonic()
        self._delivered = self._delivered_earlier = self._connection.delivered if self._connection else 0

    async def _converse(self) -> BrokerError:
        try:
            call = await self._nodes.open(self._attempts.node, "Messaging/PublishStream")
            again = deque(self._sent)
            try:
                # Written only once it is accepted, so that a refused stream leaves nothing in doubt.
                if metadata.ACCEPTED in await call.headers():
                    self._connection = call.connection
                    self._delivered = self._delivered_earlier = call.connection.delivered
                    self._outbox.added.listener = partial(self._write, call, again)
                    self._write(call, again)
                while responses := await call.read():
                    self._settle(responses)
                    if again or self._outbox.unsent:
                        self._outbox.added.notify()
            finally:
                self._outbox.added.listener = None
                call.hang_up()
        except StatusError as error:
            return self._attempts.explain(error)
        return BrokerError(Code.UNAVAILABLE, "the node ended the stream")

    def _may_send(self) -> bool:
        if not self._outbox.unsent or len(self._sent) >= IN_FLIGHT:
            return False
        return len(self._sent) < PARTIAL_IN_FLIGHT or not self._outbox.next_is_open()

    def _write(self, call: DialledCall, again: deque[Request]) -> None:
        """The outbox holds the bytes anyway, so there is no need to wait for the socket."""
        while call.open and (again or self._may_send()):
            if self._written and self._attempts.failures:  # One request shows whether it will take the rest.
                break
            request = again.popleft() if again else self._take()
            head = PublishRequest(
                publisher_id=self._id,
                cumulative=True,
                sequence=request.sequence,
                allow_unroutable=request.allow_unroutable,
            )
            self._written = request.sequence
            call.send(head.SerializeToString(), b"".join(request.pieces))

    def _take(self) -> Request:
        if not self._sent:
            self._begin_wait()
            self._attempts.restart_clock()
        request = self._outbox.take()
        self._sequence = request.sequence = self._sequence + 1
        self._sent.append(request)
        return request

    def _settle(self, responses: list[bytes]) -> None:
        parsed = list(map(PublishResponse.FromString, responses))
        if not self._sent or parsed[-1].sequence < self._sent[0].sequence:
            return  # A response that answers no request must not restart the timeout.
        self._renumbered = False
        self._usual_wait += (time.monotonic() - self._heard - self._usual_wait) / 8
        self._silences = 0
        self._begin_wait()
        self._attempts.succeeded()
        for response in parsed:
            while self._sent and self._sent[0].sequence <= response.sequence:
                request = self._sent[0]  # It stays until it is answered, so that an exception fails it.
                if request.error:
                    self._outbox.fail(request, request.error)
                else:
                    self._outbox.answer(
                        request, response if request.sequence == response.sequence else _CONFIRMED
                    )
                self._sent.popleft()
