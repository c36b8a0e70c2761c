"""Which queues a message goes to. Answers are remembered until a queue, exchange or binding changes."""

from collections.abc import Iterable, Sequence

from leveret.machine.exchanges.topology import Topology
from leveret.machine.policies import Policies
from leveret.machine.queues.queue import Queue
from leveret.machine.queues.registry import Queues
from leveret.model.errors import Code
from leveret.model.properties import Properties

_REMEMBERED_KEYS = 50_000
_REMEMBERED_TARGETS = 500_000
_UNREAD = Properties()


class Route:
    """One object stands for one set of queues, so messages are grouped by it cheaply."""

    __slots__ = ("failure", "queues")

    def __init__(self, queues: Sequence[Queue] = (), failure: Code | None = None) -> None:
        self.queues = queues
        self.failure = failure


NO_EXCHANGE = Route(failure=Code.NOT_FOUND)
INTERNAL = Route(failure=Code.FORBIDDEN)
UNROUTABLE = Route(failure=Code.UNROUTABLE)
DEPENDS = Route()  # On the message's properties.


class Router:
    def __init__(self, topology: Topology, queues: Queues, policies: Policies) -> None:
        self._topology = topology
        self._queues = queues
        self._policies = policies
        self.forget()

    def forget(self) -> None:
        self.by_key: dict[tuple[str, str], Route] = {}
        self._by_names: dict[frozenset[str], Route] = {frozenset(): UNROUTABLE}
        self._targets = 0

    def published(self, exchange: str, key: str) -> Route:
        """The route of a client's message. If it `DEPENDS`, ask `route`."""
        route = self.by_key.get((exchange, key))
        if route is None:
            found = self._topology.exchanges.get(exchange)
            route = INTERNAL if found and found.row.internal else self.route(exchange, (key,), None)
            if len(self.by_key) > _REMEMBERED_KEYS:
                self.by_key = {}
            self.by_key[exchange, key] = route
        return route

    def route(self, exchange: str, keys: Sequence[str], properties: Properties | None) -> Route:
        exchanges = self._topology.exchanges
        if exchange not in exchanges:
            return NO_EXCHANGE
        names: set[str] = set()
        pending, visited = [exchange], {exchange}
        while pending:
            name = pending.pop()
            if not name:
                names.update(key for key in keys if key in self._queues.by_name)
                continue
            current = exchanges[name]
            if properties is None and current.matcher.reads_properties:
                return DEPENDS
            onward, matched = [], False
            for key in keys:
                for binding in current.matcher.match(key, properties or _UNREAD):
                    matched = True
                    if binding.to_exchange:
                        onward.append(binding.destination)
                    else:
                        names.add(binding.destination)
            if not matched:
                alternate = current.arguments.get(
                    "alternate-exchange", self._policies.alternate_exchange(name)
                )
                onward = [alternate] if alternate in exchanges else []
            for following in onward:
                if following not in visited:
                    visited.add(following)
                    pending.append(following)
        return self._shared(names)

    def _shared(self, names: Iterable[str]) -> Route:
        key = frozenset(names)
        route = self._by_names.get(key)
        if route is None:
            if self._targets > _REMEMBERED_TARGETS:
                self.forget()
            self._targets += len(key) + 8
            route = self._by_names[key] = Route([self._queues.by_name[name] for name in sorted(key)])
        return route
