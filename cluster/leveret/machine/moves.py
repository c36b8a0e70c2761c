"""What an operator does to messages: redrive, delete and rewind."""

from itertools import compress

from msgspec import Struct

from leveret.machine.dead_letters import move_in
from leveret.machine.queues.intake import fits
from leveret.machine.queues.queue import STATES, Queue
from leveret.machine.queues.registry import Queues
from leveret.machine.queues.shelf import ID_BITS, Shelf
from leveret.machine.sessions.registry import Sessions
from leveret.machine.span import Span
from leveret.model import limits
from leveret.model.commands import Move, Rewind
from leveret.model.errors import BrokerError, Code

_Choice = tuple[Shelf, int, Span, list[bool]]


class Progress(Struct):
    count: int
    resume: int | None  # Set if the command should be sent again; for a rewind, from this offset.


def move(queues: Queues, queue: Queue, command: Move) -> Progress:
    choices = _by_id(queue, command.ids) if command.state is None else _by_state(queue, command)
    targets = [_target(queues, queue, command, shelf, span) for shelf, _, span, _ in choices]
    sizes: dict[Queue, list[int]] = {}
    for target, (_, _, span, chosen) in zip(targets, choices, strict=True):
        if target and target is not queue:
            sizes.setdefault(target, []).extend(
                size for size, go in zip(span.sizes, chosen, strict=True) if go
            )
    for target, arriving in sizes.items():
        if not fits(target, arriving):
            raise BrokerError(Code.QUEUE_FULL, f"queue {target.row.name!r} has no room for these messages")
    _check_room_for_own_messages(queue, choices, targets)
    if queue.step.version >= 2:  # Delayed messages have kept it from expiring, and may be leaving now.
        queue.row.used_at = queue.step.service_time
    # All leave their shelves first: letting go of an order key moves other messages.
    taken = [shelf.take_chosen(key, span, chosen) for shelf, key, span, chosen in choices]
    count = 0
    for target, runs in zip(targets, taken, strict=True):
        for run in runs:
            count += len(run.ids)
            if target:
                trail = run.marks.trail if target is queue else None
                move_in(target, run, trail, run.marks.redelivered)
            else:
                queue.row.counters.discarded += len(run.ids)
            queue.forget(run)
    queue.touch()
    return Progress(count, 0 if command.state and count else None)


def _check_room_for_own_messages(queue: Queue, choices: list[_Choice], targets: list[Queue | None]) -> None:
    """Parked and delayed messages take room once they are ready, and must not make the queue drop heads."""
    if queue.step.version < 2 or not queue.limited or queue.refuses_when_full():
        return
    sizes = [
        size
        for target, (shelf, _, span, chosen) in zip(targets, choices, strict=True)
        if target is queue and shelf in (queue.parked, queue.delayed)
        for size in compress(span.sizes, chosen)
    ]
    free_count, free_bytes = queue.room()
    if sizes and (len(sizes) > free_count or sum(sizes) > free_bytes):
        text = f"{len(sizes)} more messages would exceed the length limit of queue {queue.row.name!r}"
        raise BrokerError(Code.QUEUE_FULL, f"{text}: redrive fewer by id, or raise the limit")


def _by_id(queue: Queue, ids: list[int]) -> list[_Choice]:
    missing, wanted = set(ids), frozenset(ids)
    choices = []
    for shelf in map(queue.shelf, STATES):
        for key, span in shelf.overlapping(sorted(missing)):
            choices.append((shelf, key, span, [message in wanted for message in span.ids]))
            missing.difference_update(span.ids)
    if missing:
        text = f"message {min(missing)} of queue {queue.row.name!r} is gone, or a consumer holds it"
        raise BrokerError(Code.NOT_FOUND, text)
    return sorted(choices, key=lambda choice: choice[2].ids[0])


def _by_state(queue: Queue, command: Move) -> list[_Choice]:
    shelf = queue.shelf(command.state or "")
    choices, room = [], limits.CHOSEN_MESSAGES
    for head, _ in list(shelf.heads()):
        for key, span in shelf.spans.items(head, page_rows=64):
            if room <= 0 or key >> ID_BITS != head >> ID_BITS or span.ids[0] >= command.before:
                break
            end = min(command.before, span.ids[0] + room)
            choices.append((shelf, key, span, [message < end for message in span.ids]))
            room -= len(span.ids)
    return choices


def _target(queues: Queues, queue: Queue, command: Move, shelf: Shelf, span: Span) -> Queue | None:
    if command.action == "delete":
        return None
    if command.target is not None:
        return queues.find(command.target)
    if shelf is queue.parked or shelf is queue.delayed:
        return queue
    if span.marks.trail is None:
        text = (
            f"message {span.ids[0]} of queue {queue.row.name!r} is no dead letter: name a queue to move it to"
        )
        raise BrokerError(Code.CONFLICT, text)
    return queues.find(span.marks.trail.deaths[0].queue)


def rewind(queue: Queue, sessions: Sessions, command: Rewind) -> Progress:
    """Make retained messages ready again, in their old places, except those that the queue still has."""
    if queue.settings.type == "stream":
        text = f"queue {command.queue!r} is a stream: read it again with x-stream-offset"
        raise BrokerError(Code.CONFLICT, text)
    if not queue.retains:
        text = f"queue {command.queue!r} retains nothing: set x-max-age or x-retention-bytes on it"
        raise BrokerError(Code.CONFLICT, text)
    offset = queue.history.offset_of(command.position, command.before)
    present = {message for _, held in sessions.held_from(queue) for message in held.span.ids}
    count = 0
    while queue.step.budget > 0:
        span = queue.history.read(offset, limits.CHOSEN_MESSAGES)
        if span is None or span.ids[0] >= command.before:
            return Progress(count, None)
        span = span.cut(0, command.before - span.ids[0])
        offset = span.ids[-1] + 1
        for shelf in map(queue.shelf, STATES):
            present.update(message for _, found in shelf.overlapping(span.ids) for message in found.ids)
        for is_present, run in span.runs([message in present for message in span.ids]):
            if not is_present:
                queue.step.references.retain(run)
                queue.ready.add(run.marked(redelivered=True))
                queue.touch()
                count += len(run.ids)
        queue.step.budget -= 8 + len(span.ids) // 8
    return Progress(count, offset)
