"""What a fault works with."""

import asyncio
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from chaos.backups import Backups
from chaos.bulk_publisher import BulkPublisher
from chaos.clients import Clients
from chaos.clusters.base import Cluster
from chaos.history import Recorder
from chaos.probe import Condition, Probe

C = TypeVar("C", bound=Cluster)


@dataclass
class Scene(Generic[C]):
    cluster: C
    clients: Clients
    probe: Probe
    backups: Backups
    publisher: BulkPublisher
    record: Recorder
    rng: random.Random
    leader: int
    fragile: list[int]  # The minority whose data may be damaged. It is the same all through a run.
    suspects: set[int]  # Nodes with damage that they may find at any moment.
    wait: Callable[[], "asyncio.Future[None]"]
    spared: list[int] = field(default_factory=list)  # Never chosen for a fault that ends processes.
    detail: str = ""
    observe_recovery: Condition | None = None  # Retried from the end of the fault until it returns True.

    def say(self, text: str, nodes: Iterable[int] = ()) -> None:
        names = ", ".join(f"node{node}" + " (leader)" * (node == self.leader) for node in sorted(nodes))
        self.detail += "; " * bool(self.detail) + f"{text} {names}".strip()

    def others(self, nodes: Iterable[int]) -> list[int]:
        return sorted(set(self.cluster.nodes) - set(nodes))

    def followers(self, count: int) -> list[int]:
        return self.rng.sample(self.others([self.leader, *self.spared]), count)

    def minority(self) -> list[int]:
        """The largest one. Half the time the leader is in it."""
        count = len(self.cluster.nodes) // 2
        if self.rng.random() < 0.5 and self.leader not in self.spared:
            return [self.leader, *self.followers(count - 1)]
        return self.followers(count)

    def majority(self) -> list[int]:
        if self.spared:
            return self.rng.sample(self.others(self.spared), len(self.cluster.nodes) // 2 + 1)
        return self.others(self.minority())

    def anyone(self) -> int:
        return self.rng.choice(self.others(self.spared))

    async def hold(self, serving: Iterable[int] = ()) -> None:
        """Lets the fault last. If the nodes in `serving` are a majority, each must serve before it ends."""
        ending = self.wait()
        sound = set(serving) - self.suspects
        if len(sound) > len(self.cluster.nodes) // 2:
            await self.probe.expect_serving(sound, f"during the fault ({self.detail})")
        await ending
