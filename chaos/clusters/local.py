"""Processes on this machine, each under the shim, with a proxy on every link between them."""

import asyncio
import json
import os
import re
import shutil
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import permutations
from pathlib import Path

from chaos import shim
from chaos.clusters.base import Cluster
from chaos.history import Crashed, Recorder
from chaos.network import Network
from chaos.node import SNAPSHOT_SIGN
from chaos.protocols import Access
from leveret.server import local

TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(?: .*\n)+(.*)")


def _reserve(port: int) -> socket.socket:
    """Bound but not listening: its node can take the port, and nobody finds it free while that is down."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind((local.HOST, port))
    return reservation


class LocalCluster(Cluster):
    def __init__(self, directory: Path, size: int, record: Recorder, bug: str | None = None) -> None:
        self._record = record
        self._nodes = dict(enumerate(local.LocalCluster(directory, size, port_offset=None).nodes, 1))
        self.nodes = list(self._nodes)
        self.access = Access("guest", "guest", {number: node.ports for number, node in self._nodes.items()})
        self.network = Network()
        self.shims: dict[int, shim.Shim] = {}
        self._wanted: set[int] = set()  # Started again if they end.
        self._may_exit: set[int] = set()
        self._members: dict[int, str] = {}  # Each node's identity, as last seen.
        self._damaged: dict[int, str] = {}  # The member whose files were damaged.
        self._started_damaged: set[int] = set()
        self._reservations = [_reserve(port) for node in self._nodes.values() for port in node.ports.values()]
        library = shim.build(directory)
        for number, node in self._nodes.items():
            node.directory.mkdir()
            self.shims[number] = shim.Shim(library, node.directory / "shim", node.data_dir)
            node.env = self.shims[number].environment | {"PYTHONPATH": os.pathsep.join(sys.path)}
            node.command = [sys.executable, "-m", "chaos.node", *([bug] if bug else [])]

    async def open(self) -> None:
        self._supervisor = asyncio.create_task(self._supervise())
        for source, target in permutations(self.nodes, 2):
            port = await self.network.proxy(source, target, self._nodes[target].ports["peer"])
            self._nodes[source].settings["peers"][self._nodes[target].name] = f"{local.HOST}:{port}"
        await self.start(self.nodes)

    async def close(self) -> None:
        self._supervisor.cancel()
        await self.kill(self.nodes)
        await self.network.close()
        for reservation in self._reservations:
            reservation.close()
        for number, node in self._nodes.items():
            for exception in TRACEBACK.findall(node.log()):
                self._record(Crashed(number, f"logged {exception}"))

    def running(self, node: int) -> bool:
        return self._nodes[node].running

    def process(self, node: int) -> int | None:
        process = self._nodes[node].process
        return process.pid if process and self.running(node) else None

    def data_dir(self, node: int) -> Path:
        return self._nodes[node].data_dir

    async def start(self, nodes: Sequence[int]) -> None:
        for node in nodes:
            self._start(node)

    async def kill(self, nodes: Sequence[int]) -> bool:
        return await self._end(nodes, signal.SIGKILL)

    async def stop(self, node: int) -> bool:
        landed = await self._end([node], signal.SIGTERM)
        if landed and self._status(node):
            self._record_exit(node)
        return landed

    async def freeze(self, nodes: Sequence[int]) -> bool:
        for node in nodes:
            self._nodes[node].freeze()
        return any(map(self.running, nodes))

    async def thaw(self, nodes: Sequence[int]) -> None:
        for node in nodes:
            self._nodes[node].thaw()

    async def wipe(self, node: int) -> bool:
        held = bool(self._member(node))
        self._members.pop(node, None)
        shutil.rmtree(self._nodes[node].data_dir)
        return held

    async def copy_data_directory(self, node: int) -> None:
        """The node must be down."""
        await asyncio.to_thread(shutil.copytree, self.data_dir(node), self._get_copy_path(node))

    async def restore_data_directory(self, node: int) -> None:
        """Replaces the directory of a node that is down with the copy from `copy_data_directory`."""
        self.shims[node].flush()
        await asyncio.to_thread(shutil.rmtree, self.data_dir(node))
        self._get_copy_path(node).rename(self.data_dir(node))

    def _get_copy_path(self, node: int) -> Path:
        return self._nodes[node].directory / "data-copy"

    def suspects(self) -> set[int]:
        return {node for node, member in self._damaged.items() if self._member(node) == member}

    def stores_to_damage(self, node: int) -> list[Path]:
        """A dead node's LMDB files, the catalog's first."""
        self.shims[node].flush()
        self._damaged[node] = self._member(node)
        return sorted(self._nodes[node].data_dir.glob("groups/*/data.mdb"))

    def watch_snapshot(self, node: int) -> Callable[[], bool]:
        """Tells whether the node has since stored the first part of a snapshot."""
        sign = self._nodes[node].directory / SNAPSHOT_SIGN
        sign.unlink(missing_ok=True)
        return sign.exists

    @contextmanager
    def setting(self, nodes: list[int], name: str, value: int, evidence: str) -> Iterator[Callable[[], bool]]:
        """Changes a setting of the nodes' shims. Yields a test of whether the count `evidence` rose."""
        controls = [self.shims[node].control for node in nodes]
        before = [(getattr(control, name), getattr(control, evidence)) for control in controls]
        for control in controls:
            setattr(control, name, value)
        yield lambda: sum(getattr(control, evidence) for control in controls) > sum(n for _, n in before)
        for control, (old, _) in zip(controls, before, strict=True):
            setattr(control, name, old)

    @contextmanager
    def may_exit(self, nodes: list[int]) -> Iterator[None]:
        """The nodes have cause to end, and stay down if they do."""
        self._may_exit.update(nodes)
        yield
        self._reap()
        self._may_exit.difference_update(nodes)

    def _start(self, node: int) -> None:
        self._wanted.add(node)
        if not self.running(node):
            self._started_damaged = self._started_damaged - {node} | self.suspects() & {node}
            self.shims[node].process_ended()
            self._nodes[node].start()

    async def _end(self, nodes: Sequence[int], number: int) -> bool:
        self._reap()
        self._wanted.difference_update(nodes)
        running = [self._nodes[node] for node in nodes if self.running(node)]
        for node in running:
            node.signal(number)
        for node in running:
            await asyncio.to_thread(node.wait_stopped)
        return bool(running)

    def _member(self, node: int) -> str:
        with suppress(FileNotFoundError):
            identity = json.loads((self._nodes[node].data_dir / "identity.json").read_bytes())
            return str(identity["identity"]["member"])
        return ""

    def _status(self, node: int) -> int:
        process = self._nodes[node].process
        assert process
        return process.returncode

    def _record_exit(self, node: int) -> None:
        if node not in self._may_exit | self._started_damaged:
            self._record(Crashed(node, f"ended with status {self._status(node)}"))

    def _record_new_members(self) -> None:
        """A node that finds damage keeps its process, and comes back as a new member."""
        for node in self.nodes:
            if (member := self._member(node)) not in ("", self._members.get(node)):
                self._started_damaged.discard(node)
                if self._members.get(node) not in (None, self._damaged.get(node)):
                    self._record(Crashed(node, "set its data aside, though nothing had damaged it"))
                self._members[node] = member

    def _reap(self) -> None:
        self._record_new_members()
        for node in [node for node in self._wanted if not self.running(node)]:
            self._record_exit(node)
            if node in self._may_exit:
                self._wanted.remove(node)
            else:
                self._start(node)

    async def _supervise(self) -> None:
        while True:
            await asyncio.sleep(0.2)
            self._reap()
