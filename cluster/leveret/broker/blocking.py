"""Decides which publishers the nodes' alarms block.

An alarm blocks the publishers of each virtual host of which the alarmed node runs a replica, because each
publish uses that node's disk and memory. A node that only relays a client stores nothing for it and buffers
at most one tunnel window, so its alarm does not block that client.
"""

import logging
from collections.abc import Iterable, Mapping

from leveret.broker.connection import Connection
from leveret.machine.catalog import CATALOG_GROUP
from leveret.machine.catalog_commands import Placement
from leveret.node.node import Node

log = logging.getLogger(__name__)


class PublisherBlocking:
    def __init__(self, node: Node, connections: Mapping[Connection, Placement]) -> None:
        self.alarms: list[str] = []  # Of this node and its connected peers. Each text names its node.
        self._node = node
        self._connections = connections
        self._reasons: dict[int, str] = {}  # By blocked group.

    def get_reason(self, groups: Iterable[int]) -> str:
        """The alarm that blocks the first blocked group in `groups`; empty if none is blocked."""
        return next((self._reasons[group] for group in groups if group in self._reasons), "")

    def apply_alarms(self) -> None:
        """Block or unblock each connection according to the nodes' current alarms."""
        alarms: list[str] = []
        reasons: dict[int, str] = {}
        for name, state in self._node.peers.states().items():
            for reason in state.alarms.values():
                alarms.append(alarm := f"{name} {reason}")
                reasons = dict.fromkeys(state.groups - {CATALOG_GROUP}, alarm) | reasons
        self._log_transitions(alarms)
        self.alarms = alarms
        if reasons != self._reasons:
            self._reasons = reasons
            for connection, placement in list(self._connections.items()):
                connection.set_blocked(reasons.get(placement.group, ""))

    def _log_transitions(self, alarms: list[str]) -> None:
        for alarm in alarms:
            if alarm not in self.alarms:
                log.warning(
                    "publishers are blocked: %s; this applies to the virtual hosts that it holds", alarm
                )
        for alarm in self.alarms:
            if alarm not in alarms:
                log.warning("alarm cleared: %s", alarm)
        if self.alarms and not alarms:
            log.warning("no node has an alarm: publishers may go on")
