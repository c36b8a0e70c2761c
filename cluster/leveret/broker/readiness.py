"""Decides whether a load balancer should send clients to this node."""

from leveret.machine.catalog import CATALOG_GROUP
from leveret.node.node import Node


def get_unready_reason(node: Node) -> str:
    """Empty if the node is ready. The text names no virtual host, so any user may read it."""
    if not node.ready or node.catalog is None:
        return node.problem(CATALOG_GROUP) or f"{node.name} is catching up, is draining or has no leader"
    groups = node.catalog.layout.by_group.keys()
    stopped = groups & node.groups.failed.keys()
    if stopped and groups.isdisjoint(node.groups.running):
        return f"every virtual host's replica on {node.name} has stopped"
    # A virtual host that has stopped on every node must not take the others out of service.
    if stopped and any(stopped & peer.state.serving for peer in node.peers.linked.values()):
        return f"a replica has stopped on {node.name}, and another node serves its virtual host"
    if groups and all(node.problem(group) and not node.elsewhere(group) for group in groups):
        return f"{node.name} can neither serve nor relay any virtual host"
    return ""
