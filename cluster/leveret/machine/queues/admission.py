"""Which published messages a queue accepts, drops as duplicates, or refuses.

`plan_admission` decides without publishing anything, and `apply_admission` carries the decision out. A
plain publish does one after the other. A transaction plans for all of its queues first, and applies the
plans only if none refuses a message. Both therefore follow the same rule.
"""

from collections import Counter
from typing import NamedTuple

from leveret.machine.queues.deduplication import Seen
from leveret.machine.queues.intake import Arrival, accept, dispatch_unless_paused, fits, refuse_messages
from leveret.machine.queues.pending_settlements import PendingSettlements
from leveret.machine.queues.queue import Queue
from leveret.machine.queues.room_forecast import RoomForecast
from leveret.model.message import Traits


class Admission(NamedTuple):
    runs: list[Arrival]  # The accepted messages.
    needs_dispatch: bool = False  # Each run fits only after consumers have taken what they can.
    new_ids: list[bytes] | None = None
    duplicate_count: int = 0
    refused: Arrival | None = None


class _DuplicateFilter:
    """A republished copy of a delivery is a duplicate only of another copy of that delivery."""

    def __init__(
        self, queue: Queue, traits: list[Traits], seen: Seen, settlements: PendingSettlements | None
    ) -> None:
        self._ids = [one.deduplication_id for one in traits]
        self._copy_ids = [one.deduplication_id + one.deduplication_source for one in traits]
        self._known_ids = seen.find_known(queue.id, {*self._ids, *self._copy_ids})
        self._settlements = settlements
        self._accepted_counts = Counter[bytes]()
        self.new_ids: list[bytes] = []

    def is_duplicate(self, index: int) -> bool:
        if self._copy_ids[index] not in self._known_ids:
            return False
        # A transaction that removes a message with this id replaces it, so the copy must not be dropped.
        one, settlements = self._ids[index], self._settlements
        return settlements is None or self._accepted_counts[one] >= settlements.removed_id_counts[one]

    def record_accepted(self, index: int) -> None:
        if self._settlements:
            self._accepted_counts[self._ids[index]] += 1
        for one in self._ids[index], self._copy_ids[index]:
            if one and one not in self._known_ids:
                self._known_ids.add(one)
                self.new_ids.append(one)

    def accept_all(self) -> bool:
        """The fast path, for distinct new ids of messages that are not copies. False if it does not apply."""
        ids = [one for one in self._ids if one]
        if self._known_ids or self._ids != self._copy_ids or len(set(ids)) < len(ids):
            return False
        self.new_ids = ids
        return True


def plan_admission(
    queue: Queue, arrival: Arrival, seen: Seen, settlements: PendingSettlements | None = None
) -> Admission:
    """`settlements` are those of the transaction. Its acks are applied before the plan is."""
    traits, duplicates, room = arrival.traits, None, None
    if traits and any(one.deduplication_id for one in traits):
        duplicates = _DuplicateFilter(queue, traits, seen, settlements)
    if queue.limited and not fits(queue, arrival.sizes):
        dispatch_unless_paused(queue)
        room = RoomForecast(queue, arrival, settlements.acked_deliveries if settlements else [])
    elif duplicates is None:
        return Admission([arrival])
    elif duplicates.accept_all():
        return Admission([arrival], new_ids=duplicates.new_ids)
    runs: list[list[int]] = [[]]
    refused: list[int] = []
    duplicate_count = 0
    for index in range(len(arrival.slots)):
        if duplicates and duplicates.is_duplicate(index):
            duplicate_count += 1
            continue
        if room and not room.reserve_room(index):
            # The earlier messages may go straight to consumers, as they would if published one at a time.
            room.forecast_dispatch()
            if runs[-1]:
                runs.append([])
            if not room.reserve_room(index):
                refused.append(index)
                continue
        runs[-1].append(index)
        if duplicates:
            duplicates.record_accepted(index)
    return Admission(
        [arrival.pick(run) for run in runs],
        room is not None,
        duplicates.new_ids if duplicates else None,
        duplicate_count,
        arrival.pick(refused) if refused else None,
    )


def apply_admission(queue: Queue, admission: Admission, seen: Seen) -> None:
    queue.touch()
    queue.row.counters.deduplicated += admission.duplicate_count
    if admission.new_ids:
        seen.add_ids(queue.id, admission.new_ids, queue.settings.deduplication_window)
    for run in admission.runs:
        if admission.needs_dispatch:
            dispatch_unless_paused(queue)
        if run.slots:
            accept(queue, run)
    if admission.refused:
        refuse_messages(queue, admission.refused)
