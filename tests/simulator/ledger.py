"""A small workload that uses all of a replica: it keeps bodies in the log, frees them and rewrites them."""

import random
from hashlib import blake2b

from leveret.consensus import Replica, messages

KEPT = 4
NAME_BYTES = 8  # A payload is a name and then padding, which a rewrite drops.


class ApplyError(Exception):
    pass


class Ledger:
    """One replica's state: a digest of all that it applied, and the indexes whose bodies it still needs."""

    def __init__(self, workload, node):
        self.workload = workload
        self.node = node
        self.world = world = node.world
        self.failed = self.checkpointing = False
        rng = random.Random(world.rng.random())
        self.replica = replica = Replica(
            node.name,
            node.founders,
            node.store,
            self,
            node.send,
            node.wake,
            lambda: world.now,
            rng,
            world.tuning,
        )
        self.receive = replica.receive
        self.peer_lost, self.peer_connected = replica.peer_lost, replica.peer_connected
        self.load()

    def load(self):
        rows = dict(self.node.store.scan(self.replica.state_table, b"", None, 1000))
        self.digest = rows.pop(b"digest", b"")
        self.live = [int.from_bytes(key) for key in rows]
        self.changed = {}
        self.check()

    def installed(self):
        assert not self.checkpointing, "a checkpoint outlived a snapshot"
        self.world.reached["snapshot installs"] += 1
        self.load()

    def check(self):
        history, applied = self.workload.history, self.replica.applied_index
        last = max((index for index in history if index <= applied), default=0)
        assert (self.digest, self.live) == history[last][1:], "the state does not match its index"
        for index in self.live:
            payload = self.replica.payload(index)
            assert payload in (history[index][0], history[index][0][:NAME_BYTES]), "a live body is lost"

    def apply(self, index, payload):
        if self.world.stormy and self.world.rng.random() < 0.002:
            raise ApplyError
        self.digest = self.changed[b"digest"] = blake2b(self.digest + payload, digest_size=8).digest()
        self.live.append(index)
        self.changed[index.to_bytes(8)] = b"live"
        if len(self.live) > KEPT:
            self.changed[self.live.pop(self.digest[0] % KEPT).to_bytes(8)] = None
        outcome = payload, self.digest, list(self.live)
        assert self.workload.history.setdefault(index, outcome) == outcome, (
            "replicas applied different entries"
        )

    def tick(self):
        self.replica.tick()
        if self.world.rng.random() < 0.1:
            self.replica.attended = not self.replica.attended
        if self.world.rng.random() < self.workload.checkpoints:
            self.checkpoint()

    def flush(self):
        try:
            self.replica.flush()
        except ApplyError:
            self.failed = True
            self.node.after(0.1, self.restart)

    def restart(self):
        self.node.crash()
        self.world.after(0.1, self.node.start)

    def checkpoint(self):
        replica = self.replica
        if self.failed or self.checkpointing:
            return
        collected, dead = {}, []
        if not replica.pinned:
            for index in replica.stored(0, replica.compacted, 100):
                collected[index] = replica.payload(index)[:NAME_BYTES] if index in self.live else None
            dead = [
                index for index in range(replica.compacted, replica.compactable) if index not in self.live
            ]
        self.checkpointing = True
        replica.checkpoint(self.changed, [replica.rewritten(collected)], self.checkpointed, dead)
        self.changed = {}

    def checkpointed(self):
        self.checkpointing = False


class LedgerWorkload:
    raft_message = staticmethod(messages.decode)

    def __init__(self, world):
        self.world = world
        self.history = {0: (b"", b"", [])}
        self.checkpoints = world.rng.choice([0.02, 0.1, 0.5])
        self.pause = world.rng.choice([0.05, 0.2])
        self.proposals = 0
        self.active = True
        world.after(0, self.drive)

    def start(self, node):
        return Ledger(self, node)

    def drive(self):
        if self.active:
            self.world.after(self.world.rng.random() * 2 * self.pause, self.drive)
            for node in self.world.leaders():
                for _ in range(self.world.rng.choice([1, 1, 3])):
                    node.after(self.world.rng.random() * 0.005, self.propose, node)

    def propose(self, node):
        self.proposals += 1
        node.replica.propose(self.proposals.to_bytes(NAME_BYTES) + bytes(self.world.rng.choice([0, 20, 400])))

    def progress(self):
        return len(self.history)

    def finish(self):
        self.active = False

    def finished(self, members):
        return True

    def check(self, members):
        for node in members:
            node.program.check()
