"""The client's end, against a grpcio server and against our own."""

import asyncio
import random
from contextlib import asynccontextmanager

import grpc
import pytest

from leveret.calls import dialling
from leveret.calls.connection import Keepalive
from leveret.calls.dialling import RefusedError, dial
from leveret.calls.status import Status, StatusError
from leveret.server.local import free_ports
from tests.calls.peer import echo, serving, until


@asynccontextmanager
async def dialled(port):
    connection = await dial("127.0.0.1", port, None)
    try:
        yield connection
    finally:
        connection.abort("the test is over")
        await connection.gone.wait()


@pytest.fixture
async def stock():
    """Echoes, and fails at the message "fail". It takes two calls at once."""

    async def repeat(requests, context):
        async for request in requests:
            if request == b"fail":
                await context.abort(grpc.StatusCode.ABORTED, "100% köln", (("why", "because"),))
            yield request

    handler = grpc.method_handlers_generic_handler(
        "t", {"echo": grpc.stream_stream_rpc_method_handler(repeat)}
    )
    options = [("grpc.max_receive_message_length", -1), ("grpc.max_concurrent_streams", 2)]
    server = grpc.aio.server(handlers=[handler], options=options)
    server.port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    yield server
    await server.stop(None)


async def converse(connection, *messages):
    call, heard = await connection.call("/t/echo", []), []
    for message in messages:
        call.send(message)
    call.end()
    while burst := await call.read():
        heard += burst
    return heard


async def test_messages_of_every_size_come_back(stock):
    sent = [random.Random(size).randbytes(size) for size in (0, 1, 16_379, 65_531, 65_536, 9 << 20, 3)]
    async with dialled(stock.port) as connection:
        assert await converse(connection, *sent) == sent
        assert not connection.calls


async def test_a_status_is_raised_after_the_messages_before_it(stock):
    async with dialled(stock.port) as connection:
        call = await connection.call("/t/echo", [])
        call.send(b"o", b"ne")
        call.send(b"fail")
        await until(lambda: not call.open)
        assert await call.read() == [b"one"]
        with pytest.raises(StatusError, match="100% köln") as raised:
            await call.read()
    assert (raised.value.status, raised.value.trailers["why"]) == (Status.ABORTED, "because")


async def test_calls_wait_for_a_place_under_the_servers_limit(stock):
    async with dialled(stock.port) as connection:
        first, _ = [await connection.call("/t/echo", []) for _ in range(2)]
        third = asyncio.create_task(connection.call("/t/echo", []))
        assert not (await asyncio.wait([third], timeout=0.05))[0]
        first.hang_up()
        assert (await third).open


async def test_a_server_that_leaves_finishes_earlier_calls_and_certainly_begins_no_later_one():
    async with serving(echo=echo) as (port, connections), dialled(port) as connection:
        earlier = await connection.call("/t/echo", [])
        await until(lambda: next(iter(connections)).calls)
        next(iter(connections)).stop()
        later = await connection.call("/t/echo", [])
        with pytest.raises(RefusedError):
            await later.read()
        earlier.send(b"x")
        assert await earlier.read() == [b"x"]
        assert not connection.usable


async def test_a_silent_server_fails_its_calls_in_doubt(monkeypatch):
    monkeypatch.setattr(dialling, "KEEPALIVE", Keepalive(0.01, 3))
    async with serving(echo=echo) as (port, connections), dialled(port) as connection:
        next(iter(connections)).transport.pause_reading()
        with pytest.raises(StatusError, match="no answer to a ping") as raised:
            await converse(connection, b"x")
    assert type(raised.value) is StatusError


@pytest.mark.parametrize(
    ("greeting", "reason"),
    [(b"HTTP/1.1 400 Bad Request\r\n\r\n", "does not speak"), (b"", "no answer within")],
)
async def test_dialling_something_else_says_so(monkeypatch, greeting, reason):
    async def greet(reader, writer):
        writer.write(greeting)
        await reader.read()
        writer.close()

    if not greeting:
        monkeypatch.setattr(dialling, "DIAL_SECONDS", 0.05)
    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        with pytest.raises(RefusedError, match=reason):
            await dial(*server.sockets[0].getsockname(), None)


async def test_dialling_a_closed_port_says_so():
    with pytest.raises(RefusedError, match="Connection refused"):
        await dial("127.0.0.1", free_ports(1)[0], None)


async def test_a_ping_without_an_answer_ends_the_connection_though_its_call_has_gone(monkeypatch):
    monkeypatch.setattr(dialling, "KEEPALIVE", Keepalive(0.02, 20))
    async with serving(echo=echo) as (port, connections), dialled(port) as connection:
        next(iter(connections)).transport.pause_reading()
        call = await connection.call("/t/echo", [])
        await until(lambda: connection._silent_beats > 0)
        call.hang_up()
        await connection.gone.wait()


async def test_late_answers_to_many_cancelled_calls_harm_no_other():
    async with serving(echo=echo) as (port, connections), dialled(port) as connection:
        connection.transport.pause_reading()
        calls = [await connection.call("/t/other", []) for _ in range(1500)]
        await until(lambda: next(iter(connections)).h2.highest_inbound_stream_id == calls[-1].id)
        for call in calls:
            call.hang_up()
        for _ in range(1500):
            (await connection.call("/t/other", [])).hang_up()
        connection.transport.resume_reading()
        assert await converse(connection, b"x") == [b"x"]
