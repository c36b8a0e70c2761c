"""All the queues of a virtual host: finding, making, changing and removing them, and running them."""

from collections.abc import Callable

from msgspec import structs

from leveret.machine.clock import NEVER
from leveret.machine.policies import Policies
from leveret.machine.queues.queue import Outlets, Queue, QueueRow
from leveret.machine.queues.shelf import Total
from leveret.machine.queues.trash import Trash
from leveret.machine.rows import Kind, Numbered, codec
from leveret.machine.step import NUMBER, Step
from leveret.machine.timers import Timers
from leveret.model import limits
from leveret.model.arguments import QUEUE_ARGUMENTS, QueueSettings, difference, parse_arguments
from leveret.model.commands import DeclareQueue, UpdateQueue
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import decode_table, encode_table, typed_table
from leveret.model.info import Counters, Declared
from leveret.model.names import is_internal_queue

Owner = tuple[int, int]

_TYPE = "x-queue-type"


class Queues:
    def __init__(self, step: Step, outlets: Outlets, policies: Policies, expired: Callable[[Queue], object]):
        self._step = step
        self._outlets = outlets
        self._policies = policies
        self._expired = expired
        self._rows = Numbered[QueueRow](step.rows, Kind.QUEUE, codec(QueueRow))
        self._timers = Timers[int](step.rows, Kind.QUEUE_TIMER, NUMBER)
        self.trash = Trash(step)
        self.by_id: dict[int, Queue] = {}
        self.by_name: dict[str, Queue] = {}
        self.by_owner: dict[Owner, dict[int, Queue]] = {}
        self._deleted: dict[int, Queue] = {}
        for _, row in self._rows.items():
            self._open(row, policies.queue_settings(row.name, row.arguments, row.policy_rules_version))

    def _open(self, row: QueueRow, settings: QueueSettings) -> Queue:
        queue = Queue(self._step, self._outlets, row, settings)
        if row.deleted:
            self._deleted[row.id] = queue
            return queue
        self.by_id[row.id] = self.by_name[row.name] = queue
        if row.owner:
            self.by_owner.setdefault(row.owner, {})[row.id] = queue
        return queue

    def get_live_or_deleted(self, queue_id: int) -> Queue | None:
        return self.by_id.get(queue_id) or self._deleted.get(queue_id)

    def find(self, name: str, user: Owner | None = None) -> Queue:
        """With a `user`, refuse a queue that is exclusive to another connection."""
        queue = self.by_name.get(name)
        if queue is None:
            raise BrokerError(Code.NOT_FOUND, f"no queue {name!r}")
        if user and queue.row.owner not in (None, user):
            raise BrokerError(Code.LOCKED, f"queue {name!r} is exclusive to another connection")
        return queue

    def declare(self, lease: int, command: DeclareQueue) -> Declared:
        user = lease, command.connection
        created = not command.passive and command.name not in self.by_name
        queue = self._create(self._typed(command), user) if created else self.find(command.name, user)
        if not created and not command.passive:
            untyped = _TYPE not in decode_table(queue.row.declared_arguments)  # It is older than the default.
            _check_equivalent(queue.row, command if untyped else self._typed(command), self._step.version)
        queue.row.used_at = self._step.service_time
        queue.touch()
        count = queue.row.ready.count + queue.row.waiting.count
        if queue.settings.type == "stream":
            count = queue.row.history.count
        return Declared(command.name, count, len(queue.consumers.all), created)

    def _typed(self, command: DeclareQueue) -> DeclareQueue:
        default = self._step.host.default_type
        if default == "classic" or command.exclusive or command.auto_delete or not command.durable:
            return command
        arguments = typed_table({_TYPE: default}) | decode_table(command.arguments)
        return structs.replace(command, arguments=encode_table(arguments))

    def _create(self, command: DeclareQueue, user: Owner) -> Queue:
        step = self._step
        settings = self._policies.queue_settings(command.name, command.arguments, step.version)
        if self._exceeds_queue_limit(command.name):
            raise BrokerError(Code.LIMIT, f"the virtual host has its limit of {step.host.queue_limit} queues")
        ready, waiting, delayed, parked, history = (Total(step.new_number()) for _ in range(5))
        row = QueueRow(
            *(step.new_number(), command.name, command.durable, command.auto_delete),
            *(user if command.exclusive else None, command.arguments, command.arguments),
            *(ready, waiting, delayed, parked, history),
            order_keys=0,
            used_at=step.service_time,
            counters=Counters(),
            policy_rules_version=step.version,
        )
        self._rows.add(row.id, row)
        return self._open(row, settings)

    def _exceeds_queue_limit(self, new_name: str) -> bool:
        limit = self._step.host.queue_limit
        if limit is None or len(self.by_id) < limit:
            return False
        if self._step.version < 2:
            return True
        return (
            not is_internal_queue(new_name)
            and sum(not is_internal_queue(name) for name in self.by_name) >= limit
        )

    def update(self, queue: Queue, command: UpdateQueue) -> None:
        if command.changes:
            merged = decode_table(queue.row.arguments) | decode_table(command.changes)
            arguments = encode_table({name: field for name, field in merged.items() if field.kind != "V"})
            max_bytes = max(limits.PROPERTIES_BYTES, len(queue.row.arguments))  # Any queue can shrink.
            if self._step.version >= 2 and len(arguments) > max_bytes:
                text = f"the arguments of queue {command.name!r} would have {len(arguments)} bytes"
                raise BrokerError(Code.INVALID, f"{text}; the limit is {limits.PROPERTIES_BYTES}")
            version, settings = self._resolve_settings(queue.row, arguments)
            if (settings.type == "stream") != (queue.settings.type == "stream"):
                raise BrokerError(Code.CONFLICT, f"queue {command.name!r} cannot change to or from a stream")
            queue.row.arguments, queue.row.policy_rules_version = arguments, version
            self._configure(queue, settings)
        if command.paused is not None:
            queue.row.paused = command.paused
        queue.touch()

    def apply_policies(self) -> None:
        for queue in (*self.by_id.values(), *(self._deleted[key] for key in sorted(self._deleted))):
            version, settings = self._resolve_settings(queue.row, queue.row.arguments)
            if version != queue.row.policy_rules_version:
                queue.row.policy_rules_version = version
                self._rows.put(queue.id, queue.row)
            if settings != queue.settings:
                self._configure(queue, settings)

    def _resolve_settings(self, row: QueueRow, arguments: bytes) -> tuple[int, QueueSettings]:
        """With the version of the policy rules that gives them."""
        version = self._policies.select_rules_version(row.name, arguments, row.policy_rules_version)
        return version, self._policies.queue_settings(row.name, arguments, version)

    def reschedule_delayed(self) -> None:
        """Have ticks run each queue that may be waiting for a time of day."""
        for queue in self.by_id.values():
            if queue.row.delayed.count:
                self._schedule(queue.row, queue.delayed.due())

    def _configure(self, queue: Queue, settings: QueueSettings) -> None:
        if settings.expires != queue.settings.expires:
            # Or a new policy would delete every idle queue at once.
            queue.row.used_at = self._step.service_time
        if settings.max_age != queue.settings.max_age:
            queue.history.reset_expired_prefix()
        queue.configure(settings)
        queue.consumers.line_up()
        if not queue.retains:
            queue.drop_history(self.trash)
        queue.touch()

    def remove(self, queue: Queue) -> None:
        """Its name is free at once. Its messages go once those that are due have been dead-lettered."""
        row = queue.row
        if self._step.version >= 2 and queue.has_pending_dead_letters():
            row.deleted = True
            self._deleted[row.id] = queue
            queue.touch()
        else:
            self._erase(queue)
        if self._step.version >= 2:
            host = self._step.host
            pairs = zip(
                structs.astuple(host.deleted_queue_counters), structs.astuple(row.counters), strict=True
            )
            host.deleted_queue_counters = Counters(*map(sum, pairs))
            self._step.save_host()
        del self.by_id[row.id], self.by_name[row.name]
        if row.owner:
            del self.by_owner[row.owner][row.id]
            if not self.by_owner[row.owner]:
                del self.by_owner[row.owner]

    def _erase(self, queue: Queue) -> None:
        queue.purge(self.trash)
        queue.drop_history(self.trash)
        self._timers.cancel(queue.row.timer, queue.id)
        self._rows.remove(queue.id)
        self._deleted.pop(queue.id, None)

    def run_touched(self) -> None:
        touched = self._step.touched
        while touched:
            numbers = list(touched)
            for number in numbers:
                del touched[number]
                if queue := self.get_live_or_deleted(number):
                    self._run(queue)

    def _run(self, queue: Queue) -> None:
        row, clock = queue.row, self._step.clock
        # RabbitMQ keeps delayed messages outside the queue, where its expiry cannot delete them.
        if self._has_delayed_messages(row):
            row.used_at = clock.service_time
        due = queue.run()
        if row.deleted:
            if not queue.has_pending_dead_letters():
                self._erase(queue)
                return
        elif queue.settings.expires and not queue.consumers.all and not self._has_delayed_messages(row):
            idle_since = max(row.used_at, clock.row.resumed_at)
            expires_at = clock.service_to_log_time(idle_since + queue.settings.expires)
            if expires_at <= clock.log_time:
                self._expired(queue)
                return
            due = min(due, expires_at)
        self._schedule(row, due)

    def _has_delayed_messages(self, row: QueueRow) -> bool:
        return row.delayed.count > 0 and self._step.version >= 2

    def _schedule(self, row: QueueRow, due: int) -> None:
        if due < row.timer:  # A timer that is too early does no harm, so it is not moved for each message.
            self._timers.cancel(row.timer, row.id)
            row.timer = max(due, self._step.now)
            self._timers.set(row.timer, row.id, row.id)
        self._rows.put(row.id, row)

    def due(self) -> int:
        return 0 if self.trash else self._timers.due()

    def has_pending_dead_letters(self) -> bool:
        due_queues = map(self.get_live_or_deleted, self._timers.iterate_due(self._step.now))
        return any(queue and queue.has_pending_dead_letters() for queue in due_queues)

    def advance(self) -> None:
        step = self._step
        ran: set[int] = set()
        while step.budget > 0 and (number := self._timers.first(step.now)) and number not in ran:
            self._timers.pop(step.now)
            ran.add(number)
            queue = self.get_live_or_deleted(number)
            assert queue
            queue.row.timer = NEVER
            queue.touch()
            self.run_touched()
            step.budget -= 1


def _check_equivalent(row: QueueRow, command: DeclareQueue, version: int) -> None:
    if command.exclusive != (row.owner is not None):
        raise BrokerError(
            Code.LOCKED, f"queue {row.name!r} exists, and is {'' if row.owner else 'not '}exclusive"
        )
    durable = row.durable if command.exclusive else command.durable  # It goes with its connection anyway.
    wanted = _compared(durable, command.auto_delete, command.arguments, exact_types=version < 2)
    current = _compared(row.durable, row.auto_delete, row.arguments)
    # Programs written before an update still declare the first arguments.
    if wanted not in (current, _compared(row.durable, row.auto_delete, row.declared_arguments)):
        advice = "declare it the same way, or change it with `leveret queue update`"
        raise BrokerError(Code.CONFLICT, f"{difference(f'queue {row.name!r}', current, wanted)}: {advice}")


def _compared(
    durable: bool, auto_delete: bool, arguments: bytes, exact_types: bool = False
) -> dict[str, object]:
    values = parse_arguments(QUEUE_ARGUMENTS, decode_table(arguments), exact_types)
    values.pop("x-consumer-timeout", None)
    return {"durable": durable, "auto_delete": auto_delete, _TYPE: "classic", **values}
