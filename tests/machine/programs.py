"""Seeded random programs. Each mixes its own choice of features, and looks at the machine to stay useful."""

from itertools import count
from random import Random

from leveret.broker.tags import ranges_of
from leveret.model import commands as c
from leveret.model.arguments import ConsumerSettings, Position
from tests.machine.rig import message, publish_command, table

QUEUES = ["q0", "q1", "q2", "q3"]
KEYS = [*QUEUES, "a.b", "a", "", "a.b.c"]
PATTERNS = [*QUEUES, "a.*", "#", "a.#", "*", "#.c", "", "1", "3"]
EXCHANGES = {
    "direct": c.DeclareExchange("direct", "direct", arguments=table({"alternate-exchange": "inner"})),
    "fanout": c.DeclareExchange("fanout", "fanout"),
    "topic": c.DeclareExchange("topic", "topic", auto_delete=True),
    "headers": c.DeclareExchange("headers", "headers"),
    "hash": c.DeclareExchange("hash", "x-consistent-hash"),
    "later": c.DeclareExchange("later", "x-delayed-message", arguments=table({"x-delayed-type": "topic"})),
    "inner": c.DeclareExchange("inner", "fanout", internal=True),
}
TIMES = [100, 200, 300, 700, 1500]
SETTINGS = {
    "message-ttl": [0, *TIMES],
    "expires": [1500, 5000],
    "max-length": [0, 1, 3, 8, 20],
    "max-length-bytes": [0, 20, 100],
    "overflow": ["drop-head", "reject-publish", "reject-publish-dlx"],
    "dead-letter-exchange": ["", "", "fanout", "nowhere", *EXCHANGES],
    "dead-letter-routing-key": QUEUES,
    "delivery-limit": [0, 1, 2],
    "delayed-retry-type": ["all", "failed", "returned", "disabled"],
    "delayed-retry-min": TIMES,
    "delayed-retry-max": TIMES,
    "consumer-timeout": TIMES,
    "deduplication-window": TIMES,
    "max-age": ["1s", "60s"],
    "retention-bytes": [30, 300],
}
FIXED_SETTINGS = {
    "max-priority": [1, 5],
    "single-active-consumer": [True],
    "queue-type": ["quorum", "stream"],
}
TRAITS = ["priority", "ttl", "delay", "deduplication", "order", "copies", "exchanges", "share", "sequence"]


class Program:
    def __init__(self, seed, rig, burst=6):
        self.random = random = Random(seed)
        self.pick, self._rig, self._burst = random.choice, rig, burst
        self._numbers = count(1)
        share = self.pick([0.2, 0.4, 0.7, 1])
        self._features = {name for name in [*SETTINGS, *FIXED_SETTINGS, *TRAITS] if random.random() < share}
        if random.random() < 0.5:
            self._features |= {"dead-letter-exchange", "dead-letter-routing-key"}
        self._names = QUEUES[: random.randint(1, 4)]
        self._declared = {name: self._new_queue(name) for name in self._names}
        self._sessions = {}  # By lease.
        self._requests = {"p0": 0, "p1": 0}
        self._lease = rig.lease

    def _chance(self, odds, feature=None):
        return (feature is None or feature in self._features) and self.random.random() < odds

    def _settings(self, choices, odds, prefix="x-"):
        return {
            prefix + name: self.pick(values) for name, values in choices.items() if self._chance(odds, name)
        }

    def _new_queue(self, name):
        settings = table(self._settings(SETTINGS, 0.5) | self._settings(FIXED_SETTINGS, 0.35))
        return c.DeclareQueue(1, name, False, True, self._chance(0.03), self._chance(0.05), settings)

    def opening(self):
        return [*self._declared.values(), *EXCHANGES.values(), *(self._bind() for _ in range(12))]

    def batch(self, lease):
        self._lease, self._messages = lease, []
        kinds = {
            self._publish: 26,
            self._settle: 30,
            self._consume: 8,
            self._pull: 5,
            self._transact: 4,
            self._change_session: 7,
            self._change_queue: 6,
            self._change_routing: 4,
        }
        commands = [self._operate()] if self._chance(0.15) else []
        makers = self.random.choices(list(kinds), list(kinds.values()), k=self.pick([1, 1, 2, 3, 6]))
        return commands + [make() for make in makers], self._messages

    def _message(self, exchange, key):
        headers, properties = {}, {}
        if self._chance(0.7, "order"):
            # Messages with one key have one priority: otherwise their order is not promised.
            properties["priority"] = self.random.randrange(3)
            headers["x-order-key"] = f"key {properties['priority']}"
        elif self._chance(0.7, "priority"):
            properties["priority"] = self.pick([0, 1, 2, 9, 200])
        if self._chance(0.3, "ttl"):
            properties["expiration"] = str(self.pick([0, *TIMES]))
        if self._chance(0.3, "delay"):
            headers["x-delay"] = self.pick(TIMES)
        if self._chance(0.4, "deduplication"):
            headers["x-deduplication-id"] = f"id {self.random.randrange(8)}"
        if self._chance(0.1, "copies"):
            headers["CC"] = [self.pick(KEYS)]
        if self._chance(0.5, "exchanges"):
            headers[self.pick("uv")] = self.pick([1, True, "1"])
        body = b"%d" % next(self._numbers) + b"." * self.pick([0, 0, 3, 12])
        return message(key, body, exchange, headers, **properties)

    def _address(self):
        if self._chance(0.5, "exchanges"):
            return self.pick([*EXCHANGES, "nowhere"]), self.pick(KEYS)
        return "", self.pick(self._names)

    def _publish(self):
        address, mixed = self._address(), self._chance(0.3)
        size = self.pick([0, 1, 1, 2, 3, self._burst, self._burst])
        messages = [self._message(*(self._address() if mixed else address)) for _ in range(size)]
        sequence = None
        if self._chance(0.5, "sequence"):
            publisher, step = self.pick(list(self._requests)), self.pick([1, 1, 1, 1, 0, -1, 2])
            sequence = c.Sequence(publisher, max(1, self._requests[publisher] + step))
            if sequence.number == self._requests[publisher] + 1:
                self._requests[publisher] += 1
        self._messages += messages
        return publish_command(messages, len(self._messages) - size, sequence)

    def _holder(self):
        sessions = self._sessions.setdefault(self._lease, [next(self._numbers) for _ in range(3)])
        return c.Holder(self.pick(sessions), 1, "guest", "client")

    def _tags(self):
        """Mostly tags that are held, and never one that is yet to be given."""
        holding = [session for _, session in sorted(self._rig.host.sessions.all.items()) if session.held]
        if not holding:
            return 999_999, [(1, 1)]
        session = self.pick(holding)
        tags = [tag for one in session.held for tag in range(one.last_tag + 1)[-len(one.span.ids) :]]
        chosen = self.pick(
            [tags, tags[:1], tags[:3], tags[::2], [self.pick(tags)], range(1, self.pick(tags) + 1)]
        )
        return session.holder.session, ranges_of(chosen)

    def _settle(self):
        session, tags = self._tags()
        outcome = self.pick([*c.Outcome, c.Outcome.ACK, c.Outcome.ACK, c.Outcome.REQUEUE])
        return c.Settle(session, outcome, tags, self.pick([None] * 20 + ["guest", "other"]))

    def _transact(self):
        return c.Transact(self._publish(), [self._settle()] if self._chance(0.6) else [], self._chance(0.5))

    def _position(self):
        offset = Position("offset", self.random.randrange(20))
        time = Position("time", self._rig.now - self.pick([0, *TIMES]))
        return self.pick(
            [Position("offset"), offset, time, Position("age", 1000), Position("last"), Position("next")]
        )

    def _consume(self):
        settings = ConsumerSettings(
            self.pick([0, 0, 0, 1, -1]),
            self.pick(TIMES) if self._chance(0.2, "consumer-timeout") else None,
            self._position() if self._chance(0.25, "max-age") else None,
        )
        return c.Consume(
            *(self._holder(), self.pick(self._names), f"tag {next(self._numbers)}"),
            *(self.pick([0, 1, 1, 2, 3, 5]), self._chance(0.08), self._chance(0.05), settings),
            limit=self.pick([0, 1, 4]) if self._chance(0.08) else None,
        )

    def _pull(self):
        queue, most, size = self.pick(self._names), self.pick([1, 2, 10]), self.pick([1 << 62] * 4 + [0, 20])
        if self._chance(0.3):
            return c.Pull(c.Holder(next(self._numbers), 1, "guest", ""), queue, most, size, self.pick(TIMES))
        return c.Pull(self._holder(), queue, most, size)

    def _change_session(self):
        number = self._holder().session
        session = self._rig.host.sessions.all.get(number)
        if self._chance(0.4, "share"):
            return c.SharePrefetch(self._holder(), self.pick([0, 1, 2, 4]))
        if self._chance(0.25):
            return c.Extend(*self._tags(), self.pick(TIMES))
        if session and session.consumers and self._chance(0.5):
            return c.Cancel(number, self.pick(list(session.consumers.values())).tag)
        sessions = self._sessions[self._lease]
        sessions[sessions.index(number)] = next(self._numbers)
        last_sent = self.random.randint(0, session.last_tag) if session and self._chance(0.5) else 1 << 62
        return c.CloseSession(number, self.pick([c.Outcome.REQUEUE, c.Outcome.RELEASE]), last_sent)

    def _change_queue(self):
        name = self.pick(self._names)
        if missing := [one for one in self._names if one not in self._rig.host.queues.by_name]:
            self._declared[missing[0]] = self._new_queue(missing[0])
            return self._declared[missing[0]]
        changes = self._settings(SETTINGS, 0.15) | {"x-" + self.pick(list(SETTINGS)): None}
        operator = self._chance(0.3)
        keys = ["message-ttl", "max-length", "delivery-limit", "overflow"] if operator else SETTINGS
        definition = table(self._settings({key: SETTINGS[key] for key in keys}, 0.3, prefix=""))
        policy = c.Policy(
            self.pick("ab"), self.pick([".", "1$", "[02]"]), definition, "all", self.pick([0, 1]), operator
        )
        return self.pick(
            [
                self._declared[name],
                self._new_queue(name),
                c.DeclareQueue(self.pick([1, 2]), name, passive=True),
                c.DeleteQueue(1, name, self._chance(0.5), self._chance(0.5)),
                c.Purge(1, name),
                c.UpdateQueue(name, table(changes)),
                c.UpdateQueue(name, table(changes), paused=False),
                c.UpdateQueue(name, paused=self._chance(0.6)),
                c.SetPolicy(policy),
                c.DeletePolicy(policy.name, operator),
                self.pick([c.Disconnect(1), c.Barrier(), c.LimitQueues(self.pick([None, None, 3]))]),
            ]
        )

    def _bind(self):
        source, onward = self.pick(list(EXCHANGES)), self._chance(0.2)
        expected = {
            self.pick("uv"): self.pick([1, True, None]),
            "v": "1",
            "x-match": self.pick(["all", "any"]),
        }
        if source == "headers" and self._chance(0.3):
            expected = {"x-last-death-reason": self.pick(["rejected", "expired"]), "x-match": "all-with-x"}
        key = self.pick(["1", "3", "3", "a"] if source == "hash" else PATTERNS)
        destination = self.pick(list(EXCHANGES) if onward else self._names)
        return c.Bind(
            1, c.Binding(source, destination, onward, key, table(expected) if source == "headers" else b"")
        )

    def _change_routing(self):
        exchanges = self._rig.host.topology.exchanges
        bound = [binding for name in sorted(exchanges) for binding in exchanges[name].bindings]
        name = self.pick(list(EXCHANGES))
        unbind = c.Unbind(1, self.pick(bound or [self._bind().binding]))
        delete = c.DeleteExchange(name, self._chance(0.6))
        return self.pick([self._bind(), self._bind(), self._bind(), unbind, EXCHANGES[name], delete])

    def _operate(self):
        name = self.pick(self._names)
        queue = self._rig.host.queues.by_name.get(name)
        if queue is None:
            return self.pick(
                [c.Move(name, "delete", [0]), c.Release(name, [0]), c.Rewind(name, Position("last"), 0)]
            )
        end = max(0, queue.row.next_id - self.pick([0, 0, 2]))
        if self._chance(0.6 if queue.retains else 0.03):
            return c.Rewind(name, self._position(), end)
        states = ["held"] if self._chance(0.25) else ["ready", "waiting", "delayed", "parked"]
        found = self._rig.found(name, *states)
        ids = [one.id for one in self.random.sample(found, min(len(found), self.pick([1, 2, 5])))]
        ids += [self.random.randrange(end + 1)] if self._chance(0.1) else []
        if states == ["held"]:
            return c.Release(name, ids)
        action, target = self.pick(["redrive", "redrive", "delete"]), self.pick([None, self.pick(QUEUES)])
        if found and self._chance(0.5):
            return c.Move(name, action, [], self.pick(found).state, end, target)
        return c.Move(name, action, ids, None, 0, target)
