"""Nodes remember how far each other's replicas have come, so that one can be told that it was rolled back.

A restored filesystem snapshot leaves no trace on the node itself. When a connection opens, each side first
sends what the other last reported, ahead of any Raft message. The file is not synced: it may lag.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from xxhash import xxh3_64_digest

from leveret.node.peers import Peers
from leveret.storage.directory import node_of

CHANNEL = 0xFFFF_FF01

_FILE_NAME = "peer-progress"
_LENGTH_BYTES = 4
_CHECKSUM_BYTES = 8


class ReplicaProgress(msgspec.Struct, frozen=True, array_like=True):
    group: int
    replica_id: str
    term: int  # Durable.
    index: int  # Committed and durable.


class _Message(msgspec.Struct, array_like=True):
    is_about_receiver: bool
    replicas: list[ReplicaProgress]


class PeerProgress:
    def __init__(
        self, data_directory: Path, peers: Peers, check_progress: Callable[[str, list[ReplicaProgress]], None]
    ) -> None:
        """`check_progress` gets a peer's name, and what that peer remembers of this node."""
        self._peers = peers
        self._check_progress = check_progress
        self._file = os.open(data_directory / _FILE_NAME, os.O_RDWR | os.O_CREAT, 0o600)
        self._by_node = self._load()
        self._is_saved = True
        self._sent: dict[str, list[ReplicaProgress]] = {}  # By the member id of each connected peer.

    def peer_connected(self, member: str) -> None:
        self._sent[member] = []
        self._send(member, _Message(True, self._by_node.get(node_of(member), [])))

    def peer_lost(self, member: str) -> None:
        self._sent.pop(member, None)

    def receive(self, member: str, data: bytes) -> None:
        message = msgspec.msgpack.decode(data, type=_Message)
        if message.is_about_receiver:
            self._check_progress(node_of(member), message.replicas)
        else:
            self._by_node[node_of(member)], self._is_saved = message.replicas, False

    def exchange_progress(self, replicas: list[ReplicaProgress]) -> None:
        """Report this node's `replicas`, and save what the peers have reported."""
        for member, sent in list(self._sent.items()):
            if sent != replicas:
                self._sent[member] = replicas
                self._send(member, _Message(False, replicas))
        if not self._is_saved:
            self._is_saved = True
            content = msgspec.msgpack.encode(self._by_node)
            header = len(content).to_bytes(_LENGTH_BYTES) + xxh3_64_digest(content)
            with suppress(OSError):  # As on a full disk.
                os.pwrite(self._file, header + content, 0)

    def close(self) -> None:
        os.close(self._file)

    def _send(self, member: str, message: _Message) -> None:
        self._peers.send(CHANNEL, member, msgspec.msgpack.encode(message))

    def _load(self) -> dict[str, list[ReplicaProgress]]:
        stored = os.pread(self._file, os.fstat(self._file).st_size, 0)
        start = _LENGTH_BYTES + _CHECKSUM_BYTES
        content = stored[start : start + int.from_bytes(stored[:_LENGTH_BYTES])]
        if xxh3_64_digest(content) != stored[_LENGTH_BYTES:start]:  # New, or torn by a power cut.
            return {}
        return msgspec.msgpack.decode(content, type=dict[str, list[ReplicaProgress]])
