"""What goes wrong during the storm, and the operator who keeps changing the members."""

from leveret.consensus import messages

# A fault at one of these moments finds more than a fault at a random one.
DELICATE = {messages.Vote, messages.VoteRequest, messages.TakeOver, messages.ChunksStored}


class Faults:
    def __init__(self, world):
        self.world = world
        self.rng = rng = world.rng
        self.voters = [f"m{n}" for n in range(rng.choice([1, 3, 3, 3, 5]))]
        self.learners = []
        for name in self.voters:
            world.add(name, tuple(self.voters))
        world.invariants.members = messages.Members(tuple(self.voters))
        faults = [
            *(self.crash, self.crash_leader, self.cut_all_power, self.freeze, self.stall_disk),
            *(self.isolate_leader, self.split, self.cut_one_way, self.echo, self.transfer, self.resign),
            *(self.wipe, self.change_members, self.change_members),
        ]
        self.chosen = rng.sample(faults, rng.randint(3, len(faults)))
        self.pause = rng.choice([0.2, 0.5, 1.0])
        self.ambushes = rng.choice([0, 0.1, 0.4])
        world.on_send = self.ambush

    def begin(self):
        for node in self.world.nodes.values():
            node.start()
        self.world.after(0.5, self.strike)
        self.reconcile()

    def end(self):
        world = self.world
        world.stormy = False
        world.cut.clear()
        for node in world.nodes.values():
            node.frozen_until = node.disk_stalled_until = 0.0
            node.start()

    def strike(self):
        if self.world.stormy:
            self.world.after(self.rng.random() * 2 * self.pause, self.strike)
            self.rng.choice(self.chosen)()

    def reconcile(self):
        self.world.after(0.02 + self.rng.random() * 0.1, self.reconcile)
        for node in self.world.leaders():
            node.after(0, node.replica.reconcile, list(self.voters), list(self.learners))
        if not self.world.stormy:
            self.undo_fatal_wipes()

    def undo_fatal_wipes(self):
        """No protocol survives losing a majority for good, so such a disk turns out to be only mislaid."""
        world = self.world
        logs = [node.replica._log for node in world.running()]
        pending = [log.members for log in logs if log.members_index > world.invariants.commit]
        for members in [world.invariants.members, *pending]:
            wiped = [world.nodes[voter] for voter in members.voters if world.nodes[voter].wiped]
            if 2 * len(wiped) >= len(members.voters):
                wiped[0].wiped = False
                wiped[0].start()

    def ambush(self, node, message):
        kind = type(message)
        changing = kind is messages.Append and any(type(e[0]) is messages.Members for e in message.entries)
        if self.world.stormy and (changing or kind in DELICATE) and self.rng.random() < self.ambushes / 3:
            fault = self.rng.choice([self.crash, self.crash, self.isolate, self.world.echo])
            self.world.after(self.rng.random() * 0.002, lambda: self.world.stormy and fault(node))

    def anyone(self):
        return self.world.nodes[self.rng.choice(self.voters + self.learners)]

    def leader(self):
        return self.rng.choice(self.world.leaders() or [self.anyone()])

    def duration(self):
        return self.rng.choice([0.01, 0.3, 2.0]) * self.rng.random()

    def crash(self, node=None):
        node = node or self.anyone()
        node.crash()
        self.world.after(self.duration(), node.start)

    def crash_leader(self):
        self.crash(self.leader())

    def cut_all_power(self):
        for node in self.world.running():
            self.crash(node)

    def freeze(self):
        node = self.rng.choice([self.anyone(), self.leader()])
        node.frozen_until = max(node.frozen_until, self.world.now + self.duration())

    def stall_disk(self):
        self.rng.choice([self.anyone(), self.leader()]).disk_stalled_until = self.world.now + self.duration()

    def cut_links(self, links):
        self.world.cut.update(links)
        self.world.after(0.3 + self.rng.random() * 2, self.world.cut.difference_update, links)

    def isolate(self, *nodes):
        side, names = {node.name for node in nodes}, self.world.nodes
        self.cut_links({(a, b) for a in names for b in names if (a in side) != (b in side)})

    def isolate_leader(self):
        self.isolate(self.leader())

    def split(self):
        self.isolate(self.leader(), self.anyone())

    def cut_one_way(self):
        self.cut_links({(self.anyone().name, self.anyone().name) for _ in range(3)})

    def echo(self):
        self.world.echo(self.anyone())

    def transfer(self):
        for node in self.world.leaders():
            node.after(0, node.replica.transfer, self.rng.choice([None, self.anyone().name]))

    def resign(self):
        for node in self.world.leaders():
            node.after(0, node.replica.resign)
            self.world.after(0.1, self.crash, node)

    def newcomer(self):
        node = self.world.add(f"m{len(self.world.nodes)}")
        node.start()
        return node.name

    def wipe(self):
        if len(self.voters) > 1 and len(self.world.nodes) < 7:
            node = self.world.nodes[self.voters.pop(self.rng.randrange(len(self.voters)))]
            node.crash()
            node.wiped = True
            self.voters.append(self.newcomer())
            self.world.reached["wipes"] += 1

    def change_members(self):
        names = [name for name, node in self.world.nodes.items() if not node.wiped]
        size = self.rng.choice([1, 3, 3, 5])
        while len(names) < size or (len(names) < 5 and self.rng.random() < 0.4):
            names.append(self.newcomer())
        self.rng.shuffle(names)
        self.voters, self.learners = names[:size], names[size : size + self.rng.randint(0, 1)]
