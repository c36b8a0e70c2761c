"""The server's end, against grpcio and against hand-made frames."""

import asyncio
import random
import time
from collections import Counter

import grpc
import pytest
from hyperframe.frame import (
    ContinuationFrame,
    DataFrame,
    GoAwayFrame,
    HeadersFrame,
    PingFrame,
    RstStreamFrame,
    SettingsFrame,
    WindowUpdateFrame,
)

from leveret.calls import serving as served
from leveret.calls import turns
from leveret.calls.connection import Keepalive
from leveret.calls.status import Status, StatusError, binary
from tests.calls.peer import Peer, echo, framed, serving, until

NO_LIMIT = [("grpc.max_receive_message_length", -1)]


class Waits:
    """A handler that reads nothing."""

    began = cancelled = 0

    async def __call__(self, call):
        self.began += 1
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled += 1


def data_of(frames, stream):
    return b"".join(f.data for f in frames if isinstance(f, DataFrame) and f.stream_id == stream)


@pytest.mark.parametrize("compression", list(grpc.Compression))
async def test_grpcio_gets_back_messages_of_every_size(compression):
    rng = random.Random(1)
    sent = [rng.randbytes(1 + size // 2) * 2 for size in (0, 16_379, 65_530, 65_536, 5 << 20)] + [b""] * 500
    async with (
        serving(echo=echo) as (port, _),
        grpc.aio.insecure_channel(f"127.0.0.1:{port}", NO_LIMIT) as to,
    ):
        assert [
            each async for each in to.stream_stream("/t/echo")(iter(sent), compression=compression)
        ] == sent


async def test_grpcio_reads_a_status_with_any_text_and_binary_trailers():
    async def fail(call):
        raise StatusError(Status.ABORTED, "100% wrong:\r\n'köln' 🐇", {"why-bin": binary(b"\0\xff")})

    async with serving(fail=fail) as (port, _), grpc.aio.insecure_channel(f"127.0.0.1:{port}") as to:
        with pytest.raises(grpc.aio.AioRpcError) as raised:
            await to.unary_unary("/t/fail")(b"")
        assert await to.unary_unary("/t/other")(b"").code() is grpc.StatusCode.UNIMPLEMENTED
    error = raised.value
    assert (error.code(), error.details()) == (grpc.StatusCode.ABORTED, "100% wrong:\r\n'köln' 🐇")
    assert error.trailing_metadata()["why-bin"] == b"\0\xff"


async def test_finished_calls_leave_nothing_behind():
    async with (
        serving(echo=echo) as (port, connections),
        grpc.aio.insecure_channel(f"127.0.0.1:{port}") as to,
    ):
        for _ in range(30):
            assert await asyncio.gather(*(to.unary_unary("/t/echo")(b"x") for _ in range(50))) == [b"x"] * 50
        (only,) = connections
        assert not only.calls
        assert len(only.h2.streams) < 200
        assert len(only.h2._closed_streams) <= 1024


async def test_padding_a_stated_length_and_single_bytes_change_nothing():
    async with serving(echo=echo) as (port, _), Peer.to(port) as peer:
        last = DataFrame(1, framed(b"hello")[3:], pad_length=9, flags=["PADDED", "END_STREAM"])
        frames = peer.head(1, "echo", content_length="10"), DataFrame(1, framed(b"hello")[:3]), last
        for byte in b"".join(frame.serialize() for frame in frames):
            peer.send(bytes([byte]))
            await asyncio.sleep(0)
        assert await peer.answer(1) == (framed(b"hello"), {"grpc-status": "0"})


@pytest.mark.parametrize(
    ("data", "headers", "wanted"),
    [
        (framed(b"hello")[:-1], {}, {"grpc-status": "13"}),
        (b"", {"grpc_timeout": "soon"}, {"grpc-status": "13"}),
        (b"", {"content_type": "text/plain"}, {":status": "415"}),
    ],
)
async def test_a_bad_call_fails_alone(data, headers, wanted):
    async with serving(echo=echo) as (port, _), Peer.to(port) as peer:
        peer.call(1, "echo", data, **headers)
        assert (await peer.answer(1))[1].items() >= wanted.items()
        peer.call(3, "echo", framed(b"next"))
        assert (await peer.answer(3))[0] == framed(b"next")


async def test_a_deadline_a_reset_and_a_lost_socket_each_cancel_the_handler():
    async with serving(waits=(waits := Waits())) as (port, _):
        async with Peer.to(port) as peer:
            peer.send(peer.head(1, "waits", grpc_timeout="20m"), peer.head(3, "waits"), peer.head(5, "waits"))
            assert (await peer.answer(1))[1]["grpc-status"] == "4"
            assert (waits.began, waits.cancelled) == (3, 1)
            peer.send(RstStreamFrame(3, error_code=8))
            await until(lambda: waits.cancelled == 2)
        await until(lambda: waits.cancelled == 3)


async def test_a_response_keeps_to_the_window_and_holds_up_no_other_call():
    async with serving(echo=echo) as (port, _), Peer.to(port, INITIAL_WINDOW_SIZE=10) as peer:
        peer.call(1, "echo", long := framed(bytes(range(30))))
        peer.call(3, "echo", framed(b"short"))
        frames = await peer.so_far()
        assert (data_of(frames, 1), data_of(frames, 3)) == (long[:10], framed(b"short"))
        peer.send(WindowUpdateFrame(1, 7))
        assert data_of(await peer.so_far(), 1) == long[10:17]
        peer.send(SettingsFrame(settings={SettingsFrame.INITIAL_WINDOW_SIZE: 100}))
        assert await peer.answer(1) == (long[17:], {"grpc-status": "0"})


async def test_a_call_that_is_not_read_gets_no_more_room():
    async with serving(waits=Waits()) as (port, _), Peer.to(port) as peer:
        peer.send(peer.head(1, "waits"), *[DataFrame(1, bytes(13_107))] * 5)
        assert not [frame for frame in await peer.so_far() if frame.stream_id]
        peer.send(DataFrame(1, b"x"))
        await peer.until(GoAwayFrame)


async def test_calls_beyond_the_limit_are_refused_and_the_others_go_on(monkeypatch):
    monkeypatch.setattr(served, "MAX_CALLS", 2)
    async with serving(echo=echo) as (port, _), Peer.to(port) as peer:
        peer.send(*(peer.head(stream, "echo") for stream in (1, 3, 5)))
        refusal = (await peer.until(RstStreamFrame))[-1]
        assert (refusal.stream_id, refusal.error_code) == (5, 7)
        peer.send(DataFrame(5, b"late"), DataFrame(3, framed(b"x"), flags=["END_STREAM"]))
        assert (await peer.answer(3))[0] == framed(b"x")


async def test_calls_that_began_before_the_server_leaves_are_finished():
    async with serving(echo=echo) as (port, connections), Peer.to(port) as peer:
        peer.send(peer.head(1, "echo"))
        await peer.so_far()
        next(iter(connections)).stop()
        assert (await peer.until(GoAwayFrame))[-1].last_stream_id == 1
        peer.send(GoAwayFrame(), DataFrame(1, framed(b"x"), flags=["END_STREAM"]))
        assert await peer.answer(1) == (framed(b"x"), {"grpc-status": "0"})


BROKEN = {
    "a huge frame, before it has come": lambda peer: [b"\xff\xff\xff" + bytes(6)],
    "data on no stream": lambda peer: [bytes(9)],
    "data on an unopened stream": lambda peer: [DataFrame(9, b"x")],
    "too much padding": lambda peer: [peer.head(1, "echo"), b"\0\0\1\0\x08\0\0\0\1\x09"],
    "long headers": lambda peer: [peer.head(1, "echo", more="x" * 20_000)],
    "endless headers": lambda peer: [HeadersFrame(1, b"\x20"), *[ContinuationFrame(1, b"\x20")] * 100],
    "a continuation of nothing": lambda peer: [peer.head(1, "echo"), ContinuationFrame(1, b"")],
}


@pytest.mark.parametrize("frames", BROKEN.values(), ids=BROKEN)
async def test_broken_http2_ends_its_connection(frames):
    async with serving(echo=echo) as (port, connections), Peer.to(port) as peer:
        peer.send(*frames(peer))
        assert (await peer.until(GoAwayFrame))[-1].error_code
        await until(lambda: not connections)


async def test_no_damage_to_a_conversation_escapes_or_leaves_a_call_running(caplog):
    rng = random.Random(2)
    async with serving(echo=echo) as (port, connections):
        for _ in range(300):
            async with Peer.to(port) as peer:
                frames = [peer.head(1, "echo"), DataFrame(1, framed(b"a") * 3), peer.head(3, "echo")]
                frames += [WindowUpdateFrame(1, 5), PingFrame(opaque_data=bytes(8)), RstStreamFrame(3)]
                frames += [SettingsFrame(settings={4: 3}), DataFrame(1, framed(b"b"), flags=["END_STREAM"])]
                frames.insert(rng.randrange(len(frames)), rng.choice(frames))
                data = bytearray(b"".join(frame.serialize() for frame in frames))
                for _ in range(rng.randrange(3)):
                    data[rng.randrange(len(data))] = rng.choice([0, 1, 3, 8, 255])
                peer.send(bytes(data))
                await asyncio.sleep(0.001)
                peer.writer.write_eof()
                while await peer.next():
                    pass
        await until(lambda: not connections and len(asyncio.all_tasks()) == 1)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_a_flood_of_frames_is_answered_in_full_over_many_turns(monkeypatch):
    monkeypatch.setattr(turns, "SHARE", 0.0002)
    async with serving() as (port, connections), Peer.to(port) as peer:
        await peer.so_far()
        writes, transport = [], next(iter(connections)).transport
        monkeypatch.setattr(
            transport, "write", lambda data, write=transport.write: writes.append(write(data))
        )
        peer.send(*(PingFrame(opaque_data=number.to_bytes(8)) for number in range(3000)))
        assert [int.from_bytes((await peer.next()).opaque_data) for _ in range(3000)] == list(range(3000))
    assert len(writes) > 10


async def test_a_peer_that_asks_and_never_reads_is_dropped(monkeypatch):
    async with serving() as (port, connections), Peer.to(port) as peer:
        await peer.so_far()
        next(iter(connections)).transport.write(bytes(32 << 20))  # As if much had been sent already.
        peer.send(PingFrame(opaque_data=bytes(8)))
        await until(lambda: not connections)


async def test_a_silent_peer_is_pinged_and_then_dropped(monkeypatch):
    monkeypatch.setattr(served, "KEEPALIVE", Keepalive(0.01, 4))
    async with serving() as (port, _), Peer.to(port) as peer:
        await peer.until(PingFrame)
        while await peer.next():
            pass


async def test_a_status_needs_no_window_and_a_reset_follows_it_only_for_a_client_that_goes_on(monkeypatch):
    monkeypatch.setattr(served, "LINGER", 60)
    async with serving(echo=echo) as (port, connections), Peer.to(port, INITIAL_WINDOW_SIZE=1 << 20) as peer:
        peer.send(peer.head(1, "echo"))
        await peer.until(WindowUpdateFrame)
        while not (await peer.until(WindowUpdateFrame))[-1].stream_id:
            pass
        peer.send(*[DataFrame(1, framed(bytes(16_000)))] * 5)  # More than the connection's window.
        await until(lambda: not next(iter(connections)).h2.outbound_flow_control_window)
        peer.send(peer.head(3, "other"))
        assert (await peer.answer(3))[1]["grpc-status"] == "12"
        peer.send(DataFrame(3, b"unread", flags=["END_STREAM"]))
        monkeypatch.setattr(served, "LINGER", 0)
        peer.send(peer.head(5, "other"))
        assert (await peer.until(RstStreamFrame))[-1].stream_id == 5
        assert list(next(iter(connections)).calls) == [1]


async def test_settings_cannot_make_the_server_keep_more():
    async with serving(echo=echo) as (port, connections), Peer.to(port, HEADER_TABLE_SIZE=1 << 30) as peer:
        peer.send(SettingsFrame(settings=dict.fromkeys(range(20, 200), 1)))
        await peer.so_far()
        h2 = next(iter(connections)).h2
        assert (h2.encoder.header_table_size, len(h2.remote_settings)) == (4096, 5)
        peer.send(*(SettingsFrame(settings={SettingsFrame.HEADER_TABLE_SIZE: size}) for size in (9, 5000, 8)))
        peer.decoder.max_allowed_table_size = 8
        peer.call(1, "echo", framed(b"x"))
        assert await peer.answer(1) == (framed(b"x"), {"grpc-status": "0"})


async def test_busy_handlers_leave_the_loop_its_turns_and_all_finish():
    turn, served_in = 0, []

    async def slow(call):
        while await call.read():
            time.sleep(1.1 * turns.SHARE)
            served_in.append(turn)

    async with serving(slow=slow) as (port, _), Peer.to(port) as peer:
        for stream in range(1, 141, 2):
            peer.call(stream, "slow", framed(b"") * 241)
        while len(served_in) < 140:
            await asyncio.sleep(0)
            turn += 1
    assert max(Counter(served_in).values()) <= 2
