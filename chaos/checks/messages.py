"""What is promised of each message."""

from collections.abc import Iterable, Iterator

from chaos.checks import check
from chaos.history import Confirmed, Copy, History, Requested


@check
def nothing_lost(history: History) -> Iterator[str]:
    """A confirmed message stays in each of its queues until a consumer acks it.

    Being delivered is not enough: one that was requeued, or whose consumer died, must come again.
    The same holds for an unconfirmed message, once a consumer has seen it.
    """
    acked = {
        copy
        for request in history.requests.values()
        if request.request not in history.rolled_back
        for copy in request.acks
    }
    for copy, seen in history.arrivals(history.messages.values()).items():
        if seen and copy not in acked:
            yield f"{copy} was delivered, never acked, and did not come back"
        elif not seen and copy.message in history.confirmed:
            yield f"{copy} was confirmed and never delivered"


@check
def nothing_invented(history: History) -> Iterator[str]:
    """Every delivery is a message that was published to that queue, with its body and headers unaltered."""
    for delivery in history.deliveries:
        message = history.messages.get(delivery.copy.message)
        if message is None:
            yield f"{delivery.copy} was never published"
        elif message.queues and delivery.copy.queue not in message.queues:
            yield f"{delivery.copy} was published to {', '.join(message.queues)}"
        elif delivery.digest != message.digest:
            yield f"{delivery.copy} reached {delivery.session.session} altered"
        elif history.request_of[message.id].request in history.rolled_back:
            yield f"{delivery.copy} was rolled back"


def overtaken(history: History, seen: Iterable[tuple[str, Copy]]) -> Iterator[str]:
    """Takes who saw each copy, in the order that they did.

    A publish that was unconfirmed when its connection failed may land after the next connection's.
    """
    position = {message: index for index, message in enumerate(history.messages)}
    newest: dict[tuple[str, str, str], str] = {}
    for reader, copy in seen:
        queue, message = copy
        if message not in position:
            continue
        session = history.request_of[message].session
        stream = reader, queue, history.sessions[session].client
        ahead = newest.setdefault(stream, message)
        if position[message] >= position[ahead]:
            newest[stream] = message
        elif message in history.confirmed or session == history.request_of[ahead].session:
            yield f"{copy} reached {reader} after {ahead}"


@check
def publisher_order(history: History) -> Iterator[str]:
    """Each consumer gets first deliveries in the order in which their publisher sent them."""
    firsts = (each for each in history.deliveries if not each.redelivered)
    return overtaken(history, ((each.session.client, each.copy) for each in firsts))


@check
def repeats_marked(history: History) -> Iterator[str]:
    """Every repeat of one publish is marked redelivered.

    A frozen node may hand over the first delivery late, so order counts only within one consumer.
    """
    for copy, deliveries in history.deliveries_of.items():
        unmarked = [delivery for delivery in deliveries if not delivery.redelivered]
        if len(unmarked) > 1:
            yield f"{copy} came unmarked to {' and '.join(each.session.session for each in unmarked)}"
        elif unmarked:
            client = unmarked[0].session.client
            if next(each for each in deliveries if each.session.client == client).redelivered:
                yield f"{copy} came unmarked to {client}, which had seen it before"


@check
def acks_final(history: History) -> Iterator[str]:
    """A message is not delivered again after an ack that the protocol confirmed.

    An older delivery may still be on its way to another consumer. That one's ack must then fail.
    """
    first: dict[Copy, tuple[Requested, Confirmed]] = {}
    for confirm in sorted(history.confirms.values(), key=lambda confirm: confirm.at):
        request = history.requests[confirm.request]
        for copy in request.acks:
            if copy in first:
                yield f"{copy} was acked by {first[copy][0].session} and again by {request.session}"
            first.setdefault(copy, (request, confirm))
    for copy, (request, confirm) in first.items():
        for delivery in history.deliveries_of.get(copy, ()):
            same_session = delivery.session.session == request.session
            if (delivery.at if same_session else delivery.session.at) > confirm.at:
                yield f"{copy} reached {delivery.session.session} after {request.session} acked it"
