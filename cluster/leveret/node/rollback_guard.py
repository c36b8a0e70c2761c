"""Finds the replicas of this node that may have forgotten state, and keeps them recovering across restarts.

The evidence is a store's stamp, or a peer's memory. `consensus/rollback.py` has the recovery itself.
"""

import logging
from collections.abc import Mapping

from leveret.machine.catalog import CATALOG_GROUP
from leveret.node.group import Group
from leveret.node.peer_progress import PeerProgress, ReplicaProgress
from leveret.node.peers import Peers
from leveret.storage.directory import Directory
from leveret.storage.stamp import Stamp

log = logging.getLogger(__name__)

_TICKS_PER_EXCHANGE = 4


class RollbackGuard:
    def __init__(self, directory: Directory, peers: Peers, running: Mapping[int, Group]) -> None:
        self.peer_progress = PeerProgress(directory.path, peers, self._check_progress)
        self._directory = directory
        self._peers = peers
        self._running = running
        self._stamps: dict[int, Stamp] = {}
        self._tick_count = 0

    def prepare_group(self, number: int) -> None:
        """Call for a new store, before the directory lists it."""
        stamp = Stamp(self._directory.group_path(number))
        stamp.reset()
        stamp.close()
        if self._directory.identity.may_lack_groups:
            self._save_recovering({*self._directory.identity.recovering_groups, number})

    def watch_group(self, number: int, group: Group) -> None:
        """Call before the group's first flush."""
        identity, replica = self._directory.identity, group.replica
        self.forget_group(number)
        stamp = self._stamps[number] = Stamp(self._directory.group_path(number))
        if not stamp.matches_store(replica.term, replica.last_index):
            if stamp.exists or identity.has_stamps:
                log.warning(
                    "group %d: its store is a copy, which may lack votes and confirmed messages: "
                    "this replica does not vote until it has heard from the group's other members",
                    number,
                )
                self._save_recovering({*identity.recovering_groups, number})
            commit_index = stamp.commit_index
            stamp.reset()
            if commit_index <= replica.last_index:  # The copy has those entries, and must not give them up.
                stamp.record_commit(commit_index)
        replica.known_commit_index = stamp.commit_index
        replica.on_commit = stamp.record_commit
        if number in self._directory.identity.recovering_groups:
            replica.start_recovery()

    def forget_group(self, number: int) -> None:
        if stamp := self._stamps.pop(number, None):
            stamp.close()

    def note_groups_match_catalog(self) -> None:
        """This node runs every replica that the current catalog places on it."""
        identity = self._directory.identity
        if identity.may_lack_groups and CATALOG_GROUP not in identity.recovering_groups:
            self._directory.update_identity(may_lack_groups=False)

    def tick(self) -> None:
        linked = self._peers.linked
        all_connected = all(name in linked and linked[name].state.peers for name in self._peers.addresses)
        recovering = set(self._directory.identity.recovering_groups)
        for number, group in self._running.items():
            group.replica.all_nodes_connected = all_connected
            self._stamps[number].advance(group.replica.durable_term)
            if group.replica.is_recovering and number not in recovering:
                log.warning("group %d: the leader reports that this replica has lost entries", number)
                recovering.add(number)
            elif number in recovering and not group.replica.is_recovering:
                log.info("group %d has recovered, and votes again", number)
                recovering.remove(number)
        self._save_recovering(recovering)
        self._tick_count += 1
        if self._tick_count % _TICKS_PER_EXCHANGE == 0:
            self.peer_progress.exchange_progress(self._get_progress())

    def close(self) -> None:
        for stamp in self._stamps.values():
            stamp.close()
        self._stamps.clear()
        self.peer_progress.close()

    def _get_progress(self) -> list[ReplicaProgress]:
        return [
            ReplicaProgress(number, replica.member, replica.durable_term, self._stamps[number].commit_index)
            for number, replica in ((number, group.replica) for number, group in self._running.items())
        ]

    def _check_progress(self, peer_name: str, remembered: list[ReplicaProgress]) -> None:
        for progress in remembered:
            group = self._running.get(progress.group)
            if group is None or group.replica.member != progress.replica_id or group.replica.is_recovering:
                continue
            if group.replica.term < progress.term or group.replica.last_index < progress.index:
                log.warning(
                    "the data directory was rolled back: %s saw group %d here at term %d and entry %d, "
                    "and it is at term %d and entry %d; no replica votes until it has heard from its "
                    "group's other members",
                    *(peer_name, progress.group, progress.term, progress.index),
                    *(group.replica.term, group.replica.last_index),
                )
                self._save_recovering(set(self._directory.identity.groups))
                for running in self._running.values():
                    running.replica.start_recovery()
                return

    def _save_recovering(self, numbers: set[int]) -> None:
        identity = self._directory.identity
        if numbers != set(identity.recovering_groups):
            # A catalog that has forgotten entries may have forgotten virtual hosts in which this node voted.
            may_lack_groups = identity.may_lack_groups or CATALOG_GROUP in numbers
            self._directory.update_identity(
                recovering_groups=sorted(numbers), may_lack_groups=may_lack_groups
            )
