"""A cluster of real processes on this machine, for `leveret local`, the demo, chaos and tests."""

from leveret.server.local.cluster import LocalCluster
from leveret.server.local.node import HOST, LocalError, LocalNode
from leveret.server.local.ports import free_ports

__all__ = ["HOST", "LocalCluster", "LocalError", "LocalNode", "free_ports"]
