"""Keeps a delayed message that no binding of its `x-delayed-message` exchange matches yet.

RabbitMQ's plugin routes such a message when it is due, so a binding that is added meanwhile gets it. Here the
message waits in a queue of the exchange, whose TTL of 0 dead-letters it back to the exchange once it is due.
"""

from leveret.machine.exchanges.exchange import DELAYED
from leveret.machine.exchanges.topology import Topology
from leveret.machine.queues.registry import Queues
from leveret.machine.router import Route, Router
from leveret.model.commands import DeclareQueue
from leveret.model.errors import Code
from leveret.model.fields import encode_table, typed_table
from leveret.model.names import get_pending_route_queue_name

_IDLE_EXPIRY_MS = 1000


class PendingRoutes:
    def __init__(self, topology: Topology, queues: Queues, router: Router) -> None:
        self._topology = topology
        self._queues = queues
        self._router = router

    def open_route(self, exchange: str) -> Route | None:
        """None for an exchange of another type. The publisher hears of no route, as from the plugin."""
        if self._topology.exchanges[exchange].row.type != DELAYED:
            return None
        name = get_pending_route_queue_name(exchange)
        arguments = {
            "x-queue-type": "classic",
            "x-message-ttl": 0,
            "x-dead-letter-exchange": exchange,
            "x-expires": _IDLE_EXPIRY_MS,
        }
        if name not in self._queues.by_name:
            self._queues.declare(0, DeclareQueue(0, name, arguments=encode_table(typed_table(arguments))))
            self._router.forget()
        return Route([self._queues.by_name[name]], Code.UNROUTABLE)
