"""The deliveries that a transaction is about to settle. They are looked up only if admission needs them."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from msgspec import structs

from leveret.machine.queues.session import Held, SessionRow, take_held
from leveret.machine.step import Step
from leveret.model.commands import Outcome, Settle
from leveret.model.message import find_deduplication_id

SessionDelivery = tuple[int, Held]  # With the id of its session.


class PendingSettlements:
    def __init__(self, step: Step, sessions: dict[int, SessionRow], settlements: list[Settle]) -> None:
        self._step = step
        self._sessions = sessions
        self._settlements = settlements

    def _find_deliveries(self, *outcomes: Outcome) -> Iterator[SessionDelivery]:
        for settlement in self._settlements:
            if settlement.outcome in outcomes and (session := self._sessions.get(settlement.session)):
                scratch_session = structs.replace(session, held=session.held.copy())
                for held in take_held(scratch_session, settlement.tags):
                    yield settlement.session, held

    @cached_property
    def acked_deliveries(self) -> list[SessionDelivery]:
        return list(self._find_deliveries(Outcome.ACK))

    @cached_property
    def removed_id_counts(self) -> Counter[bytes]:
        """How many messages with each deduplication id leave their queues."""
        return Counter(
            find_deduplication_id(message.properties)
            for _, held in self._find_deliveries(Outcome.ACK, Outcome.REJECT)
            if not held.replayed
            for message in self._step.messages(held.span.record, held.span.slots)
        )
