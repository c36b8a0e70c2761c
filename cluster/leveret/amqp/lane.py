"""One channel number of a connection: the order of its frames, and its opening and closing."""

from collections.abc import Awaitable, Callable

from leveret.amqp.channel import Channel
from leveret.amqp.client import Client
from leveret.amqp.errors import as_amqp, method_of
from leveret.broker.backlog import Backlog, Pending
from leveret.model.errors import BrokerError
from leveret.wire.amqp import methods
from leveret.wire.amqp.frames import AmqpError, Reply
from leveret.wire.amqp.methods import Method
from leveret.wire.amqp.reader import Event, Fault, Publishes, Settlements, weight

_SETTLEMENTS = ("basic.ack", "basic.nack", "basic.reject")


class Lane:
    def __init__(self, number: int, client: Client, fail_connection: Callable[[Exception], None]) -> None:
        self.backlog = Backlog(
            client.link, self._handle, lambda error, event: self._fail(error, method_of(event)), weight
        )
        self._number = number
        self._client = client
        self._fail_connection = fail_connection
        self._channel: Channel | None = None
        self._failed = False  # All is ignored until the client acknowledges our close.

    @property
    def in_use(self) -> bool:
        return self._channel is not None or self._failed or self.backlog.busy

    def resume(self) -> None:
        if self._channel:
            self._channel.session.resume()

    def abandon(self) -> None:
        """The client will hear no more."""
        if self._channel:
            self._channel.session.mute()

    def _handle(self, event: Event) -> Pending:
        channel = self._channel
        if channel is None:
            return self._handle_closed(event)
        if isinstance(event, Publishes):
            return channel.publisher.publish(event)
        if isinstance(event, Settlements):
            channel.settle(event.tags, event.outcome)
        elif isinstance(event, Fault):
            raise event.error
        elif channel.publisher.in_flight and event.name not in _SETTLEMENTS:
            return self._after_publishes(channel, event)
        elif event.name == "channel.close":
            return self._close(channel)
        else:
            return channel.handle(event)
        return None

    async def _after_publishes(self, channel: Channel, method: Method) -> None:
        # A publish may yet be returned, or close the channel, and either must come before this reply.
        await channel.publisher.finish()
        if pending := self._handle(method):
            await pending

    def _handle_closed(self, event: Event) -> Pending:
        name = method_of(event)
        if name == "channel.close-ok":
            self._failed = False
        elif self._failed:
            if name == "channel.close":  # The two closes crossed.
                self._failed = False
                self._reply("channel.close-ok")
        elif name == "channel.open":
            self._channel = Channel(self._number, self._client, self._fail)
            if checking := self._client.connection.check_channels():
                return self._open_within_limit(checking)
            self._reply("channel.open-ok")
        else:
            raise AmqpError(Reply.CHANNEL_ERROR, f"channel {self._number} is not open")
        return None

    async def _open_within_limit(self, checking: Awaitable[None]) -> None:
        try:
            await checking
        except BrokerError as error:
            raise AmqpError(Reply.NOT_ALLOWED, error.text) from None
        self._reply("channel.open-ok")

    async def _close(self, channel: Channel) -> None:
        self._channel = None
        channel.end()
        await channel.session.close()
        self._reply("channel.close-ok")

    def _fail(self, error: Exception, method: str) -> None:
        if self._failed:
            return
        problem, self._failed = as_amqp(error, method), True
        if channel := self._channel:
            self._channel = None
            channel.end()
            channel.session.abort()
        if problem.reply.closes_connection:
            self._fail_connection(problem)
        else:
            self._client.link.reply(methods.encode_close(self._number, problem))

    def _reply(self, name: str) -> None:
        self._client.link.reply(methods.encode(self._number, name))
