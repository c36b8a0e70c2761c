"""`leveret publish` and `leveret consume`."""

import codecs
import math
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from leveret.cli.confirmation import YesOption, describe_messages, require_confirmation, should_prompt
from leveret.cli.line_output import POLL_INTERVAL_MS, LineOutput, open_line_output
from leveret.cli.options import POSITIONS, HeadersOption, UrlOption, connect, position_of, table_of
from leveret.cli.signals import defer_signals
from leveret.model.errors import BrokerError, Code
from leveret.model.limits import HELD_MESSAGES, REQUEST_BYTES

if TYPE_CHECKING:
    from leveret.client import BlockingConsumer, Client, Confirm, Delivery


def publish(
    body: Annotated[str | None, typer.Argument(help="The body. By default, standard input.")] = None,
    key: Annotated[str, typer.Option(help="The routing key: with no exchange, a queue's name.")] = "",
    exchange: Annotated[str, typer.Option(help="The exchange to publish to.")] = "",
    lines: Annotated[
        bool, typer.Option("--lines", help="A message for each line of standard input.")
    ] = False,
    header: HeadersOption = None,
    delay: Annotated[
        int | None, typer.Option(min=0, metavar="MS", help="Deliver only after this long.")
    ] = None,
    ttl: Annotated[int | None, typer.Option(min=0, metavar="MS", help="Expire after this long.")] = None,
    priority: Annotated[int | None, typer.Option(min=0, max=255, help="Higher goes first.")] = None,
    order_key: Annotated[str | None, typer.Option(help="Messages with one key go one at a time.")] = None,
    deduplication_id: Annotated[str | None, typer.Option(help="A queue drops a repeat of it.")] = None,
    allow_unroutable: Annotated[
        bool, typer.Option("--allow-unroutable", help="Drop a message that reaches no queue.")
    ] = False,
    url: UrlOption = None,
) -> None:
    """Publish messages. The exit status is 0 only when all are confirmed."""
    from leveret.client import Message, Properties
    from leveret.model.message import DEDUPLICATION_ID, DELAY, ORDER_KEY

    if not key and not exchange:
        raise typer.BadParameter("name a queue with --key, or an exchange with --exchange")
    if lines and body is not None:
        raise typer.BadParameter("--lines reads standard input, and takes no BODY")
    named = {DELAY: delay, ORDER_KEY: order_key, DEDUPLICATION_ID: deduplication_id}
    headers = table_of(header) | {name: value for name, value in named.items() if value is not None} or None
    if lines and headers and DEDUPLICATION_ID in headers:
        raise typer.BadParameter("with --lines, one --deduplication-id would drop every line but the first")
    plain = ttl is None and priority is None
    properties = (
        None if plain else Properties(priority=priority, expiration=None if ttl is None else str(ttl))
    )

    def send(client: "Client", data: bytes) -> "Confirm":
        return client.send(
            Message(key, data, exchange, headers, properties), allow_unroutable=allow_unroutable
        )

    with connect(url) as client:
        if lines:
            _await_lines(client, (send(client, line) for line in _lines(sys.stdin.buffer)))
        else:
            data = _bounded(sys.stdin.buffer.read(REQUEST_BYTES)) if body is None else os.fsencode(body)
            try:
                client.wait(send(client, data))
            except BrokerError as error:
                raise BrokerError(error.code, f"{error}{_doubt([error])}") from None


def _doubt(errors: Iterable[BrokerError]) -> str:
    unknown = any(error.code == Code.UNAVAILABLE for error in errors)
    return "; what is unconfirmed may still arrive" if unknown else ""


def _bounded(body: bytes) -> bytes:
    if len(body) >= REQUEST_BYTES:
        raise BrokerError(Code.INVALID, f"a message must be smaller than {REQUEST_BYTES} bytes")
    return body


def _lines(source: BinaryIO) -> Iterator[bytes]:
    line = _bounded(source.readline(REQUEST_BYTES)).removeprefix(codecs.BOM_UTF8)
    if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BrokerError(
            Code.INVALID, "the input is UTF-16, which --lines would cut wrongly: save it as UTF-8"
        )
    while line:
        yield line.removesuffix(b"\n").removesuffix(b"\r")
        line = _bounded(source.readline(REQUEST_BYTES))


def _await_lines(client: "Client", confirms: Iterable["Confirm"]) -> None:
    """Stops reading at the first failure, and says what became of the lines that were sent by then."""
    waiting: deque[Confirm] = deque()
    sent = 0
    for confirm in confirms:
        waiting.append(confirm)
        sent += 1
        while waiting and waiting[0].done and not waiting[0].failures:
            waiting.popleft()
        if waiting and waiting[0].failures:
            break
    failures = []
    for number, confirm in enumerate(waiting, sent - len(waiting) + 1):
        try:
            client.wait(confirm)
        except BrokerError as error:
            failures.append((number, error))
    if failures:
        number, first = failures[0]
        count = f"{sent - len(failures)} of {sent} lines confirmed"
        doubt = _doubt(error for _, error in failures)
        raise BrokerError(first.code, f"line {number}: {first}; {count}{doubt}")


def consume(
    queue: str,
    count: Annotated[int | None, typer.Option(min=0, max=2**63, help="Stop after this many.")] = None,
    idle: Annotated[
        float | None, typer.Option(min=0.01, metavar="SECONDS", help="Stop when none comes for this long.")
    ] = None,
    prefetch: Annotated[int, typer.Option(min=1, max=HELD_MESSAGES, help="How many to hold at once.")] = 1000,
    start: Annotated[
        str | None, typer.Option("--from", metavar="POSITION", help=f"Read retained messages: {POSITIONS}")
    ] = None,
    yes: YesOption = False,
    url: UrlOption = None,
) -> None:
    """Print a queue's messages, a body a line. Each is acked once it is read from a pipe, or on disk."""
    if count == 0:
        return
    if should_prompt(yes):
        _confirm_auto_delete(url, queue)
    arguments = None if start is None else {"x-stream-offset": position_of(start)}
    with (
        defer_signals() as is_interrupted,
        open_line_output(is_interrupted) as output,
        connect(url) as client,
        client.consume(queue, prefetch=prefetch, limit=count or 0, arguments=arguments) as consumer,
    ):
        while deliveries := _receive_deliveries(consumer, idle, output, is_interrupted):
            _print_deliveries(consumer, deliveries, output)
        try:
            consumer.flush()
        except BrokerError as error:
            typer.echo(f"leveret: {error}", err=True)


def _confirm_auto_delete(url: str | None, name: str) -> None:
    with connect(url) as client:
        queue = client.get_queue(name)
    if queue.auto_delete and not queue.consumers and (messages := describe_messages([queue])):
        require_confirmation(f"Auto-delete queue {name!r} has {messages}, and is deleted when this ends")


def _print_deliveries(consumer: "BlockingConsumer", deliveries: "list[Delivery]", output: LineOutput) -> None:
    acked_count = 0
    try:
        for safe_count in output.write_lines([delivery.body + b"\n" for delivery in deliveries]):
            consumer.ack(*deliveries[acked_count:safe_count])
            acked_count = safe_count
    finally:
        consumer.release(*deliveries[acked_count:])


def _receive_deliveries(
    consumer: "BlockingConsumer", idle: float | None, output: LineOutput, is_interrupted: Callable[[], bool]
) -> "list[Delivery]":
    """Empty at the consumer's end, after `idle` seconds, or on a signal. Raises if the reader has gone."""
    deadline = time.monotonic() + (math.inf if idle is None else idle)
    while not is_interrupted() and (remaining := deadline - time.monotonic()) > 0:
        deliveries = consumer.receive(min(remaining, POLL_INTERVAL_MS / 1000))
        if deliveries or consumer.is_finished:
            return deliveries
        output.check_reader()
    return []
