"""The client for asyncio. The blocking client runs this one on a thread."""

import asyncio
import logging
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, Self

from google.protobuf.message_factory import GetMessageClass

from leveret.client.backup import read_backup
from leveret.client.confirms import Confirm
from leveret.client.consumer import Consumer
from leveret.client.messages import Browsed, Delivery, Message, read_browsed, read_deliveries, tags_by_session
from leveret.client.nodes import Nodes
from leveret.client.outbox import Outbox
from leveret.client.publisher import Publisher
from leveret.client.url import DEFAULT_URL, Url
from leveret.model import limits
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import typed, typed_table
from leveret.model.properties import Properties
from leveret.model.times import STREAM_OFFSET, keep_subsecond_precision
from leveret.v1 import administration_pb2, cluster_pb2, opaque, rescue_pb2
from leveret.v1 import contents_pb2 as contents
from leveret.v1 import membership_pb2 as membership
from leveret.v1 import topology_pb2 as topology
from leveret.v1.messaging_pb2 import ExtendRequest, PullRequest, Settlement, SettleRequest, Subscription
from leveret.v1.values import write_table, write_value

log = logging.getLogger(__name__)

Arguments = Mapping[str, object] | None

LONGEST_TIMEOUT = limits.PUBLISHER_MEMORY_MS / 2000  # A retry must find its first attempt remembered.


class AsyncClient:
    """Connects when it is first used. Failures are BrokerErrors.

    A call moves from node to node for up to `timeout` seconds without progress. One that a repeat would
    carry further, such as a purge or a pull, fails with UNAVAILABLE once its outcome is in doubt. Published
    messages travel in requests of up to `batch`, and `send` waits while `window` of them are unconfirmed.
    """

    def __init__(
        self, url: str | Url | None = None, *, timeout: float = 30, batch: int = 1000, window: int = 10_000
    ) -> None:
        if not (0 < timeout <= LONGEST_TIMEOUT and 0 < batch <= limits.REQUEST_MESSAGES and window > 0):
            raise ValueError(
                f"timeout must be above 0 and up to {LONGEST_TIMEOUT:g} seconds, "
                f"batch from 1 to {limits.REQUEST_MESSAGES}, and window at least 1"
            )
        url = url or os.environ.get("LEVERET_URL") or DEFAULT_URL
        self._nodes = Nodes(url if isinstance(url, Url) else Url.parse(url), timeout)
        self._batch, self._window = batch, window
        self._publisher: Publisher | None = None
        self._consumers: weakref.WeakSet[Consumer] = weakref.WeakSet()
        self._closed = False

    def _copy_unconnected(self) -> "AsyncClient":
        """A client with the same options, and no connection, consumer or unconfirmed message."""
        client = AsyncClient(DEFAULT_URL, batch=self._batch, window=self._window)
        client._nodes = self._nodes.copy_unconnected()
        client._closed = self._closed
        return client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        """Flushes unless interrupted. A failed flush does not replace the exception that ended the block."""
        try:
            await self.close(flush=kind not in (KeyboardInterrupt, asyncio.CancelledError))
        except BrokerError as error:
            if kind in (None, SystemExit):
                raise
            log.warning("messages were not confirmed before the client closed: %s", error)

    async def close(self, *, flush: bool = True) -> None:
        """Waits for the outstanding confirms, as `flush` does, and closes every consumer."""
        self._nodes.check_loop()
        try:
            if flush:
                await self.flush()
        finally:
            self._closed = True
            for consumer in list(self._consumers):
                await consumer.close()
            if self._publisher:
                await self._publisher.close()
            await self._nodes.close()

    # Publishing. Messages enter their queues in the order of the calls.

    @cached_property
    def _outbox(self) -> Outbox:
        outbox = Outbox(self._batch, self._window)
        self._publisher = Publisher(self._nodes, outbox)
        return outbox

    async def outbox(self) -> Outbox:
        """The outbox, once it has room."""
        self._nodes.check_loop()
        if not self._closed and not self._outbox.has_room():
            await self._outbox.wait_for_room()
        if self._closed:
            raise BrokerError(Code.INVALID, "the client is closed")
        return self._outbox

    async def publish(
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
        message = Message(key, body, exchange, headers, properties)
        await (await self.outbox()).add([message], allow_unroutable).wait()

    async def send(self, *messages: Message, allow_unroutable: bool = False) -> Confirm:
        """Publishes without waiting for the confirms. Await the result, or call `flush` later."""
        return (await self.outbox()).add(messages, allow_unroutable)

    async def flush(self) -> None:
        """Waits for all that was sent. Raises the first failure whose Confirm nobody awaited."""
        self._nodes.check_loop()
        if self._publisher:
            await self._outbox.flush()

    async def transact(
        self, publish: Sequence[Message] = (), ack: Sequence[Delivery] = (), *, allow_unroutable: bool = False
    ) -> None:
        """Publishes and acks, all or nothing, and exactly once."""
        request = (await self.outbox()).add_transaction(publish, ack, allow_unroutable)
        await request.answered.wait()
        if request.error:
            raise request.error

    # Consuming.

    def consume(
        self,
        queue: str,
        *,
        prefetch: int = 100,
        auto_ack: bool = False,
        exclusive: bool = False,
        limit: int = 0,
        arguments: Arguments = None,
    ) -> Consumer:
        """At most `prefetch` deliveries are unsettled at once. Iteration ends after `limit`, if given."""
        subscription = Subscription(
            queue=queue, prefetch=prefetch, auto_ack=auto_ack, exclusive=exclusive, limit=limit
        )
        return self._consumer(_with(arguments, subscription))

    def subscribe(
        self,
        exchange: str | None = None,
        keys: Iterable[str] = ("",),
        *,
        match: Arguments = None,
        prefetch: int = 100,
        auto_ack: bool = False,
    ) -> Consumer:
        """Consumes a new private queue, bound to `exchange` by each key, and deleted with the consumer."""
        subscription = Subscription(prefetch=prefetch, auto_ack=auto_ack)
        subscription.declare.exclusive = True
        if exchange is not None:
            for key in [keys] if isinstance(keys, str) else keys:
                _with(match, subscription.bindings.add(source=exchange, routing_key=key))
        return self._consumer(subscription)

    def _consumer(self, subscription: Subscription) -> Consumer:
        consumer = Consumer(self._nodes, subscription)
        self._consumers.add(consumer)
        return consumer

    async def pull(self, queue: str, count: int = 1, *, hold: float = 30, wait: float = 0) -> list[Delivery]:
        """Takes up to `count` messages for `hold` seconds, waiting up to `wait` seconds for the first."""
        request = PullRequest(
            queue=queue, max_messages=count, hold_ms=round(hold * 1000), wait_ms=round(wait * 1000)
        )
        response = await self._nodes.call("Messaging/Pull", request, opaque.PullResponse.FromString, wait)
        return read_deliveries(response.deliveries, response.session)

    async def ack(self, *deliveries: Delivery) -> None:
        """Done with these pulled messages. Returns once that is committed."""
        await self._settle(Settlement.OUTCOME_ACK, deliveries)

    async def requeue(self, *deliveries: Delivery) -> None:
        await self._settle(Settlement.OUTCOME_REQUEUE, deliveries)

    async def reject(self, *deliveries: Delivery) -> None:
        await self._settle(Settlement.OUTCOME_REJECT, deliveries)

    async def _settle(self, outcome: Settlement.Outcome.ValueType, deliveries: Sequence[Delivery]) -> None:
        for session, tags in tags_by_session(deliveries).items():
            request = SettleRequest(session=session, settlements=[Settlement(outcome=outcome, tags=tags)])
            await self._nodes.call("Messaging/Settle", request, bytes)

    async def extend(self, *deliveries: Delivery, hold: float) -> None:
        """Moves the deadline of these deliveries, pulled or consumed, to `hold` seconds from now."""
        for session, tags in tags_by_session(deliveries).items():
            request = ExtendRequest(session=session, tags=tags, hold_ms=round(hold * 1000))
            await self._nodes.call("Messaging/Extend", request, bytes)

    # A queue's contents.

    async def browse(
        self,
        queue: str,
        *,
        states: Sequence[str] = (),
        start: int = 0,
        count: int = 100,
        key: str | None = None,
        headers: Arguments = None,
        contains: bytes = b"",
    ) -> list[Browsed]:
        """The first `count` messages from the id `start` on that pass the filters. Changes nothing."""
        request = contents.BrowseRequest(
            queue=queue, states=states, cursor=start, routing_key=key, contains=contains
        )
        write_table(typed_table(headers or {}), request.headers)
        found: list[Browsed] = []
        while len(found) < count:
            request.max_messages = min(count - len(found), 1000)
            page = await self._nodes.call("Contents/Browse", request, contents.BrowseResponse.FromString)
            found += map(read_browsed, page.messages)
            if not page.HasField("next_cursor"):
                break
            request.cursor = page.next_cursor
        return found

    async def redrive(
        self, queue: str, ids: Sequence[int] = (), *, state: str = "", target: str | None = None
    ) -> int:
        """Makes the chosen messages ready, where they came from or in `target`. Returns how many."""
        request = contents.RedriveRequest(
            messages=contents.Choice(queue=queue, ids=ids, state=state), target=target
        )
        return await self._nodes.call("Contents/Redrive", request, _moved)

    async def discard(self, queue: str, ids: Sequence[int] = (), *, state: str = "") -> int:
        """Deletes the messages with these ids, or all in `state`. Returns how many."""
        return await self._nodes.call(
            "Contents/Discard", contents.Choice(queue=queue, ids=ids, state=state), _discarded
        )

    async def release(self, queue: str, ids: Sequence[int]) -> None:
        """Takes messages from whoever holds them, and makes them ready."""
        await self._nodes.call("Contents/Release", contents.ReleaseRequest(queue=queue, ids=ids), bytes)

    async def rewind(self, queue: str, position: int | str | datetime = "first") -> int:
        """Makes retained messages ready again, from an offset, a time or an age such as "1h"."""
        request = contents.RewindRequest(queue=queue)
        write_value("position", typed(keep_subsecond_precision(STREAM_OFFSET, position)), request.position)
        return await self._nodes.call("Contents/Rewind", request, _moved)

    # Topology.

    async def declare_queue(
        self, name: str = "", *, durable: bool = True, auto_delete: bool = False, arguments: Arguments = None
    ) -> topology.Queue:
        """Creates the queue, or checks that it exists with these settings. With no name, it gets one."""
        request = topology.DeclareQueueRequest(name=name, transient=not durable, auto_delete=auto_delete)
        return await self._nodes.call(
            "Topology/DeclareQueue", _with(arguments, request), _queue, once=not name
        )

    async def get_queue(self, name: str) -> topology.Queue:
        return await self._nodes.call("Topology/GetQueue", topology.GetQueueRequest(name=name), _queue)

    async def update_queue(
        self, name: str, arguments: Arguments = None, *, paused: bool | None = None
    ) -> topology.Queue:
        """Changes these arguments in place, where None removes one; or pauses or resumes deliveries."""
        request = topology.UpdateQueueRequest(name=name, paused=paused)
        return await self._nodes.call("Topology/UpdateQueue", _with(arguments, request), _queue)

    async def purge_queue(self, name: str) -> int:
        """Returns how many messages were discarded."""
        return await self._nodes.call(
            "Topology/PurgeQueue", topology.PurgeQueueRequest(name=name), _discarded
        )

    async def delete_queue(self, name: str, *, if_unused: bool = False, if_empty: bool = False) -> int:
        """Returns how many messages were discarded."""
        request = topology.DeleteQueueRequest(name=name, if_unused=if_unused, if_empty=if_empty)
        return await self._nodes.call("Topology/DeleteQueue", request, _discarded)

    async def declare_exchange(
        self,
        name: str,
        type: str = "direct",
        *,
        durable: bool = True,
        auto_delete: bool = False,
        internal: bool = False,
        arguments: Arguments = None,
    ) -> None:
        request = topology.Exchange(
            name=name, type=type, transient=not durable, auto_delete=auto_delete, internal=internal
        )
        await self._nodes.call("Topology/DeclareExchange", _with(arguments, request), bytes)

    async def delete_exchange(self, name: str, *, if_unused: bool = False) -> None:
        request = topology.DeleteExchangeRequest(name=name, if_unused=if_unused)
        await self._nodes.call("Topology/DeleteExchange", request, bytes)

    async def bind(
        self,
        source: str,
        destination: str,
        key: str = "",
        *,
        match: Arguments = None,
        to_exchange: bool = False,
    ) -> None:
        """Routes from the exchange `source` to a queue. A headers exchange routes by `match`."""
        await self._nodes.call("Topology/Bind", _binding(source, destination, key, match, to_exchange), bytes)

    async def unbind(
        self,
        source: str,
        destination: str,
        key: str = "",
        *,
        match: Arguments = None,
        to_exchange: bool = False,
    ) -> None:
        await self._nodes.call(
            "Topology/Unbind", _binding(source, destination, key, match, to_exchange), bytes
        )

    async def queues(self) -> list[topology.Queue]:
        pages = await self._pages("ListQueues", topology.ListQueuesResponse.FromString)
        return [queue for page in pages for queue in page.queues]

    async def exchanges(self) -> list[topology.Exchange]:
        pages = await self._pages("ListExchanges", topology.ListExchangesResponse.FromString)
        return [exchange for page in pages for exchange in page.exchanges]

    async def bindings(self) -> list[topology.Binding]:
        pages = await self._pages("ListBindings", topology.ListBindingsResponse.FromString)
        return [binding for page in pages for binding in page.bindings]

    async def _pages(self, method: str, parse: Callable[[bytes], Any]) -> list[Any]:
        pages: list[Any] = []
        while not pages or pages[-1].next_page:
            request = topology.ListRequest(page=pages[-1].next_page if pages else "")
            pages.append(await self._nodes.call(f"Topology/{method}", request, parse))
        return pages

    async def backup(
        self,
        backup_id: str,
        vhost: str,
        write: Callable[[bytes], object],
        progress: Callable[[float], object] = float,
    ) -> None:
        """Read one virtual host's backup file, or with "" the catalog's, from a node that holds it."""
        await read_backup(self._nodes, backup_id, vhost, write, progress)

    async def skip_entry(self, vhost: str, index: int) -> None:
        await self._nodes.call(
            "Rescue/SkipEntry", rescue_pb2.SkipEntryRequest(vhost=vhost, index=index), bytes
        )

    async def administer(self, method: str, /, arguments: Arguments = None, **fields: Any) -> Any:
        """Any call of administration.proto, with its request's fields: `"CreateVhost", name="a"`."""
        described = administration_pb2.DESCRIPTOR.services_by_name["Administration"].methods_by_name[method]
        request = GetMessageClass(described.input_type)(**fields)
        parse = GetMessageClass(described.output_type).FromString
        wait = 600 if method == "ImportDefinitions" else 0
        return await self._nodes.call(
            f"Administration/{method}", _with(arguments, request) if arguments else request, parse, wait
        )

    async def status(self, *, audit: bool = False) -> cluster_pb2.StatusResponse:
        parse = cluster_pb2.StatusResponse.FromString
        return await self._nodes.call("Cluster/Status", cluster_pb2.StatusRequest(audit=audit), parse)

    # Membership. A change returns once it is recorded; `pending` says what the cluster has yet to do.

    async def nodes(self) -> membership.NodeList:
        return await self._membership("ListNodes", membership.ListNodesRequest())

    async def add_node(self, name: str, address: str) -> membership.NodeList:
        return await self._membership("AddNode", membership.AddNodeRequest(name=name, address=address))

    async def drain_node(self, name: str) -> membership.NodeList:
        return await self._membership("DrainNode", membership.NodeRequest(name=name))

    async def resume_node(self, name: str) -> membership.NodeList:
        return await self._membership("ResumeNode", membership.NodeRequest(name=name))

    async def remove_node(self, name: str) -> membership.NodeList:
        return await self._membership("RemoveNode", membership.NodeRequest(name=name))

    async def replace_node(self, name: str, successor: str, address: str) -> membership.NodeList:
        new = membership.AddNodeRequest(name=successor, address=address)
        return await self._membership("ReplaceNode", membership.ReplaceNodeRequest(name=name, successor=new))

    async def set_replicas(self, vhost: str, count: int) -> membership.NodeList:
        return await self._membership("SetReplicas", membership.SetReplicasRequest(vhost=vhost, count=count))

    async def _membership(self, method: str, request: Any) -> membership.NodeList:
        return await self._nodes.call(f"Membership/{method}", request, membership.NodeList.FromString)


_queue = topology.Queue.FromString


def _discarded(data: bytes) -> int:
    return topology.Discarded.FromString(data).messages


def _moved(data: bytes) -> int:
    return contents.Moved.FromString(data).messages


def _with(arguments: Arguments, request: Any) -> Any:
    write_table(typed_table(arguments or {}), request.arguments)
    return request


def _binding(source: str, destination: str, key: str, match: Arguments, to_exchange: bool) -> Any:
    binding = topology.Binding(source=source, routing_key=key)
    setattr(binding, "exchange" if to_exchange else "queue", destination)
    return _with(match, binding)
