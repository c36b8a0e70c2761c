"""The catalog's layout and the plan of moves together, on seeded histories."""

import random
from contextlib import suppress

import pytest

from leveret.machine import catalog_commands as commands
from leveret.machine.catalog_layout import Layout
from leveret.machine.rows import Rows
from leveret.model.errors import BrokerError
from leveret.node.balance import MOVES_AT_ONCE, next_leader, next_move
from tests.machine.test_catalog import Stored


def founded(nodes, vhosts, rows=None):
    layout = Layout(rows or Rows(Stored()))
    layout.found({node: f"{node}@0" for node in nodes})
    for number in range(vhosts):
        layout.create(str(number), ())
    return layout


def steps(layout, up):
    """All that the nodes might propose now."""
    found = [move] if (move := next_move(layout, up)) else []
    for vhost in layout.vhosts.values():
        if not vhost.settled:
            found.append(commands.Settled(vhost.group, vhost.version))
        else:
            found += [commands.Release(vhost.group, vhost.version, node) for node in vhost.leaving]
    load = layout.load()
    return found + [commands.Retire(node) for node in sorted(layout.roster.departing) if not load[node]]


def replicas(layout):
    return {
        (vhost.group, layout.replica_id(vhost, node))
        for vhost in layout.vhosts.values()
        for node in vhost.nodes + vhost.leaving
    }


@pytest.mark.parametrize("seed", range(30))
def test_any_history_ends_even_and_no_deleted_replica_returns(seed):
    rng, rows = random.Random(seed), Rows(Stored())
    layout = founded("abc", 10, rows)
    deleted, delayed = set(), []

    def do(command):
        before = replicas(layout)
        with suppress(BrokerError):
            layout.execute(command)
        deleted.update(before - replicas(layout))
        assert not deleted & replicas(layout)
        assert all(vhost.nodes for vhost in layout.vhosts.values())

    for turn in range(1, 300):
        node, other = rng.sample("abcdef", 2)
        operations = [
            commands.AddNode(node, "host", rng.choice(["", other])),
            commands.Admit(node, f"{node}@{turn}"),
            commands.DrainNode(node, rng.random() < 0.5),
            commands.RemoveNode(node),
        ]
        delayed += steps(layout, layout.roster.members)[:3]
        do(rng.choice(operations if rng.random() < 0.3 or not delayed else delayed[-20:]))

    for node in list(layout.roster.addresses):
        do(commands.Admit(node, f"{node}@last"))
        if node not in layout.roster.removing or not layout.roster.active:
            do(commands.DrainNode(node, False))
    for _ in range(1000):
        for step in (remaining := steps(layout, layout.roster.members))[:1]:
            do(step)
    assert not remaining and not layout.roster.removing
    load = [layout.load()[node] for node in layout.roster.members]
    assert sum(load) == 10 * min(3, len(load))
    assert max(load) - min(load) <= 1
    loaded = Layout(Rows(Stored(rows.freeze())))
    assert (loaded.roster, loaded.vhosts) == (layout.roster, layout.vhosts)


def test_only_a_few_replicas_move_at_once():
    layout = founded("abc", 20)
    for command in (commands.AddNode("d", "host"), commands.Admit("d", "d@0")):
        layout.execute(command)
    while move := next_move(layout, "abcd"):
        layout.execute(move)
    assert layout.load()["d"] == MOVES_AT_ONCE


def test_node_that_is_down_keeps_its_replicas_and_is_chosen_last():
    layout = founded("abcd", 4)
    assert next_move(layout, "bcd") is None
    layout.create("new", ["a"])
    assert layout.vhosts["new"].nodes == ["b", "c", "d"]


def test_leadership_moves_only_to_even_out_or_to_leave():
    assert next_leader(1, {"b": 0, "c": 0}, must_leave=False) is None
    assert next_leader(3, {"b": 2, "c": 1}, must_leave=False) == "c"
    assert next_leader(1, {"b": 5}, must_leave=True) == "b"
    assert next_leader(1, {}, must_leave=True) is None
