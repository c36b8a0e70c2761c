"""One TCP connection between two nodes: framing, and the proof that both know the cluster's secret.

A frame is its length, a channel and a payload. The handshake is four frames, which follow that of TLS:

    both ends   MAGIC and a fresh nonce
    dialler     HMAC of both nonces, its role and its greeting; then the greeting
    listener    the same, but only after checking the dialler's, so a stranger learns nothing
"""

import asyncio
import hmac
import secrets
import struct
from collections.abc import Callable
from typing import Protocol, cast

from leveret.node.sockets import get_remote_host

MAGIC = b"leveret peers 5\n"
MAX_FRAME = 128 << 20
MAX_UNSENT = 256 << 20
MAX_HANDSHAKE_FRAME = 16 << 10
TLS_HANDSHAKE_RECORD = b"\x16"  # The first byte of a TLS connection, and of no version's first frame.
VERSION_MISMATCH = "the nodes speak different versions of the peer protocol"
ENCRYPTION_MISMATCH = "only one of the nodes has peer_encryption = false"

# Channels below these are group ids.
CONTROL = 0xFFFF_FFFF
_HANDSHAKE = 0xFFFF_FFFE
_REFUSAL = 0xFFFF_FFFD

_HEADER = struct.Struct("<II")
_DIGEST_SIZE = _NONCE_SIZE = 32
_BUFFER_SIZE = 1 << 20
_MAX_JOINED_PAYLOAD = 64 << 10  # Copying this much costs less than a TLS record for the header alone.
_KEPT_BUFFER_SIZE = 8 << 20  # A buffer that grew past this for one frame is given back.


class LinkOwner(Protocol):
    def greeting(self) -> bytes: ...

    def link_opened(self, link: "Link") -> None: ...

    def link_proved(self, link: "Link", greeting: bytes) -> None:
        """Set `link.on_frame`, or refuse the link."""

    def link_closed(self, link: "Link", reason: str) -> None: ...


class Link(asyncio.BufferedProtocol):
    def __init__(self, owner: LinkOwner, secret: bytes, dialled: str | None, lacks_tls: bool = False) -> None:
        """A link that `lacks_tls` only tells the other end why it is refused."""
        self.dialled = dialled  # The name of the node that this end dialled.
        self.remote_host = ""
        self.silent_ticks = 0  # Counted up by the owner; anything from a proved peer clears it.
        self.on_frame: Callable[[int, bytes], None] = self._on_handshake
        self.closed = False
        self._lacks_tls = lacks_tls
        self._owner = owner
        self._secret = secret
        self._nonce = secrets.token_bytes(_NONCE_SIZE)
        self._their_nonce = b""
        self._proved = False
        self._reason = "the connection was closed"
        self._buffer = memoryview(bytearray(MAX_HANDSHAKE_FRAME + _HEADER.size))
        self._start = self._end = 0

    @property
    def unsent(self) -> int:
        return 0 if self._transport.is_closing() else self._transport.get_write_buffer_size()

    def send(self, channel: int, payload: bytes) -> None:
        if self.closed:
            return
        if self._transport.is_closing():
            self.close(self._reason)
        elif self.unsent > MAX_UNSENT:
            self.close("it does not read what is sent to it")
        elif len(payload) <= _MAX_JOINED_PAYLOAD:
            self._transport.write(_HEADER.pack(len(payload), channel) + payload)
        else:
            self._transport.writelines((_HEADER.pack(len(payload), channel), payload))

    def close(self, reason: str) -> None:
        """Drop the link and whatever is unsent. The owner hears of it in a later turn."""
        if not self.closed:
            self.closed, self._reason = True, reason
            self._transport.abort()

    def refuse(self, reason: str) -> None:
        """Close, and tell the other end why, so that both logs show the cause."""
        self.send(_REFUSAL, reason.encode())
        self.closed, self._reason = True, reason
        self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.remote_host = get_remote_host(transport) or "?"
        self.send(_HANDSHAKE, MAGIC + self._nonce)
        self._owner.link_opened(self)

    def connection_lost(self, exc: Exception | None) -> None:
        reason = self._reason if self.closed or exc is None else str(exc)
        self.closed = True
        self._owner.link_closed(self, reason)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._end :]

    def buffer_updated(self, nbytes: int) -> None:
        if self._proved:
            self.silent_ticks = 0
        buffer, start, end = self._buffer, self._start, self._end + nbytes
        needed = _HEADER.size
        while end - start >= _HEADER.size and not self.closed:
            length, channel = _HEADER.unpack_from(buffer, start)
            if length > (MAX_FRAME if self._proved else MAX_HANDSHAKE_FRAME):
                if self._proved:
                    self.close("it sent an oversized frame")
                else:
                    is_tls = buffer[start : start + 1] == TLS_HANDSHAKE_RECORD
                    self.close(ENCRYPTION_MISMATCH if is_tls else "it is not a Leveret node")
                return
            body = start + _HEADER.size
            if body + length > end:
                needed += length
                break
            start = body + length
            payload = buffer[body:start].tobytes()
            if channel == _REFUSAL:
                self.close(f"it refused the link: {payload[:300].decode(errors='replace')!r}")
            else:
                self.on_frame(channel, payload)
        if start == end and _BUFFER_SIZE <= len(buffer) <= _KEPT_BUFFER_SIZE:
            self._start = self._end = 0
        else:
            self._make_room(start, end, needed)

    def _make_room(self, start: int, end: int, needed: int) -> None:
        """Arrange for the frame that begins at `start` to fit, moving it only if it would not."""
        buffer = self._buffer
        least = max(needed, _BUFFER_SIZE) if self._proved else needed
        if len(buffer) < least or (start == end and len(buffer) > _KEPT_BUFFER_SIZE):
            self._buffer = memoryview(bytearray(least + least // 4))
        elif start < end and start + needed <= len(buffer):
            self._start, self._end = start, end
            return
        self._buffer[: end - start] = buffer[start:end]
        self._start, self._end = 0, end - start

    def _on_handshake(self, channel: int, payload: bytes) -> None:
        dialler = self.dialled is not None
        if channel != _HANDSHAKE:
            self.close("it is not a Leveret node")
        elif not self._their_nonce:
            if len(payload) != len(MAGIC) + _NONCE_SIZE or not payload.startswith(MAGIC):
                self.refuse(VERSION_MISMATCH)
                return
            if self._lacks_tls:
                self.refuse(ENCRYPTION_MISMATCH)
                return
            self._their_nonce = payload[len(MAGIC) :]
            if dialler:
                self._prove()
        else:
            proof, greeting = payload[:_DIGEST_SIZE], payload[_DIGEST_SIZE:]
            if not hmac.compare_digest(
                proof, self._proof(not dialler, self._their_nonce + self._nonce, greeting)
            ):
                self.refuse("the nodes have different secrets")
                return
            self._proved = True
            if not dialler:
                self._prove()
            self._owner.link_proved(self, greeting)

    def _prove(self) -> None:
        greeting = self._owner.greeting()
        proof = self._proof(self.dialled is not None, self._nonce + self._their_nonce, greeting)
        self.send(_HANDSHAKE, proof + greeting)

    def _proof(self, of_dialler: bool, nonces: bytes, greeting: bytes) -> bytes:
        # The role keeps a proof from being reflected at the node that made it.
        return hmac.digest(self._secret, (b"D" if of_dialler else b"L") + nonces + greeting, "sha256")
