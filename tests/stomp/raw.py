"""A STOMP client that shares no code with the broker, and sends whatever it is given."""

import re
import socket
import uuid
from typing import NamedTuple

ESCAPES = {"\\": "\\\\", ":": "\\c", "\n": "\\n", "\r": "\\r"}
UNESCAPES = {code: plain for plain, code in ESCAPES.items()}


class Frame(NamedTuple):
    command: str
    headers: dict
    body: bytes
    head: bytes  # As it was on the wire.

    def __getitem__(self, name):
        return self.headers[name]


def fresh(prefix="t"):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def frame(command, headers=(), body=b"", **more):
    """In `more`, an underscore stands for a hyphen, and None for no header."""
    more = {name.replace("_", "-"): value for name, value in more.items() if value is not None}
    sized = {"content-length": len(body)} if body else {}
    table = str.maketrans({} if command == "CONNECT" else ESCAPES)
    lines = [
        f"{n.translate(table)}:{str(v).translate(table)}\n" for n, v in (dict(headers) | more | sized).items()
    ]
    return f"{command}\n{''.join(lines)}\n".encode() + body + b"\0"


def read_frame(stream):
    """None at the end of the stream."""
    while (head := stream.readline()) == b"\n":
        pass
    if not head:
        return None
    command, headers = head[:-1].decode(), {}
    while (line := stream.readline()) != b"\n":
        head += line
        name, value = (
            re.sub(r"\\.", lambda code: UNESCAPES.get(code[0], code[0]), part)
            for part in line[:-1].decode().split(":", 1)
        )
        headers.setdefault(name, value)
    body = stream.read(int(headers.get("content-length", 0)))
    assert stream.read(1) == b"\0"
    return Frame(command, headers, body, head)


class Raw:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream = self.socket.makefile("rb")
        self.arrived = []  # Messages that came while a receipt was awaited.

    def close(self):
        self.stream.close()
        self.socket.close()

    def write(self, *data):
        self.socket.sendall(b"".join(data))
        return self

    def read(self):
        return read_frame(self.stream)

    def connect(self, version="1.2", **headers):
        headers = {"accept_version": version, "host": "/", "login": "guest", "passcode": "guest"} | headers
        self.connected = self.write(frame("CONNECT", **headers)).read()
        assert self.connected.command == "CONNECTED", self.connected
        return self

    def call(self, command, headers=(), body=b"", **more):
        """Send a frame, and wait for its receipt."""
        self.write(frame(command, headers, body, receipt=(receipt := fresh("r")), **more))
        assert self.next_receipt() == receipt
        return self

    def next_receipt(self):
        while (answer := self.read()).command == "MESSAGE":
            self.arrived.append(answer)
        assert answer.command == "RECEIPT", answer
        return answer["receipt-id"]

    def send(self, destination, *bodies, **headers):
        for body in bodies:
            self.call("SEND", body=body, destination=destination, **headers)
        return self

    def subscribe(self, destination, id="s", **headers):
        return self.call("SUBSCRIBE", destination=destination, id=id, **headers)

    def message(self):
        message = self.arrived.pop(0) if self.arrived else self.read()
        assert message.command == "MESSAGE", message
        return message

    def messages(self, count):
        return [self.message() for _ in range(count)]

    def drain(self, destination):
        """The bodies in a queue, up to a marker that this sends."""
        self.send(destination, marker := fresh().encode()).subscribe(destination, id=fresh())
        return list(iter(lambda: self.message().body, marker))

    def refusal(self, *data):
        """Send these, and return the ERROR, after which the broker must hang up."""
        self.write(*data)
        while (error := self.read()).command == "MESSAGE":
            pass
        assert error.command == "ERROR", error
        assert self.read() is None
        return error
