"""The HTTP API, a module for each kind of object. docs/http-api.md lists the paths."""

from leveret.management.api import (
    bindings,
    clients,
    cluster,
    definitions,
    exchanges,
    health,
    limits,
    messages,
    policies,
    queues,
    users,
    vhosts,
)

_PARTS = (
    bindings,
    clients,
    cluster,
    definitions,
    exchanges,
    health,
    limits,
    messages,
    policies,
    queues,
    users,
    vhosts,
)
ROUTES = [route for part in _PARTS for route in part.routes]
