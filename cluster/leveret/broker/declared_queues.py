"""The queues that listings, totals and metrics report."""

from leveret.machine.queues.queue import Queue
from leveret.machine.virtual_host import VirtualHost
from leveret.model.errors import BrokerError, Code
from leveret.model.names import is_reply_queue


def list_declared_queues(host: VirtualHost) -> list[Queue]:
    """Every queue of `host` except those that implement direct reply-to."""
    return [queue for name, queue in host.queues.by_name.items() if not is_reply_queue(name)]


def count_consumers(host: VirtualHost) -> int:
    """Without the consumers of direct reply-to."""
    return sum(len(queue.consumers.all) for queue in list_declared_queues(host))


def refuse_reply_queue(name: str, code: Code = Code.NOT_FOUND) -> None:
    if is_reply_queue(name):
        raise BrokerError(code, f"{name!r} is a direct reply-to address, not a queue: only publish to it")
