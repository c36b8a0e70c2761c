"""How an empty node comes to belong to a cluster."""

import asyncio
import secrets
from typing import NamedTuple

from leveret.node.passwords import hash_password
from leveret.node.peers import Peers
from leveret.storage.bootstrap import is_bootstrap_allowed
from leveret.storage.directory import Directory, Founding

# Before a node bootstraps alone, it listens this long for members of an existing cluster. They redial
# more often than this.
_LISTEN = 1.0


class FirstUser(NamedTuple):
    name: str = "guest"
    password: str = "guest"
    loopback_only: bool = True


def offered(peers: Peers) -> Founding | None:
    """The cluster that a peer already belongs to."""
    return next((peer.state.founding for peer in peers.linked.values() if peer.state.founding), None)


def obstacle(directory: Directory, peers: Peers) -> str:
    """Why this node may not found a cluster now; empty if it may.

    Every node must be there and empty. A majority would not do: two nodes that lost their disks would
    start afresh, and shut out the one that still has the data.
    """
    identity = directory.identity
    if missing := [
        name for name in peers.addresses if name not in peers.linked or not peers.linked[name].state.peers
    ]:
        return f"waiting for {', '.join(missing)}: a new cluster forms only when every node is there"
    if not peers.addresses and peers.unlisted:
        callers = ", ".join(sorted(peers.unlisted))
        return f"this node is a peer of {callers}, so it forms no cluster alone: write them into its `peers`"
    if peers.listening and not peers.addresses and not is_bootstrap_allowed(directory.path):
        # It may have been the first node of a larger cluster, and have lost its data.
        return (
            f"{identity.name} has a secret, no peers and an empty data directory: to join a cluster, "
            "list its nodes in `peers`; to form a new one, run `leveret node bootstrap` once on this host"
        )
    if not identity.empty or not all(peer.state.empty for peer in peers.linked.values()):
        return "a node has lost its data, so no new cluster forms: waiting for a node that has the cluster's"
    for peer in peers.linked.values():
        if peer.state.peers != peers.state.peers:
            return f"{peer.name} has other peers in its configuration: {', '.join(peer.state.peers)}"
    if (founder := peers.state.peers[0]) != identity.name:
        return f"waiting for {founder} to form the cluster"
    return ""


async def found(directory: Directory, peers: Peers, user: FirstUser) -> Founding | None:
    """None if a node has left or changed while the password was hashed."""
    alone = peers.listening and not peers.addresses
    password_hash, _ = await asyncio.gather(hash_password(user.password), asyncio.sleep(_LISTEN * alone))
    if obstacle(directory, peers):
        return None
    identity = directory.identity
    members = {identity.name: identity.member} | {peer.name: peer.member for peer in peers.linked.values()}
    return Founding(secrets.token_hex(8), members, user.name, password_hash, user.loopback_only)
