import io

import aiohttp
import pytest
from aiohttp import WSMsgType

from leveret.stomp.websocket import permits
from tests.stomp.raw import frame, read_frame

CONNECT = frame("CONNECT", accept_version="1.2")


@pytest.fixture
async def open_socket(single):
    async with aiohttp.ClientSession(f"http://{single.nodes[0].address('http')}") as session:
        yield lambda **options: session.ws_connect("/ws", max_msg_size=0, **options)


async def receive(socket):
    """The kind of the next WebSocket message, and the one frame in it."""
    message = await socket.receive(30)
    stream = io.BytesIO(message.data.encode() if message.type == WSMsgType.TEXT else message.data)
    got = read_frame(stream)
    assert read_frame(stream) is None
    return message.type, got


async def test_frames_come_in_any_pieces_and_go_one_a_message(open_socket, queue):
    sent = ["é".encode(), b"\xff\0", *[b"x" * (1 << 20)] * 4]
    data = CONNECT + b"".join(frame("SEND", body=body, destination=queue, receipt=1) for body in sent)
    async with open_socket(protocols=["v12.stomp"]) as socket:
        assert socket.protocol == "v12.stomp"
        await socket.send_str(data[:5].decode())
        await socket.send_bytes(data[5:] + frame("SUBSCRIBE", destination=queue, id=1))
        kinds, got = zip(*[await receive(socket) for _ in range(1 + 2 * len(sent))], strict=True)
        assert [one.command for one in got] == ["CONNECTED", *["RECEIPT"] * 6, *["MESSAGE"] * 6]
        assert [one.body for one in got[7:]] == sent
        assert kinds[7:9] == (WSMsgType.TEXT, WSMsgType.BINARY)


@pytest.mark.parametrize(("last", "answer"), [("DISCONNECT", "RECEIPT"), ("WHAT", "ERROR")])
async def test_last_frame_comes_before_an_orderly_close(open_socket, last, answer):
    async with open_socket() as socket:
        await socket.send_bytes(CONNECT + frame(last, receipt=1))
        assert [(await receive(socket))[1].command for _ in range(2)] == ["CONNECTED", answer]
        assert (await socket.receive(30))[:2] == (WSMsgType.CLOSE, 1000)


async def test_closed_page_gives_back_what_it_held(open_socket, link, queue):
    link.send(queue, b"1")
    async with open_socket() as socket:
        await socket.send_bytes(CONNECT + frame("SUBSCRIBE", destination=queue, id=1, ack="client"))
        assert [(await receive(socket))[1].command for _ in range(2)] == ["CONNECTED", "MESSAGE"]
    assert link.subscribe(queue).message()["redelivered"] == "true"


async def test_foreign_page_is_refused(open_socket):
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        await open_socket(origin="https://other.example")


@pytest.mark.parametrize(
    ("origin", "client", "permitted"),
    [
        (None, "192.0.2.1", True),
        ("https://listed.example", "127.0.0.1", True),
        ("http://listed.example", "192.0.2.1", False),
        ("http://localhost:3000", "192.0.2.1", True),
        ("http://[::1]:3000", "::1", True),
        ("http://localhost.other.example", "127.0.0.1", False),
        ("http://node.example:15672", "192.0.2.1", True),
        ("http://node.example:15672", "127.0.0.1", False),
        ("http://node.example", "192.0.2.1", False),
        ("null", "127.0.0.1", False),
        ("http://[", "127.0.0.1", False),
    ],
)
def test_origins(origin, client, permitted):
    assert permits({"https://listed.example"}, origin, "node.example:15672", client) == permitted
    assert permits({"*"}, origin, "node.example:15672", client)
