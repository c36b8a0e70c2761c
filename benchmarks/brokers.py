"""The clusters that are compared. Each starts when it is needed, and afresh after a row has spoilt it."""

import os
import signal
import ssl
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks.nats import nats
from benchmarks.processes import cpu_seconds, listener
from benchmarks.rabbitmq import rabbitmq
from benchmarks.results import LEVERET, NATS, RABBITMQ
from benchmarks.stage import Node, Ports
from leveret.server.authority import Authority
from leveret.server.local import HOST, LocalCluster


class Broker:
    name: str

    def __init__(self, installed: Path | None = None) -> None:
        self.nodes: list[Node] = []
        self._installed = installed
        self._running = ExitStack()

    def _start(self, home: Path, certificate: Path, tls: bool) -> list[Ports]:
        raise NotImplementedError

    def ready(self, tls: bool, peer_encryption: bool) -> ssl.SSLContext | None:
        if not self.nodes:
            home = Path(self._running.enter_context(tempfile.TemporaryDirectory()))
            authority = Authority(home / "tls")
            cluster = self._start(home, authority.issue_node("node", [HOST], 1), tls)
            self._trust = ssl.create_default_context(cafile=authority.path)
            self.nodes = [Node(ports, listener(ports.get("amqp") or ports["nats"])) for ports in cluster]
        return self._trust if tls else None

    def kill_last_node(self) -> None:
        os.kill(self.nodes.pop().pid, signal.SIGKILL)

    def cpu_seconds(self) -> float:
        with suppress(psutil.NoSuchProcess):  # Its own next run reports that.
            return sum(cpu_seconds(node.pid) for node in self.nodes)
        return 0

    def stop(self) -> None:
        self.nodes = []
        self._running.close()


class Leveret(Broker):
    name = LEVERET
    _tls = _peer_encryption = False

    def _start(self, home: Path, certificate: Path, tls: bool) -> list[Ports]:
        files = {"tls_cert_file": str(certificate), "tls_key_file": str(certificate.with_suffix(".key"))}
        settings = files | {"tls_listeners": ["amqp"]} if tls else {}
        self._cluster = LocalCluster(home, 3, None, settings | {"peer_encryption": self._peer_encryption})
        self._running.callback(self._cluster.kill)
        self._cluster.start()
        self._cluster.wait_ready()
        return [node.ports | {"amqps": node.ports["amqp"]} for node in self._cluster.nodes]

    def ready(self, tls: bool, peer_encryption: bool) -> ssl.SSLContext | None:
        if (tls, peer_encryption) != (self._tls, self._peer_encryption):  # A node reads both at its start.
            self.stop()
        self._tls, self._peer_encryption = tls, peer_encryption
        trust = super().ready(tls, peer_encryption)
        # The first node leads, as it does for RabbitMQ's first queue.
        leader = self._cluster.leader().process.pid
        self.nodes.sort(key=lambda node: node.pid != leader)
        return trust


class RabbitMq(Broker):
    name = RABBITMQ

    def _start(self, home: Path, certificate: Path, tls: bool) -> list[Ports]:
        return self._running.enter_context(rabbitmq(self._installed, home, 3, certificate))


class Nats(Broker):
    name = NATS

    def _start(self, home: Path, certificate: Path, tls: bool) -> list[Ports]:
        return self._running.enter_context(nats(self._installed, home))
