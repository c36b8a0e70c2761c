"""Spreads leadership over the nodes, and takes it off one that is draining."""

import time

from leveret.consensus import Replica
from leveret.machine.catalog import CATALOG_GROUP
from leveret.node.balance import next_leader
from leveret.node.groups import Groups
from leveret.node.peers import Peer, Peers

_INTERVAL = 0.25  # Long enough for the last transfer to show in what the peers announce.
_RETRY_AFTER = 300.0  # A node that gave a group back had a reason, such as a slow disk.
_LAG_ENTRIES = 256  # Proposals pause until the successor has them all. A resting follower lacks fewer.


class LeaderSpreader:
    def __init__(self, peers: Peers, groups: Groups) -> None:
        self._peers = peers
        self._groups = groups
        self._due = 0.0
        self._offered: dict[tuple[int, int], float] = {}  # When, by group and the peer's boot.

    def spread(self, active: list[str]) -> None:
        peers, now = self._peers, time.monotonic()
        led = {
            number: each.replica for number, each in self._groups.running.items() if each.replica.is_leader
        }
        leading = len(led.keys() - {CATALOG_GROUP})
        peers.announce(leading=leading)
        must_leave = peers.name not in active
        takers = [peers.linked[node] for node in active if node in peers.linked]
        if now < self._due or not next_leader(leading, {p.name: p.state.leading for p in takers}, must_leave):
            return
        self._due = now + _INTERVAL
        self._offered = {key: at for key, at in self._offered.items() if now - at < _RETRY_AFTER}
        for number, replica in led.items():
            fit = {
                peer.name: peer.state.leading
                for peer in takers
                if self._can_lead(peer, number, replica)
                and (must_leave or (number != CATALOG_GROUP and (number, peer.boot) not in self._offered))
            }
            if name := next_leader(leading, fit, must_leave):
                heir = peers.linked[name]
                replica.transfer(heir.state.replica_id(number, heir.member))
                if not must_leave:
                    self._offered[number, heir.boot] = now
                    return

    def _can_lead(self, peer: Peer, number: int, replica: Replica) -> bool:
        member = peer.state.replica_id(number, peer.member)
        return (
            number in peer.state.serving
            and member in replica.voters
            and replica.last_index - replica.matched(member) <= _LAG_ENTRIES
        )
