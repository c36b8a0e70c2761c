"""What can be done to a cluster of any kind. Nodes are numbered from 1, and named node1, node2 and so on."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from chaos.protocols import Access


class Cluster(ABC):
    """A node that ends by itself is recorded and started again, as a service manager would."""

    nodes: list[int]
    access: Access

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    async def close(self) -> None:
        """Ends every node, and leaves its log in the run's directory."""

    @abstractmethod
    async def start(self, nodes: Sequence[int]) -> None: ...

    @abstractmethod
    async def kill(self, nodes: Sequence[int]) -> bool:
        """SIGKILL. Returns whether any was running."""

    @abstractmethod
    async def stop(self, node: int) -> bool:
        """SIGTERM, and waits for the end. Returns whether it was running."""

    @abstractmethod
    async def freeze(self, nodes: Sequence[int]) -> bool:
        """Returns whether any was running."""

    @abstractmethod
    async def thaw(self, nodes: Sequence[int]) -> None: ...

    @abstractmethod
    async def wipe(self, node: int) -> bool:
        """Empties a dead node's disk. Returns whether it held anything."""

    def suspects(self) -> set[int]:
        """The nodes that still use files which a fault has damaged."""
        return set()
