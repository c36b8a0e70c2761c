"""Keeps one proved link to each other node, and tells the node what arrives on it."""

import asyncio
import logging
import secrets
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, Protocol

import msgspec

from leveret.node.agreed_time import AgreedTime
from leveret.node.link import CONTROL, ENCRYPTION_MISMATCH, TLS_HANDSHAKE_RECORD, VERSION_MISMATCH, Link
from leveret.node.requests import Reply, Request, Requests
from leveret.node.sockets import PendingSockets, get_bind_addresses, is_loopback_name, peek_bytes
from leveret.storage.directory import AddressBook, Founding

log = logging.getLogger(__name__)

PING_INTERVAL = 0.25
# Silence is counted in this node's own ticks, so a stall here does not condemn its peers.
SILENT_TICKS = 12
REDIAL_DELAYS = (0.05, 0.1, 0.2, 0.4)
DIAL_TIMEOUT = 1.5
TLS_HANDSHAKE_TIMEOUT_SECONDS = 3.0
MAX_UNPROVED = 64
COMPLAINT_INTERVAL = 30.0


class NodeState(msgspec.Struct, frozen=True, tag=0):
    """What a node tells its peers about itself, when a link opens and after each change."""

    founding: Founding | None = None
    empty: bool = False
    peers: list[str] = []  # The nodes that it knows of, sorted, its own among them.
    groups: frozenset[int] = frozenset()  # Those it is running.
    alarms: dict[str, str] = {}  # The reason, by resource.
    addresses: dict[str, str] = {}  # Where clients reach it, by protocol.
    version: str = ""
    book: AddressBook = AddressBook()
    seats: dict[int, str] = {}  # Its Raft member in each group where that is not the node's own id.
    serving: frozenset[int] = frozenset()  # The groups that it can serve clients from.
    leading: int = 0  # How many virtual hosts.

    def replica_id(self, group: int, member: str) -> str | None:
        """Of the node with this state and member id, if it runs the group."""
        return self.seats.get(group, member) if group in self.groups else None


class _Ping(msgspec.Struct, tag=1):
    wall: float


class _Greeting(msgspec.Struct):
    name: str
    member: str
    boot: int  # Differs each time the process starts.
    wall: float


_decode_control = msgspec.msgpack.Decoder(NodeState | _Ping | Request | Reply).decode


class PeerTls(NamedTuple):
    listener: ssl.SSLContext | None = None
    dialler: ssl.SSLContext | None = None


NO_TLS = PeerTls()


def _describe_connection_error(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            "the nodes have different secrets, or certificates for `peer` that do not match "
            f"(certificate verify failed: {error.verify_message})"
        )
    if isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER":
        return f"it answered without TLS: {VERSION_MISMATCH}, or {ENCRYPTION_MISMATCH}"
    if isinstance(error, ConnectionResetError):
        return "it closed the connection during the TLS handshake; its log may give the reason"
    return str(error) or "no answer"


class Peer:
    def __init__(self, greeting: _Greeting, link: Link) -> None:
        self.name = greeting.name
        self.member = greeting.member
        self.boot = greeting.boot
        self.link = link
        self.state = NodeState()


class PeerEvents(Protocol):
    def peer_changed(self, peer: Peer, before: NodeState) -> None:
        """`peer.state` is new. A peer that is not linked has the state `NodeState()`."""

    def receive(self, member: str, group: int, data: bytes) -> None: ...


class Peers:
    """Both nodes of a pair dial, so whichever starts later is linked at once."""

    def __init__(
        self,
        name: str,
        member: str,
        addresses: Mapping[str, tuple[str, int]],
        secret: str,
        tls: PeerTls = NO_TLS,
    ) -> None:
        self.name = name
        self.addresses: Mapping[str, tuple[str, int] | None] = addresses  # None: it must dial this node.
        self.linked: dict[str, Peer] = {}
        self.unlisted: set[str] = set()  # Nodes with the secret that dialled, and are not among the peers.
        self.state = NodeState()
        self.newest_book = AddressBook()  # Of any peer. One that removes this node then drops the link.
        self.time = AgreedTime(len(addresses) + 1)
        self.requests = Requests(self._send_control)
        self._member = member
        self._boot = secrets.randbits(63)
        self._secret = secret.encode()
        self._tls = tls
        self._events: PeerEvents
        self._by_member: dict[str, Link] = {}
        self._unproved: dict[Link, None] = {}  # Oldest first.
        self._tls_handshakes = PendingSockets(self._accept_tls, MAX_UNPROVED)
        self._complained: dict[str, float] = {}
        self._server: asyncio.Server | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._diallers: dict[str, asyncio.Task[None]] = {}

    async def start(self, host: str, port: int, events: PeerEvents) -> None:
        self._events = events
        loop = asyncio.get_running_loop()
        if self._secret:
            self._server = await loop.create_server(self._create_protocol, get_bind_addresses(host), port)
        self.set_addresses(self.addresses)
        self._tasks.append(loop.create_task(self._keep_pinging()))

    def set_addresses(self, addresses: Mapping[str, tuple[str, int] | None]) -> None:
        """Link with these nodes, and no others."""
        self.addresses, self.time.nodes = addresses, len(addresses) + 1
        for name in self._diallers.keys() - addresses.keys():
            self._diallers.pop(name).cancel()
            if peer := self.linked.get(name):
                peer.link.refuse(f"{name} is not among the peers of {self.name}")
                self._drop(peer)
        for name in addresses.keys() - self._diallers.keys():
            self._diallers[name] = asyncio.create_task(self._keep_dialling(name))

    @property
    def listening(self) -> bool:
        return self._server is not None

    def close(self) -> None:
        for task in [*self._tasks, *self._diallers.values()]:
            task.cancel()
        if self._server:
            self._server.close()
        self._tls_handshakes.close()
        for link in [*self._unproved, *self._by_member.values()]:
            link.refuse("the node is stopping")
        self._unproved.clear()
        self._by_member.clear()
        self.linked.clear()

    def send(self, group: int, member: str, data: bytes) -> None:
        if link := self._by_member.get(member):
            link.send(group, data)

    def announce(self, **changes: object) -> None:
        """Change this node's state. Peers hear of it before anything that is sent later."""
        state = msgspec.structs.replace(self.state, **changes)
        if state != self.state:
            self.state = state
            for peer in list(self.linked.values()):
                self._send_control(peer.name, state)
                self._check_cluster(peer, peer.state)

    def states(self) -> dict[str, NodeState]:
        """Of this node and those it is linked with, by name."""
        return {self.name: self.state} | {name: peer.state for name, peer in self.linked.items()}

    def complain(self, message: str) -> None:
        """Log a fault that would otherwise be repeated at each redial."""
        now = time.monotonic()
        self._complained = {text: until for text, until in self._complained.items() if until > now}
        if message not in self._complained and len(self._complained) < MAX_UNPROVED:
            self._complained[message] = now + COMPLAINT_INTERVAL
            log.warning("%s", message)

    def greeting(self) -> bytes:
        return msgspec.msgpack.encode(_Greeting(self.name, self._member, self._boot, time.time()))

    def link_opened(self, link: Link) -> None:
        if len(self._unproved) >= MAX_UNPROVED:
            oldest = next(iter(self._unproved))
            del self._unproved[oldest]
            oldest.close("too many connections have yet to prove the secret")
        self._unproved[link] = None

    def link_proved(self, link: Link, greeting: bytes) -> None:
        peer = Peer(hello := msgspec.msgpack.decode(greeting, type=_Greeting), link)
        if link.dialled not in (None, peer.name):
            link.refuse(f"the address given for {link.dialled} leads to {peer.name}")
            return
        if peer.name not in self.addresses:
            self.unlisted.add(peer.name)
            link.refuse(f"{peer.name} is not among the peers of {self.name}")
            return
        self._unproved.pop(link, None)
        if old := self.linked.get(peer.name):
            # When both dial at once, both keep the link that the lower name dialled.
            if old.boot == peer.boot and self._preferred(old) and not self._preferred(peer):
                link.close("there is a link already")
                return
            old.link.close("a newer link replaces it")
            self._drop(old)
        self.linked[peer.name] = peer
        self._by_member[peer.member] = link
        link.on_frame = self._receiver(peer)
        self.time.heard(peer.name, hello.wall)
        self._send_control(peer.name, self.state)

    def link_closed(self, link: Link, reason: str) -> None:
        if link in self._unproved:
            del self._unproved[link]
            self.complain(f"no link with {link.dialled or link.remote_host}: {reason}")
        for peer in list(self.linked.values()):
            if peer.link is link:
                if peer.state.peers:
                    log.warning("lost the link with %s: %s", peer.name, reason)
                elif "is not among the peers" in reason:
                    self.complain(f"no link with {peer.name}: {reason}")
                self._drop(peer)

    def _preferred(self, peer: Peer) -> bool:
        return (peer.link.dialled is not None) == (self.name < peer.name)

    def _drop(self, peer: Peer) -> None:
        del self.linked[peer.name]
        self._by_member.pop(peer.member, None)
        self.time.forget(peer.name)
        self.requests.peer_lost(peer.name)
        self._set_state(peer, NodeState())

    def _receiver(self, peer: Peer) -> Callable[[int, bytes], None]:
        receive, member = self._events.receive, peer.member

        def on_frame(channel: int, payload: bytes) -> None:
            if channel == CONTROL:
                self._on_control(peer, payload)
            else:
                receive(member, channel, payload)

        return on_frame

    def _on_control(self, peer: Peer, payload: bytes) -> None:
        match message := _decode_control(payload):
            case _Ping():
                self.time.heard(peer.name, message.wall)
            case NodeState():
                if self._check_cluster(peer, message):
                    if not peer.state.peers:
                        log.info("linked with %s", peer.name)
                    self._set_state(peer, message)
            case _:
                self.requests.receive(peer.name, message)

    def _check_cluster(self, peer: Peer, state: NodeState) -> bool:
        ours, theirs = self.state.founding, state.founding
        if ours and theirs and ours.cluster != theirs.cluster:
            reason = f"{peer.name} belongs to cluster {theirs.cluster}, and {self.name} to {ours.cluster}"
            self.complain(f"no link with {peer.name}: {reason}")
            peer.link.refuse(reason)
            return False
        return True

    def _set_state(self, peer: Peer, state: NodeState) -> None:
        before, peer.state = peer.state, state
        if state.book.edition > self.newest_book.edition:
            self.newest_book = state.book
        self._events.peer_changed(peer, before)

    def _send_control(self, name: str, message: msgspec.Struct) -> bool:
        if peer := self.linked.get(name):
            peer.link.send(CONTROL, msgspec.msgpack.encode(message))
        return peer is not None

    def _create_protocol(self) -> asyncio.BaseProtocol:
        return self._tls_handshakes if self._tls.listener else Link(self, self._secret, None)

    async def _accept_tls(self, connection: socket.socket, remote_host: str) -> bool:
        try:
            async with asyncio.timeout(TLS_HANDSHAKE_TIMEOUT_SECONDS):
                is_tls = await peek_bytes(connection, 1) == TLS_HANDSHAKE_RECORD
                await asyncio.get_running_loop().connect_accepted_socket(
                    partial(Link, self, self._secret, None, lacks_tls=not is_tls),
                    connection,
                    ssl=self._tls.listener if is_tls else None,
                )
        except OSError as error:
            self.complain(f"no link with {remote_host}: {_describe_connection_error(error)}")
            return False
        return True

    async def _dial_peer(self, name: str, host: str, port: int) -> None:
        if not self._tls.dialler and not is_loopback_name(host):  # An address from the catalog.
            raise OSError("it is not a loopback address, and this node has peer_encryption = false")
        async with asyncio.timeout(DIAL_TIMEOUT):  # The name is resolved afresh each time.
            await asyncio.get_running_loop().create_connection(
                partial(Link, self, self._secret, name), host, port, ssl=self._tls.dialler
            )

    async def _keep_dialling(self, name: str) -> None:
        failures = 0
        while True:
            if name in self.linked:
                failures = 0
            elif (address := self.addresses[name]) and not any(
                link.dialled == name for link in self._unproved
            ):
                host, port = address
                failures += 1
                try:
                    await self._dial_peer(name, host, port)
                except (OSError, UnicodeError) as error:
                    if failures > len(REDIAL_DELAYS):
                        reason = _describe_connection_error(error)
                        self.complain(f"cannot reach {name} at {host}:{port}: {reason}")
            await asyncio.sleep(REDIAL_DELAYS[min(failures, len(REDIAL_DELAYS) - 1)] if failures else 0.2)

    async def _keep_pinging(self) -> None:
        while True:
            await asyncio.sleep(PING_INTERVAL)
            self.time.update()
            for name in self.linked:
                self._send_control(name, _Ping(time.time()))
            for link in [*self._unproved, *self._by_member.values()]:
                link.silent_ticks += 1
                if link.silent_ticks > SILENT_TICKS:
                    link.close(f"it was silent for {SILENT_TICKS * PING_INTERVAL:g} s")
