"""The containers of deploy/compose.yaml, as a project of their own with fresh volumes and free ports."""

import asyncio
import json
import os
import secrets
from collections.abc import Sequence
from pathlib import Path

from chaos.clusters.base import Cluster
from chaos.history import Crashed, Recorder
from chaos.protocols import Access
from leveret.server.config import DEFAULT_PORTS
from leveret.server.local import free_ports

COMPOSE_FILE = Path(__file__).parents[2] / "deploy" / "compose.yaml"
DATA = "/var/lib/leveret"


class ComposeCluster(Cluster):
    def __init__(self, directory: Path, record: Recorder) -> None:
        self._directory = directory
        self._record = record
        self._project = f"leveret-chaos-{secrets.token_hex(4)}"
        self._override = directory / "ports.yaml"
        self.nodes = [1, 2, 3]
        listeners = [listener for listener in DEFAULT_PORTS if listener != "peer"]
        free = iter(free_ports(len(listeners) * len(self.nodes)))
        self.access = Access(
            "admin", "", {node: {each: next(free) for each in listeners} for node in self.nodes}
        )
        lines = ["services:"]
        for node, ports in self.access.ports.items():
            published = [f"127.0.0.1:{port}:{DEFAULT_PORTS[listener]}" for listener, port in ports.items()]
            lines += [f"  node{node}:", f"    ports: !override {json.dumps(published)}"]
        self._override.write_text("\n".join(lines))

    async def open(self) -> None:
        await self._compose("build")  # An image from earlier would test other code than this checkout's.
        await self.up()
        self.access.password = await self._compose(
            "exec", "-T", "node1", "cat", "/etc/leveret/admin-password"
        )

    async def close(self) -> None:
        await self.down("--volumes", "--timeout", "0")

    async def up(self) -> None:
        await self._compose("up", "--wait", "--wait-timeout", "180")

    async def down(self, *options: str) -> bool:
        """Removes the containers and their network. Returns whether there were any."""
        containers = (await self._compose("ps", "--all", "--quiet")).split()
        await self._record_restarts(containers)
        with (self._directory / "compose.log").open("a") as log:
            print(await self._compose("logs", "--no-color"), file=log)
        await self._compose("down", *options)
        return bool(containers)

    async def start(self, nodes: Sequence[int]) -> None:
        await self._record_restarts(self._containers(nodes))  # Starting resets Docker's count.
        await _docker("start", *self._containers(nodes))

    async def kill(self, nodes: Sequence[int]) -> bool:
        return await self._act_on_running("kill", nodes)

    async def stop(self, node: int) -> bool:
        return await self._act_on_running("stop", [node])

    async def freeze(self, nodes: Sequence[int]) -> bool:
        return await self._act_on_running("pause", nodes)

    async def thaw(self, nodes: Sequence[int]) -> None:
        await _docker("unpause", *self._containers(nodes))

    async def wipe(self, node: int) -> bool:
        find = "--entrypoint", "find", f"node{node}", DATA, "-mindepth", "1", "-print", "-delete"
        return bool(await self._compose("run", "--rm", "--no-deps", "-T", *find))

    async def address(self, node: int) -> str:
        """Empty while it is off the network."""
        template = "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
        return await _docker("inspect", "--format", template, *self._containers([node]))

    async def unplug(self, node: int) -> None:
        await _docker("network", "disconnect", f"{self._project}_default", *self._containers([node]))

    async def plug(self, node: int) -> None:
        alias = "--alias", f"node{node}"
        await _docker("network", "connect", *alias, f"{self._project}_default", *self._containers([node]))

    def _containers(self, nodes: Sequence[int]) -> list[str]:
        return [f"{self._project}-node{node}-1" for node in nodes]

    async def _act_on_running(self, verb: str, nodes: Sequence[int]) -> bool:
        running = await _docker("inspect", "--format", "{{.State.Running}}", *self._containers(nodes))
        await _docker(verb, *self._containers(nodes))
        return "true" in running

    async def _record_restarts(self, containers: list[str]) -> None:
        for container in json.loads(await _docker("inspect", *containers)) if containers else ():
            if container["RestartCount"]:
                node = int(container["Config"]["Labels"]["com.docker.compose.service"].removeprefix("node"))
                self._record(Crashed(node, "was restarted by Docker"))

    async def _compose(self, *arguments: str) -> str:
        files = "--file", str(COMPOSE_FILE), "--file", str(self._override)
        return await _docker("compose", "--project-name", self._project, *files, *arguments)


async def _docker(*arguments: str) -> str:
    # Set but empty, they override a .env file too, so the administrator is the generated one.
    environment = os.environ | {"LEVERET_ADMIN": "", "LEVERET_SECRET": ""}
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        "docker", *arguments, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=environment
    )
    output, errors = await process.communicate()
    if process.returncode:
        raise RuntimeError(f"docker {' '.join(arguments)} failed:\n{errors.decode()}")
    return output.decode().strip()
