"""Deliveries into responses, and settlements out of requests."""

from typing import Any

from leveret.broker.deliveries import Deliveries
from leveret.broker.tags import merged, ranges_of
from leveret.model.commands import Outcome, TagRange
from leveret.model.errors import BrokerError, Code
from leveret.model.limits import MiB
from leveret.rpc.properties import TO_API
from leveret.v1.messaging_pb2 import Settlement

RESPONSE_BYTES = MiB

_OUTCOMES = {
    Settlement.OUTCOME_ACK: Outcome.ACK,
    Settlement.OUTCOME_REQUEUE: Outcome.REQUEUE,
    Settlement.OUTCOME_REJECT: Outcome.REJECT,
    Settlement.OUTCOME_RELEASE: Outcome.RELEASE,
}
_ENVELOPE_BYTES = 200  # Over a third of the most it can be, so a response stays under 4 MiB.


def write_deliveries(
    deliveries: Deliveries, start: int, response: Any, size: int, room: int
) -> tuple[int, int]:
    """Adds messages from `start` on, while `size` stays within `room`. Returns the new `start` and `size`."""
    add, tag = response.deliveries.add, deliveries.first_tag + start
    redelivered, failures = deliveries.redelivered, deliveries.delivery_count
    for message in deliveries.messages[start:]:
        properties = TO_API[message.properties]
        grown = size + len(message.body) + len(properties) + _ENVELOPE_BYTES
        if grown > room and size:
            break
        size = grown
        delivery = add()
        delivery.routing_key, delivery.body, delivery.tag = message.key, message.body, tag
        if message.exchange:
            delivery.exchange = message.exchange
        if properties:
            delivery.properties = properties
        if redelivered or failures:
            delivery.redelivered, delivery.delivery_count = redelivered, failures
        tag += 1
    return tag - deliveries.first_tag, size


def read_settlement(settlement: Settlement) -> tuple[list[TagRange], Outcome]:
    if settlement.outcome not in _OUTCOMES:
        raise BrokerError(Code.INVALID, f"{settlement.outcome} is not an outcome")
    ranges = [(each.first, each.last) for each in settlement.ranges]
    return merged(ranges + ranges_of(settlement.tags)), _OUTCOMES[settlement.outcome]


def read_session(session: int) -> int:
    if not 0 < session < 1 << 63:
        raise BrokerError(
            Code.INVALID, f"{session} is not a session: use the one that came with the deliveries"
        )
    return session
