"""Which replica should move next, and which leadership. Nothing here acts."""

from collections import Counter
from collections.abc import Collection, Mapping

from leveret.machine.catalog_commands import Place, Placement
from leveret.machine.catalog_layout import Layout

MOVES_AT_ONCE = 3  # Each may stream a snapshot, at the cost of the clients.
_UNEVEN = 2  # A smaller difference would only change sides.


def next_move(layout: Layout, up: Collection[str]) -> Place | None:
    """What operators asked for comes before evenness. A node that is merely down keeps its replicas."""
    vhosts = sorted(layout.vhosts.values(), key=lambda vhost: vhost.group)
    departing = layout.roster.departing
    moving = [vhost for vhost in vhosts if not vhost.settled and departing.isdisjoint(vhost.nodes)]
    if sum(all(node in up for node in vhost.nodes) for vhost in moving) >= MOVES_AT_ONCE:
        return None
    load = layout.load()
    takers = sorted(
        (node for node in layout.roster.active if node in up), key=lambda node: (load[node], node)
    )
    for plan in (_needed, _evener):
        for vhost in vhosts:
            # A move to a node that has died never settles, and removing that node is the way out.
            if vhost.settled or not departing.isdisjoint(vhost.nodes):
                spare = [node for node in takers if node not in vhost.nodes]
                if nodes := plan(layout, vhost, spare, load, up):
                    return Place(vhost.group, vhost.version, sorted(nodes))
    return None


def _needed(
    layout: Layout, vhost: Placement, spare: list[str], load: Counter[str], up: Collection[str]
) -> set[str] | None:
    roster, nodes = layout.roster, set(vhost.nodes)
    if departing := nodes & roster.departing:
        return nodes - departing | set(spare[: max(0, vhost.replicas - len(nodes - departing))])
    if len(nodes) > vhost.replicas:
        return nodes - {
            max(nodes, key=lambda node: (node not in up, node in roster.draining, load[node], node))
        }
    if spare and len(nodes) < vhost.replicas:
        return nodes | set(spare[: vhost.replicas - len(nodes)])
    if spare and (draining := nodes.intersection(roster.draining)):
        return nodes - {min(draining)} | {spare[0]}
    return None


def _evener(
    layout: Layout, vhost: Placement, spare: list[str], load: Counter[str], up: Collection[str]
) -> set[str] | None:
    if not spare or layout.roster.removing or not all(node in up for node in vhost.nodes):
        return None
    busiest = max(vhost.nodes, key=lambda node: (load[node], node))
    return set(vhost.nodes) - {busiest} | {spare[0]} if load[busiest] - load[spare[0]] >= _UNEVEN else None


def next_leader(leading: int, others: Mapping[str, int], must_leave: bool) -> str | None:
    """Who should take one group from a node that leads `leading`, given how many the other voters lead."""
    idlest = min(others, key=lambda node: (others[node], node), default=None)
    return idlest if idlest and (must_leave or leading - others[idlest] >= _UNEVEN) else None
