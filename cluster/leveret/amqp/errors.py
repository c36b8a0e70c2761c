"""RabbitMQ's reply code for each thing that can go wrong."""

import logging

from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Table, decode_table
from leveret.wire.amqp.frames import AmqpError, Reply
from leveret.wire.amqp.methods import Method
from leveret.wire.amqp.reader import Event, Publishes, Settlements

log = logging.getLogger(__name__)

_REPLIES = {
    Code.NOT_FOUND: Reply.NOT_FOUND,
    Code.FORBIDDEN: Reply.ACCESS_REFUSED,
    Code.LOGIN_REFUSED: Reply.ACCESS_REFUSED,
    Code.LOCKED: Reply.RESOURCE_LOCKED,
    Code.UNAVAILABLE: Reply.CONNECTION_FORCED,
}


def as_amqp(error: Exception, method: str = "") -> AmqpError:
    if isinstance(error, AmqpError):
        error.method = error.method or method
        return error
    if isinstance(error, BrokerError):
        return AmqpError(_REPLIES.get(error.code, Reply.PRECONDITION_FAILED), error.text, method)
    log.error("failed to handle %s", method or "a frame", exc_info=error)
    return AmqpError(Reply.INTERNAL_ERROR, "the node's log has the details", method)


def method_of(event: Event) -> str:
    if isinstance(event, Method | Settlements):
        return event.name
    return "basic.publish" if isinstance(event, Publishes) else ""


def read_table(data: bytes) -> Table:
    try:
        return decode_table(data)
    except BrokerError as error:
        raise AmqpError(Reply.SYNTAX_ERROR, error.text) from None
