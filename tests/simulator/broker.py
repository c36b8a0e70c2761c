"""The product's own workload: groups that run a virtual host, with publishers and consumers on any node."""

import random
from collections import defaultdict, deque
from functools import partial
from types import SimpleNamespace

from msgspec import msgpack

from leveret.consensus import messages
from leveret.consensus.log import Outline, table_names
from leveret.machine.entries import TIME_BYTES, Tick
from leveret.machine.virtual_host import VirtualHost
from leveret.model import commands
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import encode_table, typed_table
from leveret.model.message import NO_TRAITS, Message
from leveret.node.group import Group

# "work" is consumed throughout. The others are read only at the end, so their bodies must outlast every
# collection and snapshot. "expired" is reached through a queue with a time to live.
QUEUES_BY_KEY = {"plain": ["work"], "kept": ["work", "archive"], "brief": ["work", "expired"]}
EXPIRING = {"x-message-ttl": 300, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "expired"}
TOPOLOGY = [
    commands.DeclareExchange("in"),
    *(commands.DeclareQueue(0, name) for name in ("work", "archive", "expired")),
    commands.DeclareQueue(0, "expiring", arguments=encode_table(typed_table(EXPIRING))),
    *(commands.Bind(0, commands.Binding("in", "work", key=key)) for key in QUEUES_BY_KEY),
    commands.Bind(0, commands.Binding("in", "archive", key="kept")),
    commands.Bind(0, commands.Binding("in", "expiring", key="brief")),
]


def succeeded(result):
    if isinstance(result, BrokerError):
        assert result.code == Code.UNAVAILABLE, f"a command failed: {result}"
        return False
    return True


def reraise(error):
    raise error


class Server:
    """One node's process: the host of a group, and a consumer for as long as each lease lasts."""

    def __init__(self, workload, node):
        self.workload = workload
        self.node = node
        self.world = world = node.world
        self.send = lambda to, data: node.send(to, bytes(data))
        self.monotonic = self.get_uptime = lambda: world.now
        self.boot_id = str(world.rng.randrange(2))  # Some restarts are reboots.
        self.wall = lambda: 1.8e9 + world.now
        rng = random.Random(world.rng.random())
        self.group = group = Group(
            node.name, node.founders, node.store, VirtualHost, self, reraise, rng, world.tuning
        )
        group.checkpoint_seconds, group.checkpoint_rows = (
            workload.checkpoint_seconds,
            workload.checkpoint_rows,
        )
        self.replica, self.lease = group.replica, group.lease
        self.receive, self.peer_lost, self.peer_connected = (
            group.receive,
            group.peer_lost,
            group.peer_connected,
        )
        self.served_lease = 0
        self.consuming = set()
        self.compared = self.replica.checkpoint_index
        self.state_table = self.replica.state_table

    def after(self, seconds, callback):
        pending = [callback]
        self.node.after(seconds, lambda: pending and callback())
        return SimpleNamespace(cancel=pending.clear)

    def soon(self, callback):
        self.node.after(self.world.rng.random() * 0.0005, callback)

    def flush(self):
        """The group schedules its own."""

    def tick(self):
        self.group.tick()
        if self.state_table != self.replica.state_table:
            self.state_table = self.replica.state_table
            self.world.reached["snapshot installs"] += 1
        if self.compared != self.replica.checkpoint_index:
            self.compared = self.replica.checkpoint_index
            self.workload.compare_state(self.node.store)
        if self.lease.is_open:
            self.serve()

    def serve(self):
        if self.served_lease != self.lease.number:
            self.served_lease, self.consuming = self.lease.number, set()
            self.world.reached["leases"] += 1
            for command in TOPOLOGY:
                self.lease.submit(command, succeeded)
        for queue in self.workload.consumed:
            if queue not in self.consuming:
                self.consuming.add(queue)
                holder = commands.Holder(self.lease.new_id(), 0, "user", "simulator")
                self.lease.listeners[holder.session] = self.delivered
                self.lease.submit(commands.Consume(holder, queue, "tag", prefetch=8), succeeded)
        if self.world.stormy and self.world.rng.random() < 0.005:
            self.group.audit()

    def delivered(self, effect):
        span = effect.span
        bodies = [message.body for message in self.group.messages(span.record, span.slots)]
        self.workload.delivered(effect.queue, span, bodies, self.replica.applied_index)
        self.node.after(self.world.rng.random() * 0.05, self.settle, effect)

    def settle(self, effect):
        def settled(stale):
            if succeeded(stale):
                assert not stale, "a consumer lost deliveries while its lease lasted"
                if outcome == commands.Outcome.ACK:
                    self.workload.acknowledged(effect.queue, effect.span.ids, self.replica.applied_index)

        if effect.lease == self.lease.number:
            outcome = commands.Outcome.REQUEUE if self.world.rng.random() < 0.1 else commands.Outcome.ACK
            tags = [(effect.first_tag, effect.first_tag + len(effect.span.ids) - 1)]
            self.lease.submit(commands.Settle(effect.session, outcome, tags), settled)


class Publisher:
    """A client. With `retries` it numbers its requests, and repeats the unconfirmed on another node."""

    def __init__(self, workload, name, retries):
        self.workload = workload
        self.rng = workload.world.rng
        self.name = name
        self.retries = retries
        self.server = None
        self.lease = 0
        self.requests = self.published = 0
        self.unconfirmed = deque()

    def act(self, publishing):
        server = self.server
        if not (server and server.node.program is server and server.lease.number == self.lease):
            self.connect()
        elif publishing and len(self.unconfirmed) < 4:
            self.requests += 1
            self.unconfirmed.append((self.requests, [self.message() for _ in range(self.rng.randint(1, 4))]))
            self.submit(*self.unconfirmed[-1])

    def connect(self):
        servers = [node.program for node in self.workload.world.running()]
        if servers := [server for server in servers if server.served_lease == server.lease.number > 0]:
            self.server = self.rng.choice(servers)
            self.lease = self.server.lease.number
            if not self.retries:  # Their outcome is unknown, and so is their order among later ones.
                self.unconfirmed.clear()
                self.name += "'"
            for request in self.unconfirmed:
                self.submit(*request)

    def message(self):
        self.published += 1
        body = f"{self.name} {self.published} ".encode().ljust(self.rng.choice([0, 0, 50, 3000]))
        return Message("in", self.rng.choice(["plain", "plain", "kept", "brief"]), b"\0\0", body)

    def submit(self, number, batch):
        sequence = commands.Sequence(self.name, number) if self.retries else None
        keys, sizes = [message.key for message in batch], [len(message.body) for message in batch]
        command = partial(commands.Publish, len(batch), ["in"], keys, [NO_TRAITS], sequence)
        self.server.lease.submit_messages(command, batch, sizes, sum(sizes), partial(self.confirmed, number))

    def confirmed(self, number, failures):
        if succeeded(failures):
            oldest, batch = self.unconfirmed.popleft()
            assert (oldest, failures) == (number, {}), "a publish was refused, or confirmed out of order"
            self.workload.confirmed += batch


class BrokerWorkload:
    def __init__(self, world):
        self.world = world
        self.checkpoint_seconds = world.rng.choice([0.1, 0.5, 2.0])
        # With no log kept for a learner, a checkpoint at every tick would outrun one snapshot after another.
        self.checkpoint_rows = world.rng.choice([2 if world.tuning.catch_up_bytes else 25_000, 25_000])
        self.publishers = [Publisher(self, "numbered", True), Publisher(self, "plain", False)]
        self.consumed = ["work"]
        self.publishing = True
        self.confirmed = []
        self.bodies = defaultdict(dict)  # By queue, then id.
        self.fresh = set()  # Delivered once without the mark of a redelivery.
        self.last_delivered_at, self.acknowledged_at = {}, {}
        self.states = {}
        world.after(0, self.drive)

    @staticmethod
    def raft_message(data):
        return messages.decode(data) if data[0] else None

    def start(self, node):
        return Server(self, node)

    def drive(self):
        self.world.after(self.world.rng.random() * 0.2, self.drive)
        self.world.rng.choice(self.publishers).act(self.publishing)

    def propose(self, node):
        node.replica.propose(bytes(TIME_BYTES) + msgpack.encode(Tick()))

    def delivered(self, queue, span, bodies, index):
        for number, body in zip(span.ids, bodies, strict=True):
            message = queue, number
            assert self.bodies[queue].setdefault(number, body) == body, "a message changed its body"
            if not span.marks.redelivered:
                assert message not in self.fresh, "a redelivery was not marked"
                self.fresh.add(message)
            self.last_delivered_at[message] = max(index, self.last_delivered_at.get(message, 0))

    def acknowledged(self, queue, numbers, index):
        for number in numbers:
            assert (queue, number) not in self.acknowledged_at, "a message was acknowledged twice"
            self.acknowledged_at[queue, number] = index

    def compare_state(self, store):
        outline = Outline.read(store)
        state = store.tables[table_names(outline.tables)[1]]
        self.world.reached["states compared"] += outline.checkpoint in self.states
        assert self.states.setdefault(outline.checkpoint, dict(state)) == state, "replicas differ in state"

    def progress(self):
        return len(self.confirmed)

    def finish(self):
        self.publishing = False
        self.consumed = ["work", "archive", "expired"]

    def finished(self, members):
        if any(publisher.unconfirmed for publisher in self.publishers):
            return False
        if any(node.program.group.audits.busy for node in self.world.running()):
            return False
        machine = members[0].program.group.machine
        queues = machine.queues.by_name.values()
        return all(
            queue.load()[0] == 0 and not any(machine.sessions.held_from(queue)) for queue in queues
        ) and all(node.program.compared == node.replica.applied_index for node in members)

    def check(self, members):
        received = {queue: set(bodies.values()) for queue, bodies in self.bodies.items()}
        for message in self.confirmed:
            for queue in QUEUES_BY_KEY[message.key]:
                assert message.body in received.get(queue, ()), "a confirmed message was lost"
        for bodies in self.bodies.values():
            last = {}
            for number in sorted(bodies):
                publisher, position = bodies[number].split()
                assert int(position) > last.get(publisher, 0), (
                    "a publisher's messages were repeated or reordered"
                )
                last[publisher] = int(position)
        for message, index in self.acknowledged_at.items():
            assert self.last_delivered_at[message] < index, "an acknowledged message came back"
        for node in members:
            for digests in node.program.group.audits.digests.values():
                assert len(set(digests.values())) == 1, "an audit found replicas that differ"
        self.world.reached["confirmed messages"] += len(self.confirmed)
