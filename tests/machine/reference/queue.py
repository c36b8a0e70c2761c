"""What docs/queues.md promises of one queue, with one object for each message and no regard for speed."""

from collections import Counter
from dataclasses import dataclass, replace
from math import inf

from leveret.model.commands import Outcome
from leveret.model.fields import plain_table, typed_table
from leveret.model.message import Message
from leveret.model.properties import decode_properties
from tests.machine.reference.routing import values

LOWER_WINS = ("message-ttl", "expires", "max-length", "max-length-bytes", "delivery-limit", "max-age")
POLICY_WINS = {"classic": (), "quorum": ("overflow",), "stream": ("max-length-bytes", "max-age")}


@dataclass(eq=False)
class Item:
    """A message in a queue."""

    message: Message
    order_key: str | None = None
    deaths: tuple = ()  # (queue, reason, count), latest first.
    address: tuple | None = None  # The exchange and, if it was replaced, the key of a dead letter.
    redelivered: bool = False
    id: int = 0
    state: str = "queued"  # Or held, delayed, parked or retained.
    priority: int = 0
    enqueued_at: int = 0
    expires: float = inf
    due: int | None = None
    failures: int = 0
    parked_for: str = ""
    rewound: bool = False
    started: bool = False  # It has been handed out, so its key is its own until it is done with.

    @property
    def size(self):
        return len(self.message.body)

    @property
    def properties(self):
        return decode_properties(self.message.properties)

    def header(self, name, default=None):
        return plain_table(self.properties.headers or {}).get(name, default)

    def place(self):
        return -self.priority, self.id


class Queue:
    def __init__(self, host, command, owner):
        self.host, self.declared, self.name, self.owner = host, command, command.name, owner
        self.arguments = values(command.arguments)
        self.items, self.history = [], []
        self.consumers = []  # Least recently served first.
        self.seen = {}
        self.counters = Counter()
        self.next_id, self.used_at = 0, host.now
        self.paused = False
        self.settings = {}
        self.configure()

    def configure(self):
        settings = {name[2:]: value for name, value in self.arguments.items()}
        queue_type = settings.get("queue-type", "classic")
        definition = self.host.policy_for(self.name, False, queue_type)
        for name, value in self.host.policy_for(self.name, True, queue_type).items():
            definition[name] = min(definition.get(name, value), value) if name in LOWER_WINS else value
        for name, value in definition.items():
            if name not in settings or name in POLICY_WINS[queue_type]:
                settings[name] = value
            elif name in (*LOWER_WINS, "consumer-timeout"):
                settings[name] = min(settings[name], value)
        self.is_stream = settings.get("queue-type") == "stream"
        if settings.get("queue-type") == "quorum":
            ranks = {} if "max-priority" in settings else {"max-priority": 31, "default-priority": 4}
            settings = {"delivery-limit": 20} | ranks | settings
        if self.is_stream:
            settings.pop("max-length", None)
            if "retention-bytes" not in settings:  # No program fills the segment that it keeps in addition.
                settings.pop("max-age", None)
                settings.pop("max-length-bytes", None)
            settings.setdefault("retention-bytes", settings.pop("max-length-bytes", inf))
        if settings.get("expires") != self.settings.get("expires"):
            self.used_at = self.host.now
        self.settings = settings
        self.max_age = int(settings["max-age"][:-1]) * 1000 if "max-age" in settings else inf
        self.retains = self.is_stream or "max-age" in settings or "retention-bytes" in settings
        if not self.retains:
            self.history = []

    def having(self, *states):
        return sorted((item for item in self.items if item.state in states), key=Item.place)

    def load(self):
        return self.having("queued", "delayed", "parked")

    def _within_limits(self, items):
        most, most_bytes = self.settings.get("max-length", inf), self.settings.get("max-length-bytes", inf)
        return len(items) <= most and sum(item.size for item in items) <= most_bytes

    def _refuses_when_full(self):
        return self.settings.get("overflow", "drop-head") != "drop-head"

    def has_room(self, items):
        return not self._refuses_when_full() or self._within_limits(self.having("queued") + items)

    def would_drop_heads(self, items):
        return not self._refuses_when_full() and not self._within_limits(self.having("queued") + items)

    def offer(self, messages, replaced_ids=()):
        """Publish, and return the places of those that it refused.

        `replaced_ids` are the deduplication ids of the messages that the same transaction removes.
        """
        items = [Item(message) for message in messages]
        if not self.has_room(items):
            self.dispatch()
        refused, replaced_counts = [], Counter(replaced_ids)
        for place, item in enumerate(items):
            item.order_key, identity = item.header("x-order-key"), item.header("x-deduplication-id")
            is_known = self.seen.get(identity, 0) > self.host.now
            if is_known and replaced_counts[identity] <= 0:
                self.counters["deduplicated"] += 1
                continue
            is_delayed = item.header("x-delay", 0) > 0
            if not is_delayed and not self.has_room([item]):
                self.dispatch()
            if is_delayed or self.has_room([item]):
                replaced_counts[identity] -= 1
                if identity and not is_known:
                    self.seen[identity] = self.host.now + self.settings.get("deduplication-window", 600_000)
                self.enter(item, float(item.properties.expiration or inf), item.header("x-delay", 0))
            else:
                refused.append(place)
        return refused

    def refuse(self, messages):
        self.counters["refused"] += len(messages)
        if self.settings.get("overflow") == "reject-publish-dlx" and "dead-letter-exchange" in self.settings:
            for item in map(Item, messages):
                item.order_key = item.header("x-order-key")
                self._dead_letter(item, "maxlen")

    def enter(self, item, ttl=inf, delay=0):
        asked, now = item.properties.priority, self.host.now
        top, default = self.settings.get("max-priority", 0), self.settings.get("default-priority", 0)
        item.priority = default if asked is None else min(asked, top)
        item.expires = now + delay + min(ttl, self.settings.get("message-ttl", inf))
        self.counters["published"] += 1
        self.items.append(item)
        self._number(item)
        if delay:
            item.state, item.due = "delayed", now + delay
        else:
            self._arrive(item)

    def _number(self, item):
        item.id, item.enqueued_at = self.next_id, self.host.now
        self.next_id += 1

    def _arrive(self, item):
        if self.retains:
            self.history.append(replace(item, state="retained", expires=inf))
        if self.is_stream:
            self.items.remove(item)

    def take_turn(self):
        now = self.host.now
        if self.having("delayed"):
            self.used_at = now
        for item in sorted(self.having("delayed"), key=lambda item: (item.due, item.id)):
            if item.due <= now:
                item.state, item.due = "queued", None
                if not item.redelivered:
                    self._number(item)
                    self._arrive(item)
        for reader in [one for one in self.consumers if one.offset is not None and not self.retains]:
            self.consumers.remove(reader)
            reader.session.consumers.remove(reader)
            self.host.cancelled.append((reader.session.number, reader.command.tag))
            self.used_at = now
        self.dispatch()
        expired = [item for item in self.having("queued") if item.expires <= now]
        if len({item.expires for item in expired}) > 1:
            self.host.unspecified = "the order in which overdue messages expire"
        for item in sorted(expired, key=lambda item: item.expires):
            self.discard(item, "expired")
        if not self._refuses_when_full():
            self._drop_head()
        retention = self.settings.get("retention-bytes", inf)
        self.history = [item for item in self.history if item.enqueued_at + self.max_age > now]
        while sum(item.size for item in self.history) > retention:
            del self.history[0]
        if self._idle_until() <= now:
            self.host.delete(self)

    def _idle_until(self):
        is_used = self.consumers or self.having("delayed")
        return inf if is_used else self.used_at + self.settings.get("expires", inf)

    def due(self):
        times = [
            item.expires if item.state == "queued" else item.due for item in self.having("queued", "delayed")
        ]
        return min([*times, self._idle_until(), *(item.enqueued_at + self.max_age for item in self.history)])

    def _drop_head(self):
        staying = self.having("queued")
        drops_oldest = "default-priority" in self.settings
        for item in sorted(staying, key=(lambda item: item.id) if drops_oldest else Item.place):
            if self._within_limits(staying):
                break
            if item.order_key and "max-priority" in self.settings:
                self.host.unspecified = "which is the head, among messages of several priorities that wait"
            staying.remove(item)
            self.discard(item, "maxlen")

    def is_blocked(self, item):
        rivals = (other for other in self.items if other.started and other is not item)
        return bool(item.order_key) and any(other.order_key == item.order_key for other in rivals)

    def next_deliverable(self):
        for item in self.having("queued"):
            if item.expires < self.host.now:
                self.host.unspecified = "whether an overdue message goes before or after its neighbours leave"
                self.discard(item, "expired")
            elif not self.is_blocked(item):
                if item.rewound and item.order_key:
                    self.host.unspecified = "whether a rewound message goes before others with its key"
                return item
        return None

    def dispatch(self):
        if self.paused:
            return
        for reader in (one for one in self.consumers if one.offset is not None):
            for item in self.history:
                if item.id >= reader.offset and reader.has_credit():
                    reader.offset = item.id + 1
                    reader.session.hold(self, item, reader)
        while (consumer := self._next_consumer()) and (item := self.next_deliverable()):
            consumer.session.hold(self, item, consumer)
            self.consumers.remove(consumer)
            self.consumers.append(consumer)

    def _next_consumer(self):
        takers = [one for one in self.consumers if one.offset is None]
        if takers and self.settings.get("single-active-consumer"):
            active = max(takers, key=lambda one: (one.priority, -one.number))
            takers = [] if any(one.holds() for one in takers if one is not active) else [active]
        return max((one for one in takers if one.has_credit()), key=lambda one: one.priority, default=None)

    def settle(self, item, outcome, asked):
        item.state = "queued"
        if outcome == Outcome.ACK:
            self.counters["acked"] += 1
            self.items.remove(item)
        elif outcome == Outcome.REJECT:
            self.discard(item, "rejected")
        else:
            item.redelivered = True
        if outcome != Outcome.REQUEUE:
            return
        item.failures += 1
        settings = self.settings
        retry = settings.get("delayed-retry-type", "all" if "delayed-retry-min" in settings else "disabled")
        if item.failures > settings.get("delivery-limit", inf):
            self.discard(item, "delivery_limit")
        elif retry in ("all", "failed") or (retry == "returned" and asked):
            wait = min(
                settings.get("delayed-retry-min", 1000) * item.failures,
                settings.get("delayed-retry-max", inf),
            )
            item.state, item.due = "delayed", self.host.now + wait

    def discard(self, item, reason):
        routed = "dead-letter-exchange" in self.settings
        if not routed and reason != "delivery_limit":
            self.counters["discarded"] += 1
            self.items.remove(item)
        elif routed and self._dead_letter(item, reason):
            self.items.remove(item)
        else:
            item.state, item.parked_for, item.started = "parked", reason, False
            item.expires, item.due = inf, None

    def _dead_letter(self, item, reason):
        earlier = sum(count for *death, count in item.deaths if death == [self.name, reason])
        deaths = ((self.name, reason, earlier + 1), *(d for d in item.deaths if d[:2] != (self.name, reason)))
        exchange = self.settings["dead-letter-exchange"]
        key = self.settings.get("dead-letter-routing-key", item.address and item.address[1])
        keys = [item.message.key, *item.header("CC", [])] if key is None else [key]
        # A message may come back to a queue only if a consumer has rejected it since it left.
        rejected = next((at for at, death in enumerate(deaths) if death[1] == "rejected"), len(deaths))
        left = {death[0] for death in deaths[:rejected]}
        properties = item.properties
        death_headers = {"x-last-death-reason": reason, "x-last-death-queue": self.name}
        properties.headers = (properties.headers or {}) | typed_table(death_headers)
        targets = [one for one in self.host.route(exchange, keys, properties) if one.name not in left]
        item.state = "leaving"
        if not targets or not all(target.has_room([item]) for target in targets):
            return False
        self.counters["dead_lettered"] += 1
        for target in targets:
            target.enter(Item(item.message, item.order_key, deaths, (exchange, key)))
        return True

    def offset_of(self, position, end):
        if position.by in ("time", "age"):
            time = position.value if position.by == "time" else self.host.now - position.value
            return max((item.id + 1 for item in self.history if item.enqueued_at < time), default=0)
        return {"offset": min(position.value, end), "next": end, "last": max(0, end - 1)}[position.by]
