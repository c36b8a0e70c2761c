"""A fanout that every node publishes to and reads over HTTP. Another protocol publishes to it too."""

from functools import partial

from chaos.roles import consume, publish
from chaos.session import Route
from chaos.workloads import WORKLOADS, Role, Workload
from chaos.workloads.fanout import declare_fanout


def roles(node: int, nodes: list[int]) -> list[Role]:
    route = Route.fanout("web", nodes)
    post, read = (
        partial(publish, route=route, every=0.5, most=4),
        partial(consume, queue=route.queues[node - 1]),
    )
    over_http = [
        Role("poster", post, while_draining=False, protocol="http"),
        Role("browser", read, protocol="http"),
        Role("syndicator", post, while_draining=False),
    ]
    return over_http if node == nodes[0] else over_http[:2]


WORKLOADS.add("web", Workload(partial(declare_fanout, "web"), roles, soak=True))
