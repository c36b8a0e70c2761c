"""Streams between two nodes, inside their link. Each end is an asyncio transport.

A write arrives as one piece. The reader returns credit for what it has taken, so a stream whose reader has
paused holds a bounded amount and delays no other.
"""

import asyncio
import itertools
import logging
import struct
from collections import deque
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any, cast

from msgspec import msgpack

from leveret.node.link import Link
from leveret.node.peers import Peers
from leveret.storage.directory import node_of

log = logging.getLogger(__name__)

CHANNEL = 0xFFFF_FF00
WINDOW = 1 << 19  # A writer is asked to pause when this much is not yet taken.
CROWDED = 8 << 20  # And when the link has this much unsent: the logs' own messages wait behind it.

_WAKE_INTERVAL = 0.002
_WOKEN_AT_ONCE = 8
_HEADER = struct.Struct("<B?Q")  # The kind, whether the sender opened the stream, and its number.
_WRITE_COST = 64  # So that empty writes count too.

Key = tuple[str, bool, int]  # The other node's member id, whether this node opened the stream, its number.


class _Kind(IntEnum):
    OPEN = 0
    DATA = 1
    CREDIT = 2
    CLOSE = 3


class Tunnel(asyncio.Transport):
    def __init__(
        self,
        protocol: asyncio.Protocol,
        extra: dict[str, Any],
        send: Callable[[_Kind, bytes], None],
        forget: Callable[[], object],
        crowd: "_Crowd",
    ) -> None:
        super().__init__(extra)
        self._protocol = protocol
        self._send = send
        self._forget = forget
        self._crowd = crowd
        self._unread: deque[bytes] = deque()
        self._untaken = self._taken = 0
        self._reading = True
        self._full = self._closed = False

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if not self._closed:
            self._send(_Kind.DATA, bytes(data))
            self._untaken += len(data) + _WRITE_COST
            if not self._full and (self._untaken > WINDOW or self._crowd.holds_back(self)):
                self._full = True
                self._protocol.pause_writing()

    def wake_writer(self) -> None:
        if (
            self._full
            and not self._closed
            and self._untaken <= WINDOW // 2
            and not self._crowd.holds_back(self)
        ):
            self._full = False
            self._protocol.resume_writing()

    def pause_reading(self) -> None:
        self._reading = False

    def resume_reading(self) -> None:
        self._reading = True
        asyncio.get_running_loop().call_soon(self._deliver)

    def close(self) -> None:
        """What was written still arrives."""
        if not self._closed:
            self._send(_Kind.CLOSE, b"")
            self.end()

    abort = close

    def get_protocol(self) -> asyncio.BaseProtocol:
        return self._protocol

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = cast(asyncio.Protocol, protocol)

    def is_closing(self) -> bool:
        return self._closed

    def can_write_eof(self) -> bool:
        return False

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        pass

    def end(self) -> None:
        if not self._closed:
            self._closed = True
            self._forget()
            asyncio.get_running_loop().call_soon(self._protocol.connection_lost, None)

    def receive(self, kind: int, payload: bytes) -> None:
        if kind == _Kind.DATA:
            self._unread.append(payload)
            self._deliver()
        elif kind == _Kind.CREDIT:
            self._untaken -= int.from_bytes(payload)
            self.wake_writer()
        else:
            while self._unread and not self._closed:  # No more will come, so there is no need to hold back.
                self._protocol.data_received(self._unread.popleft())
            self.end()

    def _deliver(self) -> None:
        while self._unread and self._reading and not self._closed:
            data = self._unread.popleft()
            self._taken += len(data) + _WRITE_COST
            self._protocol.data_received(data)
        if self._taken >= WINDOW // 4 and not self._closed:
            self._send(_Kind.CREDIT, self._taken.to_bytes(8))
            self._taken = 0


class _Crowd:
    """The streams that wait for room in one link. They are woken a few at a time, in turn."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._waiting: dict[Tunnel, None] = {}
        self._waking = False

    def holds_back(self, tunnel: Tunnel) -> bool:
        if crowded := self._link.unsent > CROWDED:
            self._waiting[tunnel] = None
            self._wake_later()
        return crowded

    def _wake_later(self) -> None:
        if self._waiting and not self._waking:
            self._waking = True
            asyncio.get_running_loop().call_later(_WAKE_INTERVAL, self._wake)

    def _wake(self) -> None:
        self._waking = False
        self._wake_later()
        if self._link.unsent <= CROWDED:
            for tunnel in list(itertools.islice(self._waiting, _WOKEN_AT_ONCE)):
                del self._waiting[tunnel]
                tunnel.wake_writer()


class Tunnels:
    def __init__(self, peers: Peers) -> None:
        self.services: dict[str, Callable[[], asyncio.Protocol]] = {}  # What other nodes may open, by name.
        self.open_ones: dict[Key, Tunnel] = {}
        self._peers = peers
        self._crowds: dict[str, _Crowd] = {}  # By member.
        self._numbers = itertools.count()

    def open(self, node: str, service: str, extra: dict[str, Any], protocol: asyncio.Protocol) -> Tunnel:
        """To a linked node. The other end's `get_extra_info` answers from `extra`."""
        key = self._peers.linked[node].member, True, next(self._numbers)
        self._send(key, _Kind.OPEN, msgpack.encode((service, extra)))
        return self._attach(key, protocol, {})

    def receive(self, member: str, data: bytes) -> None:
        kind, theirs, number = _HEADER.unpack_from(data)
        key, payload = (member, not theirs, number), data[_HEADER.size :]
        try:
            if kind == _Kind.OPEN:
                self._accept(key, *msgpack.decode(payload, type=tuple[str, dict[str, Any]]))
            elif tunnel := self.open_ones.get(key):
                tunnel.receive(kind, payload)
        except Exception:  # One client must not cost the link that carries the logs.
            log.exception("a relayed connection failed")
            if tunnel := self.open_ones.get(key):
                tunnel.close()

    def peer_lost(self, member: str) -> None:
        self._crowds.pop(member, None)
        for key, tunnel in list(self.open_ones.items()):
            if key[0] == member:
                tunnel.end()

    def _accept(self, key: Key, service: str, extra: dict[str, Any]) -> None:
        if service in self.services:
            self._attach(key, self.services[service](), extra)
        else:
            self._send(key, _Kind.CLOSE, b"")

    def _attach(self, key: Key, protocol: asyncio.Protocol, extra: dict[str, Any]) -> Tunnel:
        if key[0] not in self._crowds:
            self._crowds[key[0]] = _Crowd(self._peers.linked[node_of(key[0])].link)
        tunnel = self.open_ones[key] = Tunnel(
            protocol, extra, partial(self._send, key), partial(self.open_ones.pop, key), self._crowds[key[0]]
        )
        protocol.connection_made(tunnel)
        return tunnel

    def _send(self, key: Key, kind: _Kind, payload: bytes) -> None:
        self._peers.send(CHANNEL, key[0], _HEADER.pack(kind, *key[1:]) + payload)
