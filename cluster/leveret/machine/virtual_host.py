"""The machine of one virtual host: it joins the parts, and hands each command to its own."""

from typing import Any

from msgspec import Raw

from leveret.machine.dead_letters import dead_letter
from leveret.machine.deferred_work import DeferredWork, TryAgain
from leveret.machine.entries import Batch
from leveret.machine.exchanges.topology import Topology
from leveret.machine.machine import Machine, Messages
from leveret.machine.moves import move, rewind
from leveret.machine.pending_routes import PendingRoutes
from leveret.machine.policies import Policies
from leveret.machine.publishers import WHOLE_REQUEST, Failures, Publishers
from leveret.machine.publishing import Publishing
from leveret.machine.queues.deduplication import Seen
from leveret.machine.queues.pending_settlements import PendingSettlements
from leveret.machine.queues.queue import Outlets, Queue
from leveret.machine.queues.registry import Queues
from leveret.machine.router import Router
from leveret.machine.rows import Rows
from leveret.machine.sessions.consuming import Consuming
from leveret.machine.sessions.delivering import Delivering
from leveret.machine.sessions.registry import Sessions
from leveret.machine.sessions.settling import Settling
from leveret.machine.step import Step
from leveret.model import commands as c
from leveret.model.errors import BrokerError, Code


class VirtualHost(Machine):
    commands = c.Command

    def __init__(self, rows: Rows, messages: Messages) -> None:
        super().__init__(rows, messages)
        self.step = step = Step(rows, messages, self.effects, self.clock, self.version)
        step.begin()
        self.policies = Policies(step)
        self.topology = Topology(step)
        outlets = Outlets(
            lambda queue, session, consumer, span: self._delivering.deliver(queue, session, consumer, span),
            lambda queue, span, reason: dead_letter(self.router, queue, span, reason),
            lambda queue: self._consuming.cancel_readers(queue),
        )
        self.queues: Queues = Queues(step, outlets, self.policies, expired=self._delete_queue)
        self.sessions: Sessions = Sessions(step, self.queues)
        self._consuming = Consuming(step, self.queues, self.sessions, unused=self._delete_queue)
        self._delivering: Delivering = Delivering(step, self.queues, self.sessions)
        self._settling = Settling(step, self.queues, self.sessions, self._consuming)
        self.router: Router = Router(self.topology, self.queues, self.policies)
        self._deferred_work = DeferredWork(step, self.queues, self.sessions, self._settling)
        self._publishers = Publishers(step)
        self._seen = Seen(step)
        pending_routes = PendingRoutes(self.topology, self.queues, self.router)
        self._publishing = Publishing(step, self.router, self._publishers, self._seen, pending_routes)

    def execute_batch(self, index: int, batch: Batch[list[Any], Raw]) -> list[Any]:
        self.step.begin()
        self._publishing.begin(index, batch.sizes)
        results = []
        for command in batch.commands:
            # Publishes and settlements gather. Any other command must see all that they lead to.
            if not isinstance(command, (c.Publish, c.Settle)):
                self._catch_up()
            results.append(self.attempt(batch.lease, command))
        self._catch_up()
        return results

    def _catch_up(self) -> None:
        self._publishing.flush()
        self.queues.run_touched()

    def execute(self, lease: int, command: Any) -> Any:
        match command:
            case c.Publish():
                return self._publishing.stage(command)
            case c.Settle():
                if command.outcome != c.Outcome.ACK:
                    self._catch_up()
                return self._settling.settle(command)
            case c.Transact():
                return self._transact(command)
            case c.Pull():
                return self._delivering.pull(lease, command)
            case c.Consume():
                return self._consuming.consume(lease, command)
            case c.Cancel():
                return self._settling.cancel_consumer(command)
            case c.SharePrefetch():
                return self._consuming.share_prefetch(lease, command)
            case c.Extend():
                return self._settling.extend(command)
            case c.CloseSession():
                return self._settling.close(command)
            case c.Barrier():
                return None
            case c.Disconnect():
                return self._delete_exclusive((lease, command.connection))
            case _ if self.version >= 2 and self._deferred_work.blocks_command(command):
                return TryAgain()
            case c.Purge():
                return self._purge(
                    self.queues.find(command.name, (lease, command.connection)), command.keeps_scheduled
                )
            case c.UpdateQueue():
                return self.queues.update(self._queue(command.name, lease, command.connection), command)
            case c.Move():
                return move(self.queues, self._queue(command.queue, lease, command.connection), command)
            case c.Rewind():
                return rewind(self._queue(command.queue, lease, command.connection), self.sessions, command)
            case c.Release():
                queue = self._queue(command.queue, lease, command.connection)
                return self._settling.release(queue, command.ids)
            case c.SetDefaultType():
                self.step.host.default_type = command.type
                return self.step.save_host()
            case c.LimitQueues():
                self.step.host.queue_limit = command.limit
                return self.step.save_host()
        self.router.forget()
        return self._change_routing(lease, command)

    def _queue(self, name: str, lease: int, connection: int | None) -> Queue:
        return self.queues.find(name, None if connection is None else (lease, connection))

    def _change_routing(self, lease: int, command: Any) -> Any:
        match command:
            case c.DeclareQueue():
                return self.queues.declare(lease, command)
            case c.DeleteQueue():
                return self._delete_named(lease, command)
            case c.DeclareExchange():
                return self.topology.declare(command)
            case c.DeleteExchange():
                return self.topology.delete(command)
            case c.Bind(connection, binding):
                # Of several faults, report the one that RabbitMQ would.
                matcher = self.topology.find(binding.source).matcher
                (self.topology if binding.to_exchange else self.queues).find(binding.destination)
                matcher.check(binding)
                if not binding.to_exchange:
                    self.queues.find(binding.destination, (lease, connection))
                return self.topology.bind(binding)
            case c.Unbind(connection, binding):
                if self.topology.find_bindings(binding) and not binding.to_exchange:
                    self.queues.find(binding.destination, (lease, connection))
                return self.topology.unbind(binding)
            case c.SetPolicy():
                created = self.policies.set(command.policy)
                self.queues.apply_policies()
                return created
            case c.DeletePolicy():
                self.policies.delete(command)
                return self.queues.apply_policies()
        raise AssertionError(f"no part executes {command!r}")

    def _transact(self, command: c.Transact) -> Failures:
        publishing = self._publishing
        failures = publishing.stage(command.publish)
        if not publishing.is_repeat():
            if command.publish.refused:
                publishing.abandon({}, {WHOLE_REQUEST: Code.INVALID})
            elif not all(map(self.sessions.holds_all, command.settlements)):
                publishing.abandon({}, {WHOLE_REQUEST: Code.STALE})
            else:
                self._commit_transaction(command)
        publishing.flush()
        return failures

    def _commit_transaction(self, command: c.Transact) -> None:
        pending = PendingSettlements(self.step, self.sessions.all, command.settlements)
        admissions = self._publishing.plan_transaction(command, pending)
        if admissions is None:
            return
        # Acks go first, as they do in a batch, because the credit that they return can make room.
        early_outcomes = (c.Outcome.ACK,) if self.version >= 2 else ()
        for settlement in command.settlements:
            if settlement.outcome in early_outcomes:
                self._settling.settle(settlement)
        self._publishing.flush(admissions)
        for settlement in command.settlements:
            if settlement.outcome not in early_outcomes:
                self._settling.settle(settlement)

    def _purge(self, queue: Queue, keeps_scheduled: bool) -> int:
        self._settling.finish(queue)
        count = queue.purge(self.queues.trash, keeps_scheduled)
        for _, held in self.sessions.held_from(queue):
            if held.span.keys:
                queue.order_keys.claim(held.span, len(held.span.ids))
        queue.touch()
        return count

    def _delete_named(self, lease: int, command: c.DeleteQueue) -> int | None:
        if command.name not in self.queues.by_name:
            return None
        queue = self.queues.find(command.name, (lease, command.connection))
        self._settling.finish(queue)
        count = queue.load()[0]
        if command.if_empty and (count or (queue.settings.type == "stream" and queue.row.history.count)):
            raise BrokerError(Code.CONFLICT, f"queue {command.name!r} not empty")
        if command.if_unused and queue.consumers.all:
            raise BrokerError(Code.CONFLICT, f"queue {command.name!r} in use: it has consumers")
        # RabbitMQ refuses both conditions on a quorum queue, so its programs lose no message to them.
        is_conditional = (command.if_empty or command.if_unused) and self.version >= 2
        if is_conditional and queue.settings.type == "quorum" and (total := count + queue.row.held):
            text = f"quorum queue {command.name!r} not empty: it has {total} messages, including unacked ones"
            raise BrokerError(Code.CONFLICT, text)
        self._delete_queue(queue)
        return count

    def _delete_queue(self, queue: Queue) -> None:
        if self.version < 2:
            self._settling.finish(queue)
        self._consuming.cancel_all(queue)
        self.topology.unbind_queue(queue.row.name)
        self.queues.remove(queue)
        self.router.forget()

    def _delete_exclusive(self, owner: tuple[int, int]) -> None:
        for queue in list(self.queues.by_owner.get(owner, {}).values()):
            self._delete_queue(queue)

    def handle_upgrade(self) -> None:
        self.step.version = self.version
        self.step.begin()
        self.topology.load()
        self.router.forget()
        self.queues.apply_policies()
        self.queues.run_touched()

    def lease_ended(self, lease: int) -> None:
        self.step.begin()
        self._settling.close_all(lease)
        for owner in sorted(owner for owner in self.queues.by_owner if owner[0] == lease):
            self._delete_exclusive(owner)
        self.queues.run_touched()

    def handle_wall_clock_change(self) -> None:
        self.step.begin()
        self.queues.reschedule_delayed()

    def get_first_timer(self) -> int:
        service_time = min(self.sessions.due(), self._publishers.due(), self._seen.due())
        return min(self.queues.due(), self.clock.service_to_log_time(service_time))

    def advance(self) -> None:
        for part in (self._settling, self.queues, self.queues.trash, self._publishers, self._seen):
            self.step.begin()
            part.advance()
            self.queues.run_touched()

    def live_slots(self, record: int) -> int:
        return self.step.references.live_slots(record)

    def live_records(self, records: range) -> dict[int, int]:
        return self.step.references.live_records(records)

    def take_thinned(self) -> set[int]:
        thinned, self.step.references.thinned = self.step.references.thinned, set()
        return thinned
