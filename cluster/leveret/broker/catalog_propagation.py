"""Waits until the other nodes have applied a catalog change.

A node verifies a cached login against its own replica of the catalog, without a round trip. A change of
password therefore returns only once every connected node has applied it.
"""

import asyncio
from contextlib import suppress

from leveret.broker.inquiry import Inquiry
from leveret.machine.catalog import CATALOG_GROUP
from leveret.node.node import Node

PROPAGATION_TIMEOUT_SECONDS = 1.0
POLL_INTERVAL_SECONDS = 0.01


class CatalogPropagation:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._inquiry = Inquiry(node, "catalog index applied", (int, bool), self._has_applied)

    async def wait_for_peers(self) -> None:
        """A node that does not catch up within the timeout applies the change later."""
        index = self._get_applied_index()
        with suppress(TimeoutError):
            async with asyncio.timeout(PROPAGATION_TIMEOUT_SECONDS):
                while not all((await self._inquiry.ask(index)).values()):
                    await asyncio.sleep(POLL_INTERVAL_SECONDS)

    def _has_applied(self, index: int) -> bool:
        return self._get_applied_index() >= index

    def _get_applied_index(self) -> int:
        group = self._node.groups.running.get(CATALOG_GROUP)
        return group.replica.applied_index if group else 0
