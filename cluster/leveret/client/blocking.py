"""The blocking client: the asyncio client on a thread of its own, which keeps working between calls."""

import atexit
import functools
import os
import sys
import weakref
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from leveret.client.asynchronous import Arguments, AsyncClient
from leveret.client.confirms import Confirm
from leveret.client.consumer import Consumer
from leveret.client.loop_thread import check_can_block, run_coroutine
from leveret.client.messages import Delivery, Message
from leveret.client.outbox import Outbox
from leveret.client.url import Url
from leveret.model.errors import BrokerError, Code
from leveret.model.properties import Properties

P = ParamSpec("P")
T = TypeVar("T")
Inner = TypeVar("Inner")

# In a forked child, clients and consumers of the parent stay referenced, so that no finalizer uses a socket
# that the parent still owns.
_inherited_objects: list[object] = []
_open_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()
_open_consumers: "weakref.WeakSet[BlockingConsumer]" = weakref.WeakSet()


def _detach_from_parent() -> None:
    for client in _open_clients:
        client._reset_after_fork()
    for consumer in _open_consumers:
        consumer._disable_after_fork()
    _open_consumers.clear()


os.register_at_fork(after_in_child=_detach_from_parent)


def _blocking(
    method: Callable[Concatenate[Inner, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_coroutine(method(self._inner, *args, **kwargs))

    return call


def _consuming(
    method: Callable[Concatenate[AsyncClient, P], Consumer],
) -> Callable[Concatenate[Any, P], "BlockingConsumer"]:
    @functools.wraps(method)
    async def start(client: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> BlockingConsumer:
        return BlockingConsumer(await method(client, *args, **kwargs).start())

    return _blocking(start)


class BlockingConsumer:
    """Use it with `with`, and iterate over it. Any thread may settle its deliveries."""

    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._inherited = False
        _open_consumers.add(self)

    def _disable_after_fork(self) -> None:
        _inherited_objects.append(self._consumer)
        self._inherited = True

    @property
    def _inner(self) -> Consumer:
        if self._inherited:
            text = f"the consumer of {self.queue!r} belongs to the parent process: call consume() after fork"
            raise BrokerError(Code.INVALID, text)
        return self._consumer

    @property
    def queue(self) -> str:
        return self._consumer.queue

    @property
    def is_finished(self) -> bool:
        return self._inner.is_finished

    def ack(self, *deliveries: Delivery) -> None:
        """Done with these. It is sent at once; `flush` waits until it is committed."""
        self._inner.ack(*deliveries)

    def requeue(self, *deliveries: Delivery) -> None:
        """Return these to their original positions in the queue."""
        self._inner.requeue(*deliveries)

    def reject(self, *deliveries: Delivery) -> None:
        """Dead-letter these, or discard them if the queue has no dead-letter exchange."""
        self._inner.reject(*deliveries)

    def release(self, *deliveries: Delivery) -> None:
        """Requeue these unprocessed deliveries, without counting towards the delivery limit."""
        self._inner.release(*deliveries)

    def close(self) -> None:
        """Commits the settlements made so far, and returns the other deliveries to the queue."""
        if not self._inherited and not sys.is_finalizing():
            run_coroutine(self._consumer.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Delivery:
        while True:
            with suppress(IndexError):
                return self._inner.buffer.popleft()
            if not run_coroutine(self._inner.wait()):
                raise StopIteration

    receive = _blocking(Consumer.receive)
    flush = _blocking(Consumer.flush)
    cancel = _blocking(Consumer.cancel)


class Client:
    """Has the methods of AsyncClient, without `await`. Threads may share one, and a fork may inherit it."""

    def __init__(
        self, url: str | Url | None = None, *, timeout: float = 30, batch: int = 1000, window: int = 10_000
    ) -> None:
        self._inner = AsyncClient(url, timeout=timeout, batch=batch, window=window)
        self._outbox: Outbox | None = None
        _open_clients.add(self)

    def _reset_after_fork(self) -> None:
        """The parent's connections, consumers and unconfirmed messages remain the parent's."""
        _inherited_objects.append(self._inner)
        self._inner, self._outbox = self._inner._copy_unconnected(), None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._close_client(lambda: self._inner.__aexit__(kind))

    def close(self, *, flush: bool = True) -> None:
        """Waits for the outstanding confirms, as `flush` does, and closes every consumer."""
        self._close_client(lambda: self._inner.close(flush=flush))

    def _close_client(self, close_inner: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._outbox = None
        atexit.unregister(self.close)
        if not sys.is_finalizing():  # The loop's thread has stopped, and the exit hook has flushed.
            run_coroutine(close_inner())

    def send(self, *messages: Message, allow_unroutable: bool = False) -> Confirm:
        """Publishes without waiting for the confirms. Pass the result to `wait`, or call `flush` later."""
        outbox = self._outbox
        if outbox is None or not outbox.has_room():
            first = outbox is None
            outbox = self._outbox = run_coroutine(self._inner.outbox())
            if first:
                atexit.register(self.close)  # A program that just ends must not drop what it sent.
        return outbox.add(messages, allow_unroutable)

    def wait(self, confirm: Confirm) -> None:
        """Waits for the confirms of one `send`. Raises PublishError if any of its messages failed."""
        check_can_block()
        confirm.block()

    def publish(
        self,
        key: str,
        body: bytes,
        *,
        exchange: str = "",
        headers: Arguments = None,
        properties: Properties | None = None,
        allow_unroutable: bool = False,
    ) -> None:
        """Returns once the message is confirmed. With no exchange, `key` is a queue's name."""
        check_can_block()
        self.send(
            Message(key, body, exchange, headers, properties), allow_unroutable=allow_unroutable
        ).block()

    flush = _blocking(AsyncClient.flush)
    transact = _blocking(AsyncClient.transact)
    consume = _consuming(AsyncClient.consume)
    subscribe = _consuming(AsyncClient.subscribe)
    pull = _blocking(AsyncClient.pull)
    ack = _blocking(AsyncClient.ack)
    requeue = _blocking(AsyncClient.requeue)
    reject = _blocking(AsyncClient.reject)
    extend = _blocking(AsyncClient.extend)
    browse = _blocking(AsyncClient.browse)
    redrive = _blocking(AsyncClient.redrive)
    discard = _blocking(AsyncClient.discard)
    release = _blocking(AsyncClient.release)
    rewind = _blocking(AsyncClient.rewind)
    update_queue = _blocking(AsyncClient.update_queue)
    declare_queue = _blocking(AsyncClient.declare_queue)
    get_queue = _blocking(AsyncClient.get_queue)
    purge_queue = _blocking(AsyncClient.purge_queue)
    delete_queue = _blocking(AsyncClient.delete_queue)
    declare_exchange = _blocking(AsyncClient.declare_exchange)
    delete_exchange = _blocking(AsyncClient.delete_exchange)
    bind = _blocking(AsyncClient.bind)
    unbind = _blocking(AsyncClient.unbind)
    queues = _blocking(AsyncClient.queues)
    exchanges = _blocking(AsyncClient.exchanges)
    bindings = _blocking(AsyncClient.bindings)
    backup = _blocking(AsyncClient.backup)
    skip_entry = _blocking(AsyncClient.skip_entry)
    administer = _blocking(AsyncClient.administer)
    status = _blocking(AsyncClient.status)
    nodes = _blocking(AsyncClient.nodes)
    add_node = _blocking(AsyncClient.add_node)
    drain_node = _blocking(AsyncClient.drain_node)
    resume_node = _blocking(AsyncClient.resume_node)
    remove_node = _blocking(AsyncClient.remove_node)
    replace_node = _blocking(AsyncClient.replace_node)
    set_replicas = _blocking(AsyncClient.set_replicas)
