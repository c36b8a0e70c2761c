"""The rows of the comparison.

RabbitMQ has no gRPC. There a gRPC row is the same flow over raw AMQP, from frames made before the clock
starts, unless the row names a library.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks import amqp_calls, http_calls, libraries
from benchmarks.amqp_flow import AmqpTraffic
from benchmarks.flow import Flow
from benchmarks.grpc_flow import GrpcTraffic, PlainGrpcTraffic
from benchmarks.nats_flow import NatsTraffic
from benchmarks.results import LEVERET, NATS, RABBITMQ
from benchmarks.stage import Load
from benchmarks.stomp_flow import StompTraffic

AMQP_HEADLINE, GRPC_HEADLINE = "AMQP, 1 KiB", "gRPC, 1 KiB, 500 a request"


@dataclass
class Row:
    name: str
    loads: dict[str, Load]  # By broker.
    seconds: float = 1.5  # For each run, on each broker.
    count: int = 0  # Instead of the seconds, where the number of messages is itself the work.
    by_latency: bool = False  # Its ratio is that of the p99.
    close: bool = False  # The brokers are within the noise of a few rounds, so it gets three times as many.
    tls: bool = False
    peer_encryption: bool = False  # On Leveret. The other brokers keep their default, which is none.
    node_down: bool = False
    alone: bool = False  # Its queues cost a broker so much when idle that the brokers cannot alternate.
    tenfold_of: str = ""  # The row that has a tenth of its queues, bindings, publishers or consumers.


def _both(name: str, load: Load, **options: Any) -> Row:
    return Row(name, {LEVERET: load, RABBITMQ: load}, **options)


def _amqp(name: str, flow: Flow, **options: Any) -> Row:
    return _both(name, AmqpTraffic.load(flow), **options)


def _all(name: str, flow: Flow, **options: Any) -> Row:
    row = _amqp(name, flow, **options)
    row.loads[NATS] = NatsTraffic.load(flow)
    return row


def _grpc(name: str, flow: Flow, batch: int, **options: Any) -> Row:
    return Row(
        name, {LEVERET: GrpcTraffic.load(flow, batch=batch), RABBITMQ: AmqpTraffic.load(flow)}, **options
    )


def _ours(name: str, flow: Flow) -> Row:
    return Row(name, {LEVERET: AmqpTraffic.load(flow)})


def _header(name: str, value: Callable[[int], object], **settings: Any) -> Flow:
    return Flow(properties=lambda number: {"headers": {name: value(number)}}, **settings)


def _varied(number: int) -> dict[str, Any]:
    return {"message_id": str(uuid.uuid4()), "headers": {"trace": uuid.uuid4().hex, "attempt": number}}


def _own_headers(number: int) -> dict[str, Any]:
    return {"headers": {"correlation-id": number, "trace": f"{number:x}"}}


_PLAIN = Flow()
_LARGE = Flow(size=65_536, window=100, prefetch=100)

ROWS = [
    _all(AMQP_HEADLINE, _PLAIN, seconds=4),
    Row(
        GRPC_HEADLINE,
        _all("", _PLAIN).loads | {LEVERET: GrpcTraffic.load(_PLAIN, batch=500)},
        seconds=4,
    ),
    _grpc("gRPC, one a request, against raw AMQP", _PLAIN, batch=1),
    Row(
        "gRPC, one a request, against aio-pika",
        {
            LEVERET: GrpcTraffic.load(_PLAIN, batch=1),
            RABBITMQ: libraries.AioPikaTraffic.load(Flow(ordered=False)),
        },
    ),
    _grpc("gRPC, 1,000 topic keys", Flow(routing="topic", queues=10, keys=1000), batch=500),
    _grpc("gRPC, fanout to 100", Flow(routing="fanout", queues=100, window=100), batch=50, seconds=2),
    _grpc("gRPC, 64 KiB", _LARGE, batch=16),
    Row(
        "gRPC, AsyncClient, a call for each",
        {LEVERET: PlainGrpcTraffic.load(_PLAIN), RABBITMQ: AmqpTraffic.load(_PLAIN)},
    ),
    Row(
        "gRPC, blocking Client, against pika",
        {LEVERET: libraries.blocking_client_publishes, RABBITMQ: libraries.pika_publishes},
        close=True,
    ),
    _both("STOMP, 1 KiB", StompTraffic.load(_PLAIN)),
    _both("STOMP, ack:client", StompTraffic.load(_PLAIN, ack="client")),
    _both("STOMP, own headers", StompTraffic.load(Flow(properties=_own_headers))),
    _both("HTTP, publish, 10 connections", http_calls.publish),
    _both("HTTP, get, 10 connections", http_calls.get),
    _both("pika, blocking confirms", libraries.pika_publishes, close=True),
    _both("pika, consuming", libraries.pika_consumes),
    _both("aio-pika, 100 unconfirmed", libraries.AioPikaTraffic.load(Flow(window=100, ordered=False))),
    _both("Java client", libraries.java, seconds=3),
    _all("16 B", Flow(size=16)),
    _all("64 KiB", _LARGE),
    _amqp("1 MiB", Flow(size=1 << 20, window=16, prefetch=16)),
    _amqp("16 MiB", Flow(size=16 << 20, window=2, prefetch=2), count=12, close=True),
    _amqp("100 publishers", Flow(publishers=100, window=1)),
    _amqp("1,000 publishers", Flow(publishers=1000, window=1), tenfold_of="100 publishers"),
    _amqp("100 consumers", Flow(consumers=100, prefetch=10)),
    _amqp("1,000 consumers", Flow(consumers=1000, prefetch=10), tenfold_of="100 consumers"),
    _amqp("own key, id and headers", Flow(routing="topic", queues=10, properties=_varied)),
    _all("one at a time", Flow(window=1, prefetch=1), close=True),
    _all("prefetch 1", Flow(prefetch=1), close=True),
    _all("paced at 5,000 a second", Flow(rate=5000), seconds=2, by_latency=True),
    _amqp("acks out of order", Flow(settle="reversed")),
    _amqp("requeue storm, 10 times each", Flow(requeues=10)),
    _all("backlog, fill", Flow(phase="fill"), count=100_000),
    _all("backlog, drain", Flow(phase="drain"), count=100_000),
    _both("pull", amqp_calls.pull),
    _both("transactions of 10", amqp_calls.transactions),
    _both("RPC", amqp_calls.rpc),
    _both("a connection each", amqp_calls.connection_each),
    _amqp("TLS", _PLAIN, tls=True),
    _amqp("encrypted peers, 1 KiB", _PLAIN, peer_encryption=True),
    _amqp("encrypted peers, 64 KiB", _LARGE, peer_encryption=True),
    _amqp("feature: queue TTL", Flow(arguments={"x-message-ttl": 600_000})),
    _amqp("feature: message TTL", Flow(properties=lambda n: {"expiration": str(600_000 + n % 60)})),
    _amqp("feature: length limit", Flow(arguments={"x-max-length": 10**7, "x-overflow": "reject-publish"})),
    _amqp("feature: priorities", Flow(properties=lambda n: {"priority": n % 10}, ordered=False)),
    _amqp("feature: dead-lettering", Flow(settle="dead-letter")),
    _amqp("feature: single active consumer", Flow(arguments={"x-single-active-consumer": True})),
    _amqp("feature: consistent hash", Flow(routing="x-consistent-hash")),
    _amqp("feature: delivery limit, each requeued", Flow(requeues=1, arguments={"x-delivery-limit": 5})),
    _amqp("feature: stream", Flow(arguments={"x-queue-type": "stream"})),
    _ours("feature: retry with backoff", Flow(requeues=1, arguments={"x-delayed-retry-min": 1})),
    _ours("feature: delay", _header("x-delay", lambda n: 1 + n % 20, ordered=False)),
    _ours("feature: deduplication", _header("x-deduplication-id", lambda _: uuid.uuid4().hex)),
    _ours("feature: order, 10,000 keys", _header("x-order-key", lambda n: f"{n % 10_000:04}", ordered=False)),
    _ours("feature: order, 100 keys", _header("x-order-key", lambda n: f"{n % 100:02}", ordered=False)),
    _ours("feature: retention", Flow(arguments={"x-retention-bytes": 1 << 26})),
    # The rows that are hardest on a cluster come last.
    _both("queue declares, 1 connection", partial(amqp_calls.declares, connections=1), seconds=1),
    _both("queue declares, 30 connections", partial(amqp_calls.declares, connections=30), seconds=1),
    _amqp("1,000 topic bindings", Flow(routing="topic", idle_bindings=1000)),
    _amqp(
        "10,000 topic bindings",
        Flow(routing="topic", idle_bindings=10_000),
        tenfold_of="1,000 topic bindings",
    ),
    # The window is that of the next size, since a queue pays for each batch and not for each message.
    _amqp("fanout to 100", Flow(routing="fanout", queues=100, window=10), seconds=2),
    _all("100 queues", Flow(queues=100, publishers=100, window=10)),
    _amqp(
        "fanout to 1,000",
        Flow(routing="fanout", queues=1000, window=10),
        seconds=3,
        alone=True,
        tenfold_of="fanout to 100",
    ),
    _amqp("1,000 queues", Flow(queues=1000, publishers=100, window=10), alone=True, tenfold_of="100 queues"),
    _amqp("one node down", _PLAIN, node_down=True),
    _amqp(
        "10,000 queues", Flow(queues=10_000, publishers=100, window=10), alone=True, tenfold_of="1,000 queues"
    ),
]
