"""A virtual host as its documents describe it. It shares the machine's commands, and none of its logic.

Queues act in turns, in no promised order, so `order` shuffles them. Where the documents leave anything
else open the model says so in `unspecified`.
"""

import re
from copy import deepcopy
from dataclasses import replace
from itertools import count
from math import inf

from leveret.model import commands as c
from leveret.model.arguments import Position
from leveret.model.errors import BrokerError, Code
from tests.machine.reference.queue import Item, Queue
from tests.machine.reference.routing import Routing, values
from tests.machine.reference.session import Consumer, Session


def _refuse(code, condition=True):
    if condition:
        raise BrokerError(code, "")


def supports_policy(queue_type, keys):
    leveret_keys = {key for key in keys if key.startswith(("delayed-retry", "deduplication", "retention"))}
    if queue_type == "stream":
        return keys - leveret_keys <= {"max-age", "max-length-bytes", "consumer-timeout"}
    unsupported = {"max-age"} if queue_type == "quorum" else {"max-age", "delivery-limit"}
    return bool(leveret_keys) or not keys & unsupported


class Host:
    def __init__(self):
        self.routing = Routing()
        self.queues, self.sessions, self.policies, self.publishers = {}, {}, {}, {}
        self.queue_limit = inf
        self.consumers_made = self.unroutable = 0
        self.waiting = set()  # Queue and id. When a blocked message is seen to be waiting is left open.

    def begin(self, now, order):
        self.now, self.order = now, order
        self.sent, self.cancelled, self._gathered = [], [], []
        self.unspecified = ""

    def _shuffled(self, things):
        things = list(things)
        self.order.shuffle(things)
        return things

    def take_turns(self):
        def progress():
            return [
                (one.name, one.next_id, len(one.load()), one.counters.total()) for one in self.queues.values()
            ]

        before = None
        while before != (before := progress()):
            for queue in self._shuffled(self.queues.values()):
                if self.queues.get(queue.name) is queue and self.order.random() < 0.8:
                    queue.take_turn()
                else:
                    before = None

    def due(self):
        deadlines = (one.deadline for session in self.sessions.values() for one in session.held)
        return min([inf, *deadlines, *(queue.due() for queue in self.queues.values())])

    def tick(self):
        for session in self._shuffled(self.sessions.values()):
            session.time_out()
        self.take_turns()

    def end_lease(self, lease):
        for session in self._shuffled(self.sessions.values()):
            if session.lease == lease:
                session.close(c.Outcome.RELEASE)
        self._delete_owned(lambda owner: owner[0] == lease)
        self.take_turns()

    def batch(self, lease, commands, messages):
        """Publishes and acks that follow each other happen together, the acks first."""
        self._lease, self._messages = lease, messages
        results = []
        for command in commands:
            is_ack = isinstance(command, c.Settle) and command.outcome == c.Outcome.ACK
            if not is_ack and not isinstance(command, c.Publish):
                self._catch_up()
            name = re.sub("(?=[A-Z])", "_", type(command).__name__).lower()
            try:
                results.append(getattr(self, name)(command))
            except BrokerError as error:
                results.append(error.code)
        self._catch_up()
        return results

    def _catch_up(self):
        self._enter_gathered()
        self.take_turns()

    def policy_for(self, name, operator, queue_type):
        matching = [
            p
            for p in self.policies.values()
            if p.operator == operator
            and re.search(p.pattern, name)
            and supports_policy(queue_type, values(p.definition).keys())
        ]
        best = min(matching, key=lambda policy: (-policy.priority, policy.name), default=None)
        return values(best.definition) if best else {}

    def route(self, exchange, keys, properties):
        names = self.routing.reached(exchange, keys, properties, set())
        return [self.queues[name] for name in sorted(names) if name in self.queues]

    def _begin_request(self, command):
        """Returns its failures, and its messages with their queues unless it is a repeat."""
        failures = {}
        if command.sequence:
            outcomes = self.publishers.setdefault(command.sequence.publisher, [])
            _refuse(Code.OUT_OF_SEQUENCE, command.sequence.number > len(outcomes) + 1)
            if command.sequence.number <= len(outcomes):
                return outcomes[command.sequence.number - 1], None
            outcomes.append(failures)
        routed = []
        for place, message in enumerate(self._messages[command.first : command.first + command.count]):
            item, exchange = Item(message), self.routing.exchanges.get(message.exchange)
            queues = self.route(message.exchange, [message.key, *item.header("CC", [])], item.properties)
            if message.exchange and (not exchange or exchange.internal):
                failures[place] = Code.FORBIDDEN if exchange else Code.NOT_FOUND
            elif not queues:
                failures[place] = Code.UNROUTABLE
            else:
                routed.append((message, queues, failures, place))
        return failures, routed

    def _publish(self, command):
        failures, routed = self._begin_request(command)
        if routed is not None:
            self.unroutable += list(failures.values()).count(Code.UNROUTABLE)
            self._gathered += routed
        return failures

    def _enter_gathered(self, replaced_ids=()):
        for queue in self._shuffled(self.queues.values()):
            if share := [one for one in self._gathered if queue in one[1]]:
                refused = queue.offer([message for message, *_ in share], replaced_ids)
                self._refuse_messages(queue, [share[index] for index in refused])
        self._gathered = []

    def _refuse_messages(self, queue, refused):
        queue.refuse([message for message, *_ in refused])
        for *_, failures, place in refused:
            failures[place] = Code.QUEUE_FULL

    def _settle_all(self, settlements, acks):
        for settlement in settlements:
            if (settlement.outcome == c.Outcome.ACK) == acks:
                self._settle(settlement)

    def _find_refusals(self, routed, settlements, replaced_ids):
        """By queue, the messages that it would refuse outside a transaction, tried on a copy of the host."""
        refusals = {}
        for queue in self.queues.values():
            share = [one for one in routed if queue in one[1]]
            if share and not queue.has_room([Item(message) for message, *_ in share]):
                scratch_host = deepcopy(self)
                scratch_host._settle_all(settlements, acks=True)
                messages = [message for message, *_ in share]
                if refused := scratch_host.queues[queue.name].offer(messages, replaced_ids):
                    refusals[queue] = [share[index] for index in refused]
                self.unspecified = scratch_host.unspecified
                if any(one.session.prefetch and one.session.consumers[1:] for one in queue.consumers):
                    self.unspecified = "the room that consumers with a shared prefetch make for a transaction"
        return refusals

    def _transact(self, command):
        failures, routed = self._begin_request(command.publish)
        if routed is None:
            return failures
        if any(self._held(one)[1] for one in command.settlements):
            failures.clear()
            failures[-1] = Code.STALE
            return failures
        replaced_ids = [
            delivery.item.header("x-deduplication-id")
            for one in command.settlements
            if one.outcome in (c.Outcome.ACK, c.Outcome.REJECT)
            for delivery in self._held(one)[0]
            if delivery.item.state != "retained"
        ]
        refusals = self._find_refusals(routed, command.settlements, replaced_ids)
        unroutable = [index for index, code in failures.items() if code == Code.UNROUTABLE]
        allowed = unroutable if command.allow_unroutable else []
        if refusals or len(failures) > len(allowed):
            self.unroutable += len(unroutable) - len(allowed)
            for index in allowed:
                del failures[index]
            for queue, refused in refusals.items():
                queue.counters["refused"] += len(refused)
                failures |= {index: Code.QUEUE_FULL for *_, index in refused}
            failures[-1] = failures[min(failures)]
            return failures
        self.unroutable += len(unroutable)
        self._gathered = routed
        self._settle_all(command.settlements, acks=True)
        self._enter_gathered(replaced_ids)
        self._settle_all(command.settlements, acks=False)
        return failures

    def _held(self, command):
        """The deliveries that a command names, and how many of its tags name none."""
        session = self.sessions.get(command.session)
        held = session.tagged(command.tags) if session and command.user in (None, "guest") else []
        return held, sum(last - first + 1 for first, last in command.tags) - len(held)

    def _settle(self, command):
        held, stale = self._held(command)
        if held:
            self.sessions[command.session].settle(held, command.outcome)
        return stale

    def _extend(self, command):
        held, stale = self._held(command)
        for one in held:
            one.deadline = inf if one.deadline == inf else self.now + command.timeout
        return stale

    def _queue(self, name, connection=None):
        _refuse(Code.NOT_FOUND, name not in self.queues)
        owner = self.queues[name].owner
        _refuse(Code.LOCKED, connection and owner not in (None, (self._lease, connection)))
        return self.queues[name]

    def _session(self, holder, lease):
        return self.sessions.setdefault(holder.session, Session(self, holder.session, lease))

    def _consume(self, command):
        queue = self._queue(command.queue, command.holder.connection)
        _refuse(Code.FORBIDDEN, any(command.exclusive or one.command.exclusive for one in queue.consumers))
        position = command.settings.position or (queue.is_stream and Position("next"))
        _refuse(Code.CONFLICT, position and not queue.retains)
        session = self._session(command.holder, self._lease)
        self.consumers_made += 1
        offset = queue.offset_of(position, queue.next_id) if position else None
        session.consumers.append(Consumer(self.consumers_made, session, queue, command, offset))
        queue.consumers.append(session.consumers[-1])

    def _cancel(self, command):
        if session := self.sessions.get(command.session):
            for consumer in [one for one in session.consumers if one.command.tag == command.tag]:
                session.cancel(consumer)

    def _share_prefetch(self, command):
        self._session(command.holder, self._lease).prefetch = command.prefetch

    def _close_session(self, command):
        if session := self.sessions.get(command.session):
            session.close(command.outcome, command.last_sent)

    def _pull(self, command):
        queue = self._queue(command.queue, command.holder.connection)
        _refuse(Code.CONFLICT, queue.is_stream)
        queue.used_at, room = self.now, command.size
        for taken in count():
            item = None if queue.paused or taken == command.count else queue.next_deliverable()
            if taken and room < 100 and any(map(queue.is_blocked, queue.having("queued"))):
                self.unspecified = "whether a blocked message that is too large ends a pull"
            if item is None or (taken and item.size > room):
                break
            room -= item.size
            session = self._session(command.holder, None if command.timeout else self._lease)
            session.hold(queue, item, None, command.timeout)
        return taken, len(queue.having("queued"))

    def _declare_queue(self, command):
        created = command.name not in self.queues and not command.passive
        if created:
            _refuse(Code.LIMIT, len(self.queues) >= self.queue_limit)
            owner = (self._lease, command.connection) if command.exclusive else None
            self.queues[command.name] = Queue(self, command, owner)
        queue = self._queue(command.name, command.connection)
        if not command.passive:
            _refuse(Code.LOCKED, command.exclusive != queue.declared.exclusive)
            ignored = {"x-consumer-timeout": None}
            known = [values(queue.declared.arguments) | ignored, queue.arguments | ignored]
            same = command.auto_delete == queue.declared.auto_delete
            _refuse(Code.CONFLICT, not same or values(command.arguments) | ignored not in known)
        queue.used_at = self.now
        return (
            len(queue.history if queue.is_stream else queue.having("queued")),
            len(queue.consumers),
            created,
        )

    def _update_queue(self, command):
        queue = self._queue(command.name)
        merged = queue.arguments | values(command.changes)
        queue.arguments = {name: value for name, value in merged.items() if value is not None}
        queue.paused = queue.paused if command.paused is None else command.paused
        queue.configure()

    def _purge(self, command):
        queue = self._queue(command.name, command.connection)
        purged, queue.items = queue.load(), queue.having("held")
        return len(purged)

    def _delete_queue(self, command):
        if command.name not in self.queues:
            return None
        queue = self._queue(command.name, command.connection)
        _refuse(Code.CONFLICT, command.if_empty and (queue.load() or (queue.is_stream and queue.history)))
        _refuse(Code.CONFLICT, command.if_unused and queue.consumers)
        is_quorum = queue.settings.get("queue-type") == "quorum"
        _refuse(Code.CONFLICT, is_quorum and (command.if_empty or command.if_unused) and queue.items)
        self.delete(queue)
        return len(queue.load())

    def delete(self, queue):
        if self.queues.pop(queue.name, None):
            for consumer in queue.consumers.copy():
                consumer.session.cancel(consumer, tell=True)
            self.routing.unbind(lambda one: not one.to_exchange and one.destination == queue.name)

    def _delete_owned(self, goes):
        for queue in [one for one in self.queues.values() if one.owner and goes(one.owner)]:
            self.delete(queue)

    def _disconnect(self, command):
        self._delete_owned(lambda owner: owner == (self._lease, command.connection))

    def _move(self, command):
        queue = self._queue(command.queue)
        if command.state is None:
            items = sorted(
                (item for item in queue.load() if item.id in command.ids), key=lambda item: item.id
            )
            _refuse(Code.NOT_FOUND, len(items) < len(set(command.ids)))
        else:
            items = [
                i for i in queue.load() if self._state(queue, i) == command.state and i.id < command.before
            ]
            items.sort(key=Item.place if command.state == "ready" else lambda item: item.id)
        targets = [self._target(queue, command, item) for item in items]
        for target in set(targets) - {None, queue}:
            arriving = [item for item, its in zip(items, targets, strict=True) if its is target]
            _refuse(Code.QUEUE_FULL, not target.has_room(arriving))
        returning = [item for item, its in zip(items, targets, strict=True) if its is queue]
        returning = [item for item in returning if item.state != "queued"]
        _refuse(Code.QUEUE_FULL, returning and queue.would_drop_heads(returning))
        for item, target in zip(items, targets, strict=True):
            queue.items.remove(item)
            if target:
                trail = (item.deaths, item.address) if target is queue else ((), None)
                target.enter(Item(item.message, item.order_key, *trail, item.redelivered))
            else:
                queue.counters["discarded"] += 1
        return len(items)

    def _state(self, queue, item):
        if item.state != "queued":
            return item.state
        return "waiting" if (queue.name, item.id) in self.waiting else "ready"

    def _target(self, queue, command, item):
        if command.action == "delete":
            return None
        if command.target is None and item.state != "queued":
            return queue
        _refuse(Code.CONFLICT, command.target is None and not item.deaths)
        return self._queue(command.target or item.deaths[0][0])

    def _release(self, command):
        queue = self._queue(command.queue)
        items = [item for item in queue.having("held") if item.id in command.ids]
        _refuse(Code.NOT_FOUND, len(items) < len(set(command.ids)))
        for session in self.sessions.values():
            session.end([one for one in session.held if one.item in items], c.Outcome.RELEASE)

    def _rewind(self, command):
        queue = self._queue(command.queue)
        _refuse(Code.CONFLICT, queue.is_stream or not queue.retains)
        offset, present = queue.offset_of(command.position, command.before), {item.id for item in queue.items}
        again = [one for one in queue.history if offset <= one.id < command.before and one.id not in present]
        queue.items += [replace(item, state="queued", redelivered=True, rewound=True) for item in again]
        return len(again)

    def _declare_exchange(self, command):
        return self.routing.declare(command)

    def _delete_exchange(self, command):
        return self.routing.delete(command.name, command.if_unused)

    def _bind(self, command):
        if not command.binding.to_exchange:
            self._queue(command.binding.destination, command.connection)
        self.routing.bind(command.binding)

    def _unbind(self, command):
        if not command.binding.to_exchange and command.binding.destination in self.queues:
            self._queue(command.binding.destination, command.connection)
        self.routing.unbind(lambda one: one == command.binding)

    def _set_policy(self, command):
        key = command.policy.name, command.policy.operator
        created, self.policies[key] = key not in self.policies, command.policy
        self._apply_policies()
        return created

    def _delete_policy(self, command):
        _refuse(Code.NOT_FOUND, not self.policies.pop((command.name, command.operator), None))
        self._apply_policies()

    def _apply_policies(self):
        for queue in self.queues.values():
            queue.configure()

    def _limit_queues(self, command):
        self.queue_limit = inf if command.limit is None else command.limit

    def _barrier(self, command):
        return None
