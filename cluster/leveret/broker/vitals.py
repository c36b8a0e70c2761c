"""What each node uses: memory, disk, processor and connections."""

import os
import time
from collections.abc import Mapping

from msgspec import Struct

from leveret.broker.clients import ONE_REQUEST
from leveret.broker.connection import Connection
from leveret.broker.inquiry import Inquiry
from leveret.broker.readiness import get_unready_reason
from leveret.machine.catalog_commands import Placement
from leveret.node.node import Node

_PATIENCE = 0.3


class NodeVitals(Struct, frozen=True):
    pid: int
    uptime: int  # Milliseconds.
    cpu_seconds: float
    memory: int
    memory_limit: int
    disk_free: int
    disk_free_limit: int
    connections: int
    sessions: int


class Vitals:
    def __init__(self, node: Node, connections: Mapping[Connection, Placement]) -> None:
        self._node = node
        self._connections = connections
        self._started = time.monotonic()
        self._inquiry = Inquiry(node, "vitals", (type(None), NodeVitals), lambda _: self.own(), _PATIENCE)
        self._readiness = Inquiry(node, "readiness", (type(None), str), lambda _: get_unready_reason(node))

    async def fetch_unready_reason(self, node_name: str) -> str | None:
        """Empty if the node is ready; None if it does not answer."""
        return await self._readiness.ask_one(node_name, None)

    async def gather(self) -> dict[str, NodeVitals]:
        """By name, for each node that answers."""
        return await self._inquiry.ask(None)

    def own(self) -> NodeVitals:
        alarms = self._node.alarms
        lasting = [one for one in self._connections if one.client.protocol != ONE_REQUEST]
        return NodeVitals(
            pid=os.getpid(),
            uptime=int((time.monotonic() - self._started) * 1000),
            cpu_seconds=time.process_time(),
            memory=alarms.memory,
            memory_limit=alarms.memory_limit,
            disk_free=alarms.disk_free,
            disk_free_limit=alarms.disk_free_limit,
            connections=len(lasting),
            sessions=sum(len(one.sessions) for one in lasting),
        )
