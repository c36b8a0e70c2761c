"""Nodes that know each other, started and stopped together."""

import secrets
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from leveret.server.config import DEFAULT_PORTS
from leveret.server.local.node import LocalError, LocalNode, url_of, wait_for
from leveret.server.local.ports import free_ports


class LocalCluster:
    def __init__(
        self,
        directory: Path,
        nodes: int = 3,
        port_offset: int | None = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """With no `port_offset`, free ports are chosen. Data that is in `directory` is used again."""
        self.directory = directory = directory.resolve()
        if (directory / f"node{nodes + 1}" / "data").exists():
            raise LocalError(f"{directory} holds a cluster of more than {nodes}: ask for all of its nodes")
        directory.mkdir(parents=True, exist_ok=True)
        if not (secret := directory / "secret").exists():
            secret.touch(mode=0o600)
            secret.write_text(secrets.token_urlsafe())
        self.nodes: list[LocalNode] = []
        self._port_offset = port_offset
        self._settings = dict(settings or {})
        for _ in range(nodes):
            self.add_node()

    def add_node(self) -> LocalNode:
        """Make one more node, not yet started. The others have it among their peers at their next start."""
        index = len(self.nodes)
        if self._port_offset is None:
            ports = dict(zip(DEFAULT_PORTS, free_ports(len(DEFAULT_PORTS)), strict=True))
        else:
            ports = {each: port + self._port_offset + index for each, port in DEFAULT_PORTS.items()}
        name = f"node{index + 1}"
        peers = {node.name: node.address("peer") for node in self.nodes}
        settings = (
            {"name": name, "data_dir": "data", "pid_file": "pid", "secret_file": "../secret"}
            | {f"{listener}_port": port for listener, port in ports.items()}
            | {"peers": peers}
            | self._settings
        )
        self.nodes.append(new := LocalNode(self.directory / name, ports, settings))
        for node in self.nodes:
            node.settings["peers"][name] = new.address("peer")
            node.is_only_node = len(self.nodes) == 1
        return new

    def __enter__(self) -> Self:
        try:
            self.start()
            self.wait_ready()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Start the nodes that are not running."""
        for node in self.nodes:
            node.start()

    def wait_ready(self, timeout: float = 60) -> None:
        def ready() -> bool:
            waiting[:] = [node for node in waiting if not node.started()]
            return not waiting

        waiting = list(self.nodes)
        wait_for(ready, timeout, lambda: waiting[0].failure("is not ready"))

    def stop(self) -> None:
        self._end(signal.SIGTERM, signal.SIGCONT)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def url(self, vhost: str = "/") -> str:
        return url_of("grpc", self.nodes, vhost)

    def leader(self, vhost: str = "/", timeout: float = 30) -> LocalNode:
        """The node that leads the virtual host, by its own word and with the highest term."""

        def find() -> LocalNode | None:
            views = [
                (each.term, each.leader == node.name, index)
                for index, node in enumerate(self.nodes)
                if node.running and (status := node.status())
                for each in status.vhosts
                if each.name == vhost
            ]
            _, leads, index = max(views, default=(0, False, 0))
            return self.nodes[index] if leads else None

        return wait_for(find, timeout, lambda: f"virtual host {vhost!r} has no leader")

    def _end(self, *signals: int) -> None:
        for number in signals:
            for node in self.nodes:
                node.signal(number)
        for node in self.nodes:
            node.wait_stopped()
