"""One AMQP connection, from its protocol header to its last frame."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, cast

from leveret.amqp import handshake
from leveret.amqp.client import Client
from leveret.amqp.errors import as_amqp, method_of, read_table
from leveret.amqp.lane import Lane
from leveret.broker.backlog import Backlog, Pending
from leveret.broker.broker import Broker
from leveret.broker.connection import ClientInfo
from leveret.broker.link import CLOSE_SECONDS, Link
from leveret.broker.listener import Accepted
from leveret.broker.login import User
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import plain_table
from leveret.wire.amqp import methods
from leveret.wire.amqp.frames import HEARTBEAT_FRAME, PROTOCOL_HEADER, AmqpError, Reply
from leveret.wire.amqp.methods import Method
from leveret.wire.amqp.reader import Event, Fault, Publishes, Reader, weight

log = logging.getLogger(__name__)

_TIDYING_SECONDS = 0.003
_CLOSE_OK = methods.encode(0, "connection.close-ok")


class Connection(asyncio.Protocol):
    def __init__(self, broker: Broker, registry: set[Accepted]) -> None:
        self._broker = broker
        self._registry = registry
        self._reader = Reader(broker.max_message_size)
        self._greeting = b""
        self._expected: dict[str, Callable[..., Pending]] = {"connection.start-ok": self._start_ok}
        self._properties: dict[str, Any] = {}
        self._client: Client | None = None
        self._lanes: dict[int, Lane] = {}
        self._ending: asyncio.Task[None] | None = None
        self._published = False
        self._refused = False  # Nothing that the client sent later counts.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.link = Link(cast(asyncio.Transport, transport))
        self.link.set_deadline(handshake.SECONDS, self.link.abort)
        self._backlog = Backlog(
            self.link, self._handle, lambda error, event: self.fail(error, method_of(event)), weight
        )
        self._registry.add(self)

    def data_received(self, data: bytes) -> None:
        self.link.heard(data)
        if not self.link.open:
            # The frames may be out of step by now, so the answer to our close is found by its bytes.
            if _CLOSE_OK in data:
                self.link.close()
            return
        if self._greeting != PROTOCOL_HEADER:
            data = self._greet(data)
        self._backlog.receive(self._reader.feed(data), self._client.connection if self._client else None)

    def pause_writing(self) -> None:
        self.link.writable.clear()

    def resume_writing(self) -> None:
        self.link.drained()
        for lane in self._lanes.values():
            lane.resume()

    def connection_lost(self, exc: Exception | None) -> None:
        self.link.clear_deadline()
        self._end()
        assert self._ending
        self._ending.add_done_callback(lambda _: self._registry.discard(self))

    def abort(self) -> None:
        self.link.abort()

    def stop(self) -> None:
        self.fail(AmqpError(Reply.CONNECTION_FORCED, "the node is stopping"))

    def fail(self, error: Exception, method: str = "") -> None:
        """Close the connection, and tell the client why."""
        problem, self._refused = as_amqp(error, method), True
        if self.link.open:
            log.info("closing the AMQP connection %s: %r", self.link.name, str(problem)[:300])
            self.link.write(methods.encode_close(0, problem))
            self.link.set_deadline(CLOSE_SECONDS, self.link.abort)
        self._end()

    def _end(self) -> None:
        """The client will hear no more. What it has already sent is still carried out."""
        self.link.mute()
        if self._client:
            self._client.release()
        for lane in list(self._lanes.values()):
            lane.abandon()
        self._ending = self._ending or asyncio.create_task(self._leave())

    async def _leave(self) -> None:
        await self._backlog.finish()
        await self._finish_lanes()
        if self._client:
            self._client.connection.abort()

    async def _finish_lanes(self) -> None:
        for lane in list(self._lanes.values()):
            await lane.backlog.finish()

    def _greet(self, data: bytes) -> bytes:
        missing = len(PROTOCOL_HEADER) - len(self._greeting)
        self._greeting += data[:missing]
        if self._greeting == PROTOCOL_HEADER:
            self.link.write(handshake.START_CERTIFIED if self.link.certified else handshake.START)
            return data[missing:]
        if len(self._greeting) == len(PROTOCOL_HEADER):
            self.link.write(PROTOCOL_HEADER)
            self.link.close()
        return b""

    def _handle(self, event: Event) -> Pending:
        if self._refused:
            return None
        if event.channel:
            self._published |= isinstance(event, Publishes)
            (self._lanes.get(event.channel) or self._add_lane(event.channel)).backlog.push(event)
            return None
        if isinstance(event, Fault):
            raise event.error
        assert isinstance(event, Method)
        if event.name == "connection.close":
            return self._close()
        if event.name not in self._expected:
            raise AmqpError(Reply.CHANNEL_ERROR, f"{event.name} is out of place on channel 0")
        return self._expected[event.name](**event.fields)

    def _add_lane(self, number: int) -> Lane:
        if self._client is None:
            raise AmqpError(Reply.CHANNEL_ERROR, f"channel {number} is used before the connection is open")
        # As in RabbitMQ, the limit is on how many channels are open, whatever their numbers.
        if len(self._lanes) >= self._channel_max:
            self._lanes = {each: lane for each, lane in self._lanes.items() if lane.in_use}
        if len(self._lanes) >= self._channel_max:
            raise AmqpError(Reply.NOT_ALLOWED, f"{self._channel_max} channels are open, which is channel_max")
        lane = self._lanes[number] = Lane(number, self._client, self.fail)
        return lane

    async def _start_ok(self, properties: bytes, mechanism: str, response: bytes) -> None:
        self._properties = plain_table(read_table(properties))
        self.link.hold()  # A stranger may not pile up work.
        try:
            if mechanism == "EXTERNAL" and self.link.certified:
                user = await self._broker.login_certified(self.link.certified, self.link.host)
            else:
                user = await self._broker.login(*handshake.credentials(mechanism, response), self.link.host)
        except BrokerError as error:
            explained = "authentication_failure_close" in handshake.capabilities(self._properties)
            if error.code == Code.LOGIN_REFUSED and not explained:
                self.link.close()
            raise
        finally:
            self.link.release()
        self._user: User = user
        self._expected = {"connection.tune-ok": self._tune_ok}
        self.link.write(handshake.TUNE)

    def _tune_ok(self, channel_max: int, frame_max: int, heartbeat: int) -> None:
        self._channel_max, self._reader.frame_max = handshake.tuning(channel_max, frame_max)
        self._heartbeat = heartbeat
        self._expected = {"connection.open": self._open}

    async def _open(self, vhost: str) -> None:
        if self.link.open:
            self.link.clear_deadline()
        try:
            about = ClientInfo("AMQP 0-9-1", self.link.name, self._properties)
            connecting = self._broker.connect(self._user, vhost, about)
            connection = await self._broker.relay.or_pass_on(connecting, "amqp", self.link)
        except BrokerError as error:
            raise (
                error if error.code == Code.UNAVAILABLE else AmqpError(Reply.NOT_ALLOWED, error.text)
            ) from None
        connection.on_shut = lambda error: self.fail(AmqpError(Reply.CONNECTION_FORCED, error.text))
        capabilities = handshake.capabilities(self._properties)
        self._client = Client(self.link, connection, self._reader.frame_max, capabilities)
        self._expected = {"connection.update-secret": self._update_secret}
        if self.link.open:
            self.link.start_heartbeats(HEARTBEAT_FRAME, self._heartbeat, self._heartbeat, self._on_silence)
            self.link.write(methods.encode(0, "connection.open-ok"))

    def _update_secret(self, secret: bytes, reason: str) -> None:
        """Passwords do not expire, so there is nothing to renew."""
        self.link.reply(methods.encode(0, "connection.update-secret-ok"))

    def _on_silence(self) -> None:
        log.info("closing the AMQP connection %s: it missed its heartbeats", self.link.name)
        self.link.abort()

    async def _close(self) -> None:
        await self._finish_lanes()
        if self._client:
            await self._client.connection.close()
        self._refused = True
        # aio-pika tidies its channels while it waits, and an answer that is there at once cuts that short.
        # A program that connects for each message publishes on one channel, and is not kept waiting.
        if len(self._lanes) > (1 if self._published else 0):
            await asyncio.sleep(_TIDYING_SECONDS)
        self.link.write(_CLOSE_OK)
        self.link.close()
