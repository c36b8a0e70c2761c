"""Admission under machine version 1, so that a log of that version replays as it was written."""

from leveret.machine.queues.deduplication import Seen
from leveret.machine.queues.intake import Arrival, accept, fits, refuse_messages
from leveret.machine.queues.queue import Queue


def offer_messages(queue: Queue, arrival: Arrival, seen: Seen) -> list[int]:
    """Publish to a queue, and return the slots that it refused."""
    if fits(queue, arrival.sizes):
        _accept_new_messages(queue, arrival, seen)
        return []
    accepted: list[int] = []
    refused: list[int] = []
    count, size = _dispatch_and_get_room(queue)
    for index, body_size in enumerate(arrival.sizes):
        if (count < 1 or size < body_size) and accepted:
            _accept_new_messages(queue, arrival.pick(accepted), seen)
            accepted, (count, size) = [], _dispatch_and_get_room(queue)
        if count >= 1 and size >= body_size:
            accepted.append(index)
            count, size = count - 1, size - body_size
        elif arrival.traits and seen.find_known(queue.id, [arrival.traits[index].deduplication_id]):
            queue.row.counters.deduplicated += 1
            queue.touch()
        else:
            refused.append(index)
    if accepted:
        _accept_new_messages(queue, arrival.pick(accepted), seen)
    if refused:
        refuse_messages(queue, arrival.pick(refused))
    return [arrival.slots[index] for index in refused]


def _dispatch_and_get_room(queue: Queue) -> tuple[int, int]:
    if not queue.row.paused:
        queue.dispatch()
    return queue.room()


def _accept_new_messages(queue: Queue, arrival: Arrival, seen: Seen) -> None:
    queue.touch()
    ids = [one.deduplication_id for one in arrival.traits or ()]
    if not any(ids):
        accept(queue, arrival)
        return
    known_ids, new_indexes = seen.find_known(queue.id, ids), []
    for index, one in enumerate(ids):
        if not one or one not in known_ids:
            known_ids.add(one)
            new_indexes.append(index)
    new_ids = [ids[index] for index in new_indexes if ids[index]]
    seen.add_ids(queue.id, new_ids, queue.settings.deduplication_window)
    queue.row.counters.deduplicated += len(ids) - len(new_indexes)
    if new_indexes:
        accept(queue, arrival.pick(new_indexes))
