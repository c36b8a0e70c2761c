"""A server of `leveret.calls` in this process, and a client that can say anything in HTTP/2."""

import asyncio
from contextlib import asynccontextmanager

import hpack
from hyperframe.frame import DataFrame, Frame, HeadersFrame, PingFrame, SettingsFrame

from leveret.calls.serving import Service, ServingConnection

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


async def echo(call):
    call.limit = 8 << 20
    while messages := await call.read():
        for message in messages:
            await call.write(message)


@asynccontextmanager
async def serving(**handlers):
    """Each handler is at /t/<its name>. Gives the port and the open connections."""
    service = Service({f"/t/{name}": each for name, each in handlers.items()}, connections := set())
    loop, escaped = asyncio.get_running_loop(), []
    loop.set_exception_handler(lambda _, context: escaped.append(context))
    server = await loop.create_server(lambda: ServingConnection(service), "127.0.0.1", 0)
    try:
        yield server.sockets[0].getsockname()[1], connections
    finally:
        server.close()
        for connection in list(connections):
            connection.abort("the test is over")
        await until(lambda: not connections)
    assert not escaped


async def until(condition):
    while not condition():
        await asyncio.sleep(0.002)


def framed(message, compressed=0):
    return bytes([compressed]) + len(message).to_bytes(4) + message


class Peer:
    @classmethod
    @asynccontextmanager
    async def to(cls, port, **settings):
        peer = cls()
        peer.reader, peer.writer = await asyncio.open_connection("127.0.0.1", port)
        peer.encoder, peer.decoder = hpack.Encoder(), hpack.Decoder()
        codes = {getattr(SettingsFrame, name): value for name, value in settings.items()}
        peer.send(PREFACE, SettingsFrame(settings=codes))
        try:
            yield peer
        finally:
            peer.writer.transport.abort()

    def send(self, *frames):
        self.writer.write(b"".join(each if isinstance(each, bytes) else each.serialize() for each in frames))

    def head(self, stream, name, **more):
        headers = {":method": "POST", ":scheme": "http", ":path": f"/t/{name}"}
        headers |= {"content-type": "application/grpc"} | {k.replace("_", "-"): v for k, v in more.items()}
        return HeadersFrame(stream, self.encoder.encode(headers), flags=["END_HEADERS"])

    def call(self, stream, name, data, **more):
        self.send(self.head(stream, name, **more), DataFrame(stream, data, flags=["END_STREAM"]))

    async def next(self):
        """None once the server has hung up."""
        try:
            frame, length = Frame.parse_frame_header(memoryview(await self.reader.readexactly(9)))
            frame.parse_body(memoryview(await self.reader.readexactly(length)))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        if isinstance(frame, HeadersFrame):
            frame.headers = dict(self.decoder.decode(frame.data))
        return frame

    async def until(self, kind):
        frames = [await self.next()]
        while not isinstance(frames[-1], kind):
            assert frames[-1] is not None, frames
            frames.append(await self.next())
        return frames

    async def so_far(self):
        """What the server has to say by now. Two round trips let its handlers run."""
        frames = []
        for _ in range(2):
            self.send(PingFrame(opaque_data=bytes(8)))
            frames += await self.until(PingFrame)
        return frames

    async def answer(self, stream):
        """The bytes of a call's response, and its last headers."""
        data = b""
        while True:
            frame = (await self.until(DataFrame | HeadersFrame))[-1]
            if frame.stream_id == stream and isinstance(frame, DataFrame):
                data += frame.data
            elif frame.stream_id == stream and "END_STREAM" in frame.flags:
                return data, frame.headers
