"""One STOMP connection, from CONNECT to its last frame."""

import asyncio
import logging
import re
from importlib.metadata import version
from typing import cast

from leveret.broker.backlog import Backlog, Pending
from leveret.broker.broker import Broker
from leveret.broker.connection import ClientInfo
from leveret.broker.link import Link
from leveret.broker.listener import Accepted
from leveret.model.errors import BrokerError, Code
from leveret.stomp.client import Client
from leveret.stomp.replies import Replies
from leveret.wire.stomp import frames
from leveret.wire.stomp.frames import Headers, Receipt
from leveret.wire.stomp.reader import Event, Fault, Frame, Reader, receipt_of, weight

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10.0
SHORTEST_HEARTBEAT_MS = 1000

_SERVER = f"Leveret/{version('leveret')}"


class Connection(asyncio.Protocol):
    def __init__(self, broker: Broker, registry: set[Accepted], websocket: bool = False) -> None:
        self._broker = broker
        self._registry = registry
        self._websocket = websocket
        self._reader = Reader(broker.max_message_size)
        self._client: Client | None = None
        self._ending: asyncio.Task[None] | None = None
        self._done = False  # Nothing that the client sent later counts.
        self._error = b""
        self._goodbye: Receipt = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.link = Link(cast(asyncio.Transport, transport))
        late = frames.invalid(f"no CONNECT came within {CONNECT_SECONDS:g} seconds")
        self.link.set_deadline(CONNECT_SECONDS, lambda: self._refuse(late, None))
        self._backlog = Backlog(
            self.link,
            self._handle,
            lambda error, event: self._refuse(error, receipt_of(event)),
            weight,
        )
        self._registry.add(self)

    def data_received(self, data: bytes) -> None:
        self.link.heard(data)
        if self._done:
            return
        self._backlog.receive(self._reader.feed(data), self._client.connection if self._client else None)

    def pause_writing(self) -> None:
        self.link.writable.clear()

    def resume_writing(self) -> None:
        self.link.drained()
        if self._client:
            self._client.subscriptions.resume()

    def connection_lost(self, exc: Exception | None) -> None:
        self.link.clear_deadline()
        self.link.mute()
        self._end().add_done_callback(lambda _: self._registry.discard(self))

    def abort(self) -> None:
        self.link.abort()

    def stop(self) -> None:
        self._shut(BrokerError(Code.UNAVAILABLE, "the node is stopping"))

    def _shut(self, error: BrokerError) -> None:
        self._refuse(error, None)
        self._hang_up()

    def _refuse(self, error: Exception, receipt: Receipt) -> None:
        if not isinstance(error, BrokerError):
            log.error("a STOMP frame failed", exc_info=error)
            error = BrokerError(Code.UNAVAILABLE, "internal error: see the node's log")
        if not self._error and self.link.open:
            log.info("closing the STOMP connection %s: %r", self.link.name, error.text[:300])
            self._error = frames.error(error, receipt, self._reader.version)
        self._done = True
        self._end()

    def _end(self) -> asyncio.Task[None]:
        if self._client:
            self._client.abandon()
        self._ending = self._ending or asyncio.create_task(self._leave())
        return self._ending

    async def _leave(self) -> None:
        """The last frame waits until all that came before it is committed."""
        await self._backlog.finish()
        try:
            if self._client:
                await self._client.close()
        except BrokerError as error:
            self._refuse(error, self._goodbye)
        self._hang_up()

    def _hang_up(self) -> None:
        if self.link.open:
            if last := self._error or frames.receipts([self._goodbye]):
                self.link.write(last)
            self.link.linger()

    def _handle(self, event: Event) -> Pending:
        if self._done:
            return None
        if isinstance(event, Fault):
            raise event.error
        if self._client is None:
            assert isinstance(event, Frame)  # The reader lets nothing but CONNECT come first.
            return self._connect(event.headers)
        if isinstance(event, Frame) and event.command == "DISCONNECT":
            self._done, self._goodbye = True, event.receipt
            self._end()
            return None
        return self._client.handle(event)

    async def _connect(self, headers: Headers) -> None:
        link, version = self.link, self._reader.version
        expect, send = _heartbeats(headers)
        if link.open:
            link.clear_deadline()
        about = ClientInfo(
            f"{'Web ' * self._websocket}STOMP {version}",
            link.name,
            {name: headers[name][:255] for name in ("connection_name", "client-id") if name in headers},
        )
        link.hold()  # A stranger may not pile up work.
        try:
            if "login" not in headers and link.certified:
                user = await self._broker.login_certified(link.certified, link.host)
            else:
                user = await self._broker.login(
                    headers.get("login", "guest"), headers.get("passcode", "guest"), link.host
                )
            connecting = self._broker.connect(user, headers.get("host", "/"), about)
            service = "web stomp" if self._websocket else "stomp"
            connection = await self._broker.relay.or_pass_on(connecting, service, link)
        finally:
            link.release()
        connection.on_shut = self._shut
        self._client = Client(connection, Replies(link, self._refuse), version)
        if self._ending:
            self._client.abandon()
            return
        session = f"{self._client.session.id:x}"
        agreed = {"version": version, "heart-beat": f"{send},{expect}", "session": session, "server": _SERVER}
        link.write(frames.connected(agreed))
        # Ours go a little early, since a timer is never early and the interval is a promise.
        link.start_heartbeats(frames.HEARTBEAT, 0.8 * send / 1000, expect / 1000, self._on_silence)

    def _on_silence(self) -> None:
        self._shut(BrokerError(Code.UNAVAILABLE, "the client missed its heart-beats"))


def _heartbeats(headers: Headers) -> list[int]:
    """Milliseconds between the client's and between ours, or 0."""
    text = headers.get("heart-beat", "0,0")
    if not (found := re.fullmatch(r" *([0-9]{1,10}) *, *([0-9]{1,10}) *", text)):
        raise frames.invalid(f"heart-beat must be two numbers of milliseconds, not {text!r:.40}")
    return [interval and max(interval, SHORTEST_HEARTBEAT_MS) for interval in map(int, found.groups())]
