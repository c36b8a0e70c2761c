"""Takes backups and restores them, with the commands that an operator uses."""

import asyncio
import random
import sys
import time
from pathlib import Path

from chaos.history import BackedUp, Receipt, Recorder, Restored
from chaos.probe import LIMIT, QUEUE
from chaos.protocols import Access
from chaos.protocols.grpc import url
from chaos.session import receipt
from chaos.workloads import dead_letters, outages
from leveret.client import AsyncClient, BrokerError
from leveret.server.local import LocalCluster, LocalError

ATTEMPTS = 3
RESTORES = 2


async def _leveret(*words: object) -> tuple[int, str]:
    """Returns the command's exit status and its errors. One that hangs is killed."""
    command = sys.executable, "-c", "from leveret.cli import main; main()", *map(str, words)
    nowhere, pipe = asyncio.subprocess.DEVNULL, asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdin=nowhere, stdout=nowhere, stderr=pipe)
    try:
        _, errors = await asyncio.wait_for(process.communicate(), 3 * LIMIT)
    except TimeoutError:
        errors = b"it hung"
    finally:
        if process.returncode is None:
            process.kill()
    return await process.wait(), errors.decode(errors="replace").strip()


class Backups:
    def __init__(self, directory: Path, access: Access, record: Recorder) -> None:
        self._directory = directory
        self._access = access
        self._record = record
        self._begun = 0
        self._whole: list[Path] = []

    def new_folder(self) -> Path:
        self._begun += 1
        return self._directory / f"backup-{self._begun}"

    async def take(self, folder: Path, nodes: list[int]) -> bool:
        """Tries the nodes in this order. Returns whether it succeeded."""
        began = time.monotonic()
        status, error = await _leveret("backup", "create", folder, "--url", url(self._access, nodes))
        ended = time.monotonic()
        refused, _ = await _leveret("backup", "verify", folder)
        self._record(BackedUp(folder.name, ended, status, error, not refused, at=began))
        if not status:
            self._whole.append(folder)
        return not status

    async def take_soon(self, rng: random.Random, within: float) -> None:
        """Begins at a random moment, and takes a failed one again."""
        await asyncio.sleep(rng.uniform(0, within / 2))
        nodes = list(self._access.ports)
        for _ in range(ATTEMPTS):
            if await self.take(self.new_folder(), rng.sample(nodes, len(nodes))):
                return

    async def restore_some(self, rng: random.Random, queues: set[str]) -> None:
        """The newest and some others, each into a new cluster of one node."""
        earlier = self._whole[:-1]
        for folder in self._whole[-1:] + rng.sample(earlier, min(len(earlier), RESTORES - 1)):
            try:
                self._record(Restored(folder.name, await self._restore(folder, sorted(queues - {QUEUE}))))
            except (LocalError, BrokerError, TimeoutError) as error:
                self._record(Restored(folder.name, {}, f"it could not be restored and read: {error!r}"))

    async def _restore(self, folder: Path, queues: list[str]) -> dict[str, list[Receipt]]:
        cluster = LocalCluster(self._directory / f"{folder.name}-restored", 1, port_offset=None)
        (node,) = cluster.nodes
        node.write_config()
        status, error = await _leveret("backup", "restore", folder, "--config", node.config_path)
        if status:
            raise LocalError(error)
        try:
            cluster.start()
            await asyncio.to_thread(cluster.wait_ready, LIMIT)
            async with AsyncClient(cluster.url(), timeout=LIMIT) as client:
                return await _contents(client, queues)
        finally:
            cluster.kill()


async def _contents(client: AsyncClient, queues: list[str]) -> dict[str, list[Receipt]]:
    """Waits until dead letters and delayed messages have taken their places, as a consumer would see them."""
    async with asyncio.timeout(LIMIT):
        while any(
            each.delayed
            or (each.name.startswith((dead_letters.ROUTE.key, outages.SOURCE_PREFIX)) and each.ready)
            for each in await client.queues()
        ):
            await asyncio.sleep(0.1)
    found = {queue: await client.browse(queue, count=sys.maxsize) for queue in queues}
    return {queue: [receipt(each.body, each.headers, False) for each in found[queue]] for queue in queues}
