"""The clients: one process for each node, so that a fault can kill them."""

import asyncio
import gc
import logging
import random
import subprocess
import sys
from pathlib import Path

import msgspec

from chaos.history import Failed, Opened, Recorder
from chaos.protocols import PROTOCOLS, Access
from chaos.session import Client, Session
from chaos.workloads import Role, workloads

RECONNECT_AFTER = 0.3


class Brief(msgspec.Struct):
    """What a process is told on its standard input. It ends when that closes."""

    directory: str
    access: Access
    seed: int
    pace: float
    soak: bool
    node: int = 0
    life: int = 0  # Rises each time that the node's clients are started.


class Clients:
    def __init__(self, brief: Brief) -> None:
        self._brief = brief
        self._directory = Path(brief.directory)
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._lives = dict.fromkeys(brief.access.ports, 0)

    def start(self, node: int) -> None:
        self._lives[node] += 1
        with (self._directory / "clients.log").open("ab") as log:
            command, root = [sys.executable, "-m", "chaos.clients"], Path(__file__).parent.parent
            process = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=log, stderr=log, cwd=root)
        assert process.stdin
        brief = msgspec.structs.replace(self._brief, node=node, life=self._lives[node])
        process.stdin.write(msgspec.json.encode(brief) + b"\n")
        self._processes[node] = process

    def kill(self, node: int) -> bool:
        """Returns whether the process was running."""
        with self._processes.pop(node) as process:
            running = process.poll() is None
            process.kill()
        return running

    def publishers(self) -> list[str]:
        """The running clients that publish for as long as the faults last."""
        return [
            _client_name(role, node, self._lives[node])
            for node in self._processes
            for role in _roles(node, self._brief)
            if not role.while_draining
        ]

    def drain(self) -> None:
        (self._directory / "drain").touch()

    def close(self) -> None:
        for node in list(self._processes):
            self.kill(node)


def _roles(node: int, brief: Brief) -> list[Role]:
    return [role for each in workloads(brief.soak) for role in each.roles(node, list(brief.access.ports))]


def _client_name(role: Role, node: int, life: int) -> str:
    return f"{role.name}{node}.{life}"


async def _play(role: Role, client: Client, brief: Brief) -> None:
    protocols = [name for name, each in PROTOCOLS.load().items() if each.whole]
    turn = random.Random(f"{brief.seed} {role.name}").randrange(len(protocols)) + brief.node
    protocol = role.protocol or protocols[turn % len(protocols)]
    connect = PROTOCOLS.load()[protocol].connect
    while True:
        if role.while_draining if client.draining else role.while_faults:
            name = client.new_id("s")
            client.record(Opened(name, client.name, protocol, brief.node))
            try:
                async with connect(brief.access, brief.node) as connection:
                    await role.program(Session(client, name, connection))
            except Exception as error:
                cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
                client.record(Failed(name, f"{type(cause).__name__}: {cause}"))
        await asyncio.sleep(RECONNECT_AFTER)


async def _collect() -> None:
    """A failed gRPC call keeps its socket until it is collected, which would blur a node's descriptors."""
    gc.freeze()
    while True:
        await asyncio.sleep(5)
        gc.collect()


async def _main(brief: Brief) -> None:
    directory = Path(brief.directory)
    record = Recorder(directory / "history", f"clients{brief.node}.{brief.life}")
    async with asyncio.TaskGroup() as players:
        players.create_task(_collect())
        for role in _roles(brief.node, brief):
            name = _client_name(role, brief.node, brief.life)
            rng = random.Random(f"{brief.seed} {name}")
            client = Client(name, rng, record, brief.pace, directory / "drain", brief.access, brief.node)
            players.create_task(_play(role, client, brief))
        await asyncio.to_thread(sys.stdin.read)
        sys.exit()


if __name__ == "__main__":
    logging.getLogger("pika").setLevel(logging.CRITICAL)
    asyncio.run(_main(msgspec.json.decode(sys.stdin.readline(), type=Brief)))
