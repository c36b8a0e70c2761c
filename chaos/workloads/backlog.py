"""Bodies that live through every snapshot and damaged disk, and at the end are read through every node."""

from functools import partial

from chaos.roles import consume, publish
from chaos.session import Draft, Route, Session
from chaos.workloads import WORKLOADS, Role, Workload
from chaos.workloads.fanout import declare_fanout

# Longer than a run and shorter than the larger clock jumps, which must not expire the backlog.
ARGUMENTS = {"x-message-ttl": 12 * 3600 * 1000}


async def archive(session: Session, route: Route) -> None:
    await session.publish([Draft(route, 200)] * 20 + [Draft(route, 300_000)])
    await publish(session, route, every=1, sizes=(200, 200, 3000, 20_000), most=3)


def roles(node: int, nodes: list[int]) -> list[Role]:
    route = Route.fanout("backlog", nodes)
    historian = Role("historian", partial(consume, queue=route.queues[node - 1]), while_faults=False)
    archivist = Role("archivist", partial(archive, route=route), while_draining=False)
    return [historian, archivist] if node <= 2 else [historian]


WORKLOADS.add("backlog", Workload(partial(declare_fanout, "backlog", arguments=ARGUMENTS), roles, soak=False))
