"""A virtual clock, network and disks, all driven by one seed."""

import heapq
import itertools
import random
from collections import defaultdict

from leveret.consensus import Tuning, messages
from tests.simulator.invariants import Invariants
from tests.simulator.memory_store import MemoryStore

TICK = 0.05


class Node:
    """One member's process and disk. `program` is None while it is down."""

    def __init__(self, world, name, founders):
        self.world = world
        self.name = name
        self.founders = founders
        self.store = MemoryStore(self.schedule_sync, self.schedule_jot, self.is_quick)
        self.program = self.replica = None
        self.life = 0
        self.wiped = False
        self.frozen_until = self.disk_stalled_until = 0.0
        self.woken = self.syncing = False

    def start(self):
        if self.program is None and not self.wiped:
            self.life += 1
            self.woken = self.syncing = False
            self.frozen_until = self.disk_stalled_until = 0.0
            self.program = self.world.workload.start(self)
            self.replica = self.program.replica
            self.world.invariants.started(self)
            self.wake()
            self.after(self.world.rng.random() * TICK, self.tick)
            self.hint_peers("peer_connected")

    def crash(self):
        if self.program is not None:
            self.life += 1
            self.store.sync(self.world.rng.choice([0, self.world.rng.randint(0, len(self.store.queued))]))
            if self.store.jots and self.world.rng.random() < 0.5:
                self.store.sync_jot()
            self.store.cut_power()
            self.program = self.replica = None
            self.world.reached["crashes"] += 1
            self.hint_peers("peer_lost")

    def hint_peers(self, hint):
        for peer in self.world.running():
            if peer is not self and self.world.rng.random() < 0.7:
                peer.after(self.world.latency(), peer.hint, hint, self.name)

    def hint(self, hint, member):
        self.world.invariants.heard(self, member)
        getattr(self.program, hint)(member)

    def after(self, delay, action, *arguments):
        """Run in this process, unless it dies first."""
        world = self.world
        heapq.heappush(
            world.events, (world.now + delay, next(world.order), self, self.life, action, arguments)
        )

    def tick(self):
        self.after(TICK * (0.9 + 0.2 * self.world.rng.random()), self.tick)
        self.program.tick()

    def wake(self):
        if not self.woken:
            self.woken = True
            self.after(self.world.rng.random() * 0.0005, self.flush)

    def flush(self):
        self.woken = False
        self.program.flush()

    def receive(self, sender, data, message):
        rewinds = self.world.invariants.receiving(self, sender, message)
        self.program.receive(sender, data)
        self.world.invariants.received(self, sender, message, rewinds)

    def send(self, to, data):
        self.world.transmit(self, to, data)

    def is_quick(self):
        quick = self.world.now >= self.disk_stalled_until and self.world.rng.random() < self.world.quick_jots
        self.world.reached["jots done at once"] += quick
        return quick

    def schedule_jot(self):
        if room := self.world.rng.random() < self.world.jots:
            straggles = self.world.stormy and self.world.rng.random() < self.world.stragglers
            self.after(
                self.world.rng.random() * 1.5 if straggles else self.world.disk_latency(), self.sync_jot
            )
        return room

    def sync_jot(self):
        if self.world.now < self.disk_stalled_until:
            self.after(TICK, self.sync_jot)
            return
        self.store.sync_jot()
        self.world.reached["jots"] += 1
        self.after(self.world.rng.random() * 0.001, self.store.report)

    def schedule_sync(self):
        if not self.syncing:
            self.syncing = True
            self.after(self.world.disk_latency(), self.sync)

    def sync(self):
        if self.world.now < self.disk_stalled_until:
            self.after(TICK, self.sync)
            return
        self.syncing = False
        queued = len(self.store.queued)
        self.store.sync(self.world.rng.randint(1, queued) if self.world.stormy else queued)
        self.world.invariants.synced(self)
        self.after(self.world.rng.random() * 0.001, self.store.report)
        if self.store.queued:
            self.schedule_sync()


class World:
    def __init__(self, seed, reached):
        self.rng = rng = random.Random(seed)
        self.reached = reached
        self.now = 0.0
        self.events = []
        self.order = itertools.count()
        self.nodes = {}
        self.workload = None
        self.on_send = lambda node, message: None
        self.invariants = Invariants(self)
        self.stormy = True
        self.cut = set()
        self.arrivals = {}
        self.last_heard = defaultdict(dict)
        self.loss = rng.choice([0, 0.01, 0.1])
        self.repeats = rng.choice([0, 0.02, 0.2])
        self.stragglers = rng.choice([0, 0.02, 0.1])
        self.ordered = rng.random() < 0.5
        self.slow_disks = rng.choice([0.002, 0.02, 0.1])
        self.jots = rng.choice([0, 0.7, 1])
        self.quick_jots = self.jots * rng.choice([0, 0, 0.5])
        self.tuning = Tuning(
            jot_bytes=rng.choice([0, 500, 100_000]),
            rest=rng.choice([0.01, 0.1]),
            disk_stall=1.0,
            batch_bytes=rng.choice([1, 600, 5000]),
            batch_entries=rng.choice([2, 8, 64]),
            window=rng.choice([2, 8]),
            window_bytes=rng.choice([1000, 100_000]),
            piece_bytes=rng.choice([400, 100_000, 100_000]),
            apply_bytes=rng.choice([1, 5000]),
            memory_bytes=rng.choice([0, 1000, 100_000]),
            tail_entries=rng.choice([0, 3, 20]),
            catch_up_bytes=rng.choice([0, 3000]),
            absence=1.0,
            snapshot_stall=2.0,
        )

    def add(self, name, founders=()):
        self.nodes[name] = Node(self, name, founders)
        return self.nodes[name]

    def running(self):
        return [node for node in self.nodes.values() if node.program]

    def leaders(self):
        return [node for node in self.nodes.values() if node.program and node.replica.is_leader]

    def after(self, delay, action, *arguments):
        heapq.heappush(self.events, (self.now + delay, next(self.order), None, 0, action, arguments))

    def latency(self):
        if self.stormy and self.rng.random() < self.stragglers:
            return self.rng.random() ** 2 * 2
        return 0.0002 + self.rng.random() * 0.003

    def disk_latency(self):
        return self.rng.random() * (self.slow_disks if self.stormy else 0.003)

    def transmit(self, node, to, data):
        rng, link = self.rng, (node.name, to)
        message = self.workload.raft_message(data)
        if message is not None:
            self.invariants.sent(node, to, message)
            self.on_send(node, message)
        receiver = self.nodes[to]
        if receiver.program is None or link in self.cut or (self.stormy and rng.random() < self.loss):
            return
        if self.stormy and type(message) is messages.Chunk and rng.random() < 0.03:
            data = data.replace(message.content, message.content[:-2] + b"?" + message.content[-1:])
        self.last_heard[receiver][node.name, type(message)] = node.name, data, message
        delay = self.latency()
        if not self.stormy or (self.ordered and delay < 0.01):
            self.arrivals[link] = max(self.now + delay, self.arrivals.get(link, 0) + 1e-6)
            delay = self.arrivals[link] - self.now
        self.after(delay, self.deliver, receiver, node.name, data, message)
        if self.stormy and rng.random() < self.repeats:
            self.after(self.latency() + rng.random() ** 4, self.deliver, receiver, node.name, data, message)

    def echo(self, receiver):
        """Repeat the last message of each kind from each sender, however old it is."""
        for delivery in self.last_heard[receiver].values():
            self.after(self.rng.random() * 0.01, self.deliver, receiver, *delivery)

    def deliver(self, receiver, *delivery):
        if receiver.program is not None:
            self.step(receiver, receiver.receive, delivery)

    def step(self, node, action, arguments):
        if self.now < node.frozen_until:
            node.after(node.frozen_until - self.now, action, *arguments)
        else:
            action(*arguments)
            if node.program is not None:
                self.invariants.stepped(node)

    def run(self, seconds):
        end, events = self.now + seconds, self.events
        while events and events[0][0] <= end:
            self.now, _, node, life, action, arguments = heapq.heappop(events)
            if node is None:
                action(*arguments)
            elif node.life == life:
                self.step(node, action, arguments)
        self.now = end

    def run_until(self, condition, seconds, failure):
        deadline = self.now + seconds
        while not condition():
            assert self.now < deadline, failure
            self.run(TICK)
