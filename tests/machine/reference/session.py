"""Consumers, and the deliveries that a session holds."""

from dataclasses import dataclass, replace
from math import inf

from leveret.model.commands import Consume, Outcome
from tests.machine.reference.queue import Item, Queue

UNTAGGED = 1 << 61


@dataclass(eq=False)
class Consumer:
    number: int
    session: "Session"
    queue: Queue
    command: Consume
    offset: int | None
    delivered: int = 0

    @property
    def priority(self):
        return self.command.settings.priority

    def holds(self):
        return [one for one in self.session.held if one.consumer is self]

    def has_credit(self):
        command, session = self.command, self.session
        if command.limit is not None and self.delivered >= command.limit:
            return False
        shared = sum(1 for one in session.held if one.consumer and not one.consumer.command.auto_ack)
        own_room = len(self.holds()) < (command.prefetch or inf)
        return command.auto_ack or (own_room and shared < (session.prefetch or inf))


@dataclass(eq=False)
class Delivery:
    queue: Queue
    item: Item
    as_sent: Item
    consumer: Consumer | None
    deadline: float
    tag: int = UNTAGGED  # Tags have no order between consumers, so they are taken from the machine.


def get_tag(delivery):
    return delivery.tag


class Session:
    def __init__(self, host, number, lease):
        self.host, self.number, self.lease = host, number, lease
        self.prefetch = 0
        self.consumers, self.held = [], []
        self.excused = []  # What a consumer had prefetched, if the last settlement was its failure.

    def hold(self, queue, item, consumer, timeout=None):
        replayed = item.state == "retained"
        if consumer:
            consumer.delivered += 1
            timeout = inf if replayed or consumer.command.auto_ack else consumer.command.settings.timeout
        if not replayed:
            item.state, item.started = "held", True
        queue.counters.update(delivered=1, redelivered=item.redelivered)
        deadline = self.host.now + (timeout or queue.settings.get("consumer-timeout", 1_800_000))
        self.held.append(Delivery(queue, item, replace(item), consumer, deadline))
        self.host.sent.append((self, self.held[-1]))

    def tagged(self, ranges):
        return [one for one in self.held if any(first <= one.tag <= last for first, last in ranges)]

    def end(self, deliveries, outcome, asked=False):
        for one in sorted(deliveries, key=lambda one: one.tag):
            self.held.remove(one)
            if one.item.state != "retained" and self.host.queues.get(one.queue.name) is one.queue:
                one.queue.settle(one.item, outcome, asked)

    def settle(self, deliveries, outcome):
        if outcome in (Outcome.REQUEUE, Outcome.RETURN):
            self.requeue(deliveries, is_return=outcome == Outcome.RETURN, asked=True)
            return
        if outcome != Outcome.RELEASE:
            self.excused = []
        self.end(deliveries, outcome, asked=True)

    def requeue(self, deliveries, is_return, asked=False):
        def is_failure(delivery):
            consumer = delivery.consumer
            if consumer is None or (consumer in self.consumers and not is_return):
                return True
            return delivery is min(consumer.holds(), key=get_tag) and delivery not in self.excused

        failed = sorted(filter(is_failure, deliveries), key=get_tag)
        if failed:
            self.excused = [one for one in self.held if one.consumer is failed[-1].consumer]
        self.end(failed, Outcome.REQUEUE, asked)
        self.end([one for one in deliveries if one not in failed], Outcome.RELEASE)

    def cancel(self, consumer, tell=False, is_voluntary=True):
        queue = consumer.queue
        self.consumers.remove(consumer)
        queue.consumers.remove(consumer)
        queue.used_at = self.host.now
        if tell:
            self.host.cancelled.append((self.number, consumer.command.tag))
        is_needed = queue.having("delayed") or (not is_voluntary and (queue.items or queue.history))
        is_kept = is_needed and queue.declared.durable
        if queue.declared.auto_delete and not queue.consumers and not is_kept:
            self.host.delete(queue)

    def time_out(self):
        overdue = [one for one in self.held if one.deadline <= self.host.now]
        late = [one for one in dict.fromkeys(delivery.consumer for delivery in overdue) if one]
        oldest = {one.consumer: one for one in sorted(overdue, key=get_tag, reverse=True)}
        if self.lease and any(one.consumer not in self.consumers for one in overdue):
            self.host.cancelled.append((self.number, ""))
        self.end([one for one in overdue if not one.consumer or one is oldest[one.consumer]], Outcome.REQUEUE)
        for consumer in late:
            self.end(consumer.holds(), Outcome.RELEASE)
        for consumer in late:
            if consumer in self.consumers:
                self.cancel(consumer, tell=True)

    def close(self, outcome, last_sent=inf):
        is_voluntary = outcome != Outcome.RELEASE
        if outcome == Outcome.REQUEUE:
            self.requeue(self.tagged([(0, last_sent)]), is_return=True)
        self.end(self.held, Outcome.RELEASE)
        for consumer in self.consumers.copy():
            self.cancel(consumer, is_voluntary=is_voluntary)
        del self.host.sessions[self.number]
