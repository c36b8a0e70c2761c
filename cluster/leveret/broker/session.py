"""A session is one AMQP channel, STOMP connection or gRPC consume stream: consumers and delivery tags."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from leveret.broker.declared_queues import refuse_reply_queue
from leveret.broker.deliveries import Deliveries, remove_bcc
from leveret.broker.line import Line, isolated, resolve
from leveret.broker.outbox import Outbox, Receiver
from leveret.broker.publishing import Failures, OnPublished, Publishing
from leveret.broker.pulling import until_answered
from leveret.broker.requeue_buffer import RequeueBuffer
from leveret.broker.tags import Tags, Unsettled, merged, ranges_of, unknown_tag, up_to
from leveret.broker.topology import Topology
from leveret.machine.queues.session import Cancelled, Deliver
from leveret.machine.sessions.delivering import Pulled
from leveret.model import commands, limits
from leveret.model.arguments import consumer_settings
from leveret.model.commands import Holder, Outcome, TagRange
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Table
from leveret.model.message import Message
from leveret.model.names import REPLY_TO, check_name, fresh_name

OnSettled = Callable[[int | BrokerError], object]  # Gets how many of the tags were no longer held.


class Session:
    """After an awaited call returns, nothing is delivered until the caller next yields to the loop.

    With `checks_tags`, settling a tag twice or before its delivery is an error, as AMQP has it.
    """

    def __init__(
        self,
        line: Line,
        holder: Holder,
        publishing: Publishing,
        topology: Topology,
        receiver: Receiver,
        checks_tags: bool,
        on_closed: Callable[["Session"], object],
    ) -> None:
        self.id = holder.session
        self.consumers: dict[str, str] = {}  # Queue names by consumer tag.
        self.unsettled = Unsettled()
        self._line = line
        self._holder = holder
        self._publishing = publishing
        self._topology = topology
        self._checks_tags = checks_tags
        self._on_closed = on_closed
        self._outbox = Outbox(line, receiver, self._sending)
        self._requeues = RequeueBuffer(line.group.host, self.flush_requeues)
        self._counts_failures = False  # Whether a consumer has had deliveries from a queue that counts them.
        self.last_sent = 0
        self._reply_queue = ""
        self._used = self._closed = False
        self._asked = False  # Until then the machine knows nothing of it, and has nothing to close.
        line.lease.listeners[self.id] = self._hear

    def _hear(self, effect: Deliver | Cancelled) -> None:
        if isinstance(effect, Cancelled):
            self._forget(effect.consumer)
        self._outbox.add(effect)

    def _forget(self, consumer: str) -> None:
        if self.consumers.pop(consumer, None) == self._reply_queue:
            self._reply_queue = ""

    def _sending(self, effect: Deliver) -> None:
        tags = range(effect.first_tag, effect.first_tag + len(effect.span.ids))
        self.last_sent = max(self.last_sent, tags[-1])
        if effect.auto_ack:
            self._line.submit(commands.Settle(self.id, Outcome.ACK, ranges_of(tags)))
        elif self._checks_tags:
            self.unsettled.add(tags)
            if effect.counted and effect.consumer:
                self._counts_failures = True

    @contextmanager
    def suspend_deliveries(self) -> Iterator[None]:
        """Deliver nothing until the caller first yields after the block, which may not call this session."""
        self._outbox.hold()
        try:
            yield
        finally:
            self._outbox.release()

    def pause(self) -> None:
        """Stop deliveries while the client is not reading. Calls that wait behind them wait too."""
        self._outbox.paused = True

    def resume(self) -> None:
        self._outbox.paused = False
        self._outbox.schedule()

    def mute(self) -> None:
        """The client will hear no more. Its calls go on, and what is unsent returns when it closes."""
        self._outbox.mute()

    def publish(self, messages: Sequence[Message], done: OnPublished) -> tuple[int, BrokerError | None]:
        """Publish up to the first message that is invalid or forbidden. Returns its place and why.

        `done` is called once, in the order of the calls, when those before it are on a majority of disks.
        """
        screened = self._publishing.screen(messages, self._reply_queue, stop_at_failure=True)
        error = screened.failures.popitem()[1] if screened.failures else None
        self._used = True
        self.flush_requeues()
        self._publishing.publish(screened, done)
        return len(screened.messages), error

    def as_published(self, message: Message) -> Message:
        """As a consumer would have seen it, for a message that is returned."""
        screened = self._publishing.screen([message], self._reply_queue)
        return remove_bcc(screened.messages[0] if screened.messages else message)

    def check_publish(self, messages: Sequence[Message]) -> None:
        """Raise now what `transact` would raise for these messages' contents."""
        for error in self._publishing.screen(
            messages, self._reply_queue, stop_at_failure=True
        ).failures.values():
            raise error

    async def transact(
        self, messages: Sequence[Message], settlements: Iterable[tuple[Tags, Outcome]]
    ) -> Failures:
        """All or nothing. The tags are from `claim`. Unroutable messages do not stop it, and are returned."""
        by_outcome: dict[Outcome, list[TagRange]] = {}
        for tags, outcome in settlements:
            by_outcome.setdefault(outcome, []).extend(ranges_of(tags))
        settles = [commands.Settle(self.id, outcome, merged(tags)) for outcome, tags in by_outcome.items()]
        screened = self._publishing.screen(messages, self._reply_queue)
        return await self._publishing.transact(screened, settles, allow_unroutable=True)

    def claim(self, tags: Tags) -> None:
        """Take tags for a transaction. To roll back, give them to `unsettled.add`."""
        if (unknown := self.unsettled.take(tags)[1]) is not None:
            raise unknown_tag(unknown)

    def settle(self, tags: Tags, outcome: Outcome, done: OnSettled | None = None) -> None:
        """For all up to a tag, pass `unsettled.through(tag)`. Those before an unknown tag are settled."""
        tags, unknown = self.unsettled.take(tags) if self._checks_tags else (tags, None)
        if outcome == Outcome.REQUEUE and not done and self._should_defer_requeue(tags):
            self._requeues.add_tags(tags, bool(self.consumers))
        elif tags or done:
            self.flush_requeues()
            self.settle_ranges(ranges_of(tags), outcome, done)
        if unknown is not None:
            raise unknown_tag(unknown)

    def _should_defer_requeue(self, tags: Tags) -> bool:
        # A session's only unacked delivery counts as a failure whatever follows it.
        unacked_count = len(tags) + len(self.unsettled) + len(self._requeues.tags)
        return self._counts_failures and bool(tags) and unacked_count > 1 and not self._closed

    def flush_requeues(self) -> None:
        """Submit the deferred requeues as failures. Call it before a method that could observe them."""
        if self._requeues.tags:
            self.settle_ranges(self._requeues.take_ranges(), Outcome.REQUEUE)

    def settle_ranges(
        self, tags: Iterable[TagRange], outcome: Outcome, done: OnSettled | None = None
    ) -> None:
        """For a session that does not check tags. Those not yet sent stay held, and count as stale."""
        ranges, unsent = up_to(merged(tags), self.last_sent)

        def settled(result: int | BrokerError) -> None:
            if done:
                isolated(done, result if isinstance(result, BrokerError) else result + unsent)

        self._line.submit(commands.Settle(self.id, outcome, ranges), settled if done else None)

    async def _ask(self, command: Any, finish: Callable[[Any], Any] = lambda result: result) -> Any:
        """Answer in the command's place among the deliveries: after the earlier ones, before the later."""
        if self._closed:  # The machine would open it again, and nobody would close it.
            raise self._why_closed()
        answer = asyncio.get_running_loop().create_future()
        self._used = self._asked = True

        def reached(result: Any) -> None:
            if self._closed:
                resolve(answer, self._why_closed())
                return
            self._outbox.hold()
            # Added after the caller's own, so it runs once the caller has written its reply.
            answer.add_done_callback(lambda _: self._outbox.release())
            resolve(answer, result if isinstance(result, BrokerError) else finish(result))

        def applied(result: Any) -> None:
            if self._closed:
                reached(result)
            else:
                self._outbox.add(lambda: reached(result))

        self._line.submit(command, applied)
        return await answer

    def _why_closed(self) -> BrokerError:
        return self._line.error or BrokerError(Code.UNAVAILABLE, "the session is closed")

    async def consume(
        self,
        queue: str,
        tag: str = "",
        *,
        prefetch: int = 0,
        auto_ack: bool = False,
        exclusive: bool = False,
        arguments: Table | None = None,
        limit: int | None = None,
    ) -> str:
        """Returns the consumer's tag. It gets no more than `limit` deliveries in all."""
        tag = tag or fresh_name("amq.ctag-")
        check_name("consumer tag", tag)
        check_name("queue name", queue)
        if tag in self.consumers:
            raise BrokerError(Code.CONFLICT, f"attempt to reuse consumer tag {tag!r}")
        if len(self.consumers) >= limits.SESSION_CONSUMERS:
            raise BrokerError(Code.LIMIT, f"a session can have {limits.SESSION_CONSUMERS} consumers at most")
        _check_prefetch(prefetch)
        settings = consumer_settings(arguments or {})
        if queue == REPLY_TO:
            if self._reply_queue or not auto_ack:
                raise BrokerError(
                    Code.CONFLICT, "a session can have one reply consumer, and it cannot acknowledge"
                )
            queue = self._reply_queue = self._topology.declare_reply_queue()
        else:
            self._check_readable(queue)
        self.consumers[tag] = queue
        command = commands.Consume(self._holder, queue, tag, prefetch, auto_ack, exclusive, settings, limit)
        try:
            await self._line.when_free(lambda: self._ask(command))
        except BrokerError:
            self._forget(tag)
            raise
        return tag

    def _check_readable(self, queue: str) -> None:
        self._line.access.check("read", "queue", queue)
        refuse_reply_queue(queue, Code.CONFLICT)

    def check_consumers(self) -> None:
        for queue in self.consumers.values():
            if queue != self._reply_queue:
                self._line.access.check("read", "queue", queue)

    async def cancel(self, tag: str) -> None:
        """What the consumer holds stays unsettled. An unknown tag is no error."""
        await self._ask(commands.Cancel(self.id, tag, self._requeues.take_ranges()))
        self._forget(tag)

    async def share_prefetch(self, prefetch: int) -> None:
        """One limit for all the session's consumers together, beside their own. 0 is none."""
        _check_prefetch(prefetch)
        await self._ask(commands.SharePrefetch(self._holder, prefetch))

    async def get(self, queue: str, auto_ack: bool = False) -> tuple[Deliveries | None, int]:
        """One message if there is any, and how many remain."""
        check_name("queue name", queue)
        self._check_readable(queue)

        def read(pulled: Pulled) -> tuple[list[Deliveries], Pulled]:
            for effect in pulled.deliveries:
                effect.auto_ack = auto_ack
            return [one for effect in pulled.deliveries for one in self._outbox.read(effect, 1)], pulled

        found, remaining = await until_answered(lambda: self._ask(commands.Pull(self._holder, queue), read))
        return found[0] if found else None, remaining

    async def close(self) -> None:
        """Requeue what it holds, and wait until all that it has sent is committed."""
        used = self._used and not self._closed
        self.abort()
        if used and not self._line.lease.is_idle:
            await self._line.call(commands.Barrier())

    def abort(self, outcome: Outcome = Outcome.REQUEUE) -> None:
        """Close without waiting."""
        if self._closed:
            return
        self._closed = True
        self._line.group.lease.listeners.pop(self.id, None)
        self._on_closed(self)
        requeued = self._requeues.take_ranges()
        if self._asked and not self._line.error and self._line.group.lease.is_open:
            if requeued:
                self._line.submit(commands.Settle(self.id, Outcome.RETURN, requeued))
            self._line.submit(commands.CloseSession(self.id, outcome, self.last_sent))
        for waiting in self._outbox.drop():
            waiting()


def _check_prefetch(prefetch: int) -> None:
    if not 0 <= prefetch <= limits.HELD_MESSAGES:
        raise BrokerError(Code.INVALID, f"prefetch must be from 0 to {limits.HELD_MESSAGES}, not {prefetch}")
