"""STOMP 1.2 over TCP. A connection stays with its node, and nothing is ever sent twice."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Sequence

from chaos.protocols import PROTOCOLS, Access, Dialler, Incoming, Outgoing
from leveret.wire.stomp.destinations import format_destination
from leveret.wire.stomp.frames import Headers, decode_head, encode_headers

_ADDED = ("persistent", "subscription", "message-id", "ack", "redelivered", "destination", "content-length")


class Stomp:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._numbers = map(str, itertools.count())
        self._receipts: dict[str, asyncio.Future[None]] = {}
        self._arrived: list[Incoming] = []
        self._arrival = asyncio.Event()
        self._failure: Exception | None = None
        self._reading = asyncio.create_task(self._read(reader))

    async def log_in(self, access: Access) -> None:
        login = {"accept-version": "1.2", "host": "/", "login": access.user, "passcode": access.password}
        self._writer.write(b"CONNECT\n%b\n\0" % encode_headers(login, "1.0"))
        await self._expect("CONNECTED")

    def close(self) -> None:
        self._reading.cancel()
        self._writer.close()

    def publish(self, messages: Sequence[Outgoing]) -> list[asyncio.Future[None]]:
        return [self._call("SEND", _headers(message), message.body) for message in messages]

    async def subscribe(self, queue: str, prefetch: int) -> None:
        headers = {"id": queue, "ack": "client-individual", "prefetch-count": str(prefetch)}
        await self._call("SUBSCRIBE", headers | {"destination": "/amq" + format_destination("", queue)})

    async def listen(self, exchange: str, key: str) -> None:
        headers = {"id": key, "ack": "client-individual", "destination": format_destination(exchange, key)}
        await self._call("SUBSCRIBE", headers)

    async def receive(self) -> list[Incoming]:
        while not self._arrived:
            if self._failure:
                raise self._failure
            self._arrival.clear()
            await self._arrival.wait()
        arrived, self._arrived = self._arrived, []
        return arrived

    async def settle(self, acks: Sequence[Incoming], requeues: Sequence[Incoming]) -> bool:
        for delivery in requeues:
            self._write("NACK", {"id": delivery.handle})
        await asyncio.gather(*(self._call("ACK", {"id": delivery.handle}) for delivery in acks))
        return True

    async def transact(self, messages: Sequence[Outgoing], acks: Sequence[Incoming], commit: bool) -> None:
        within = {"transaction": next(self._numbers)}
        self._write("BEGIN", within)
        for message in messages:
            self._write("SEND", _headers(message) | within, message.body)
        for delivery in acks:
            self._write("ACK", {"id": delivery.handle} | within)
        await self._call("COMMIT" if commit else "ABORT", within)

    def _write(self, command: str, headers: Headers, body: bytes = b"") -> None:
        if self._failure:
            raise self._failure
        head = encode_headers(headers | {"content-length": str(len(body))}, "1.2")
        self._writer.write(b"%b\n%b\n%b\0" % (command.encode(), head, body))

    def _call(self, command: str, headers: Headers, body: bytes = b"") -> asyncio.Future[None]:
        receipt = next(self._numbers)
        self._write(command, headers | {"receipt": receipt}, body)
        return self._expect(receipt)

    def _expect(self, receipt: str) -> asyncio.Future[None]:
        return self._receipts.setdefault(receipt, asyncio.get_running_loop().create_future())

    async def _read(self, reader: asyncio.StreamReader) -> None:
        try:
            while True:
                command, headers = decode_head((await reader.readuntil(b"\n\n")).strip(b"\n"), "1.2")
                body = await reader.readexactly(int(headers.get("content-length", 0)) + 1)
                self._hear(command, headers, body[:-1])
        except Exception as error:
            self._failure = error
            self._arrival.set()
            for future in self._receipts.values():
                if not future.done():
                    future.set_exception(error)

    def _hear(self, command: str, headers: Headers, body: bytes) -> None:
        if command == "ERROR":
            raise ConnectionError(headers["message"])
        if command == "MESSAGE":
            own = {name: value for name, value in headers.items() if name not in _ADDED}
            self._arrived.append(Incoming(body, own, headers["redelivered"] == "true", headers["ack"]))
            self._arrival.set()
        elif not (future := self._receipts.pop(headers.get("receipt-id", command))).done():
            future.set_result(None)


def _headers(message: Outgoing) -> Headers:
    destination = format_destination(message.exchange, message.key)
    own = {name: str(value) for name, value in message.headers.items()}
    return own | {"destination": destination if message.exchange else "/amq" + destination}


@contextlib.asynccontextmanager
async def connect(access: Access, node: int) -> AsyncIterator[Stomp]:
    streams = await asyncio.open_connection("127.0.0.1", access.ports[node]["stomp"])
    with contextlib.closing(Stomp(*streams)) as connection:
        await connection.log_in(access)
        yield connection


PROTOCOLS.add("stomp", Dialler(connect))
