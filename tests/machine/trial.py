"""Runs one random program. `python -m tests.machine.trial FIRST LAST` runs many, and prints their digest."""

import hashlib
import sys
from collections import Counter
from contextlib import ExitStack
from random import Random
from unittest.mock import patch

from leveret.machine import rows, step
from leveret.machine.entries import Tick
from leveret.machine.queues import queue as queue_module
from leveret.machine.queues.session import credit
from leveret.machine.rows import Kind
from leveret.model import commands as c
from leveret.model import limits
from leveret.model.names import BUILT_IN_EXCHANGES
from tests.machine.comparison import Comparison
from tests.machine.programs import Program
from tests.machine.rig import Replica, Rig

_LASTING = {Kind.HEADER, Kind.HOST}


def _outcome(applied):
    return repr((applied.results, applied.effects, applied.effects_before))


class Twins(Rig):
    """Two replicas of one log, which checkpoint and restart at different moments."""

    def __init__(self, seed):
        self._random = Random(seed)
        self._twin = Replica()
        self.digest = hashlib.sha256()
        self.entries = []
        super().__init__()

    def append(self, payload, messages):
        applied = super().append(payload, messages)
        assert _outcome(self._twin.append(payload, messages)) == _outcome(applied)
        self.digest.update(_outcome(applied).encode())
        self.entries.append(applied)
        for replica in (self, self._twin):
            events = [replica.begin_checkpoint, replica.write_checkpoint, replica.finish_checkpoint]
            self._random.choices([*events, replica.checkpoint, replica.restart, list], [3, 1, 3, 1, 1, 15])[
                0
            ]()
        assert self._twin.host.due() == self.host.due()
        return applied

    def take_entries(self):
        self.catch_up()
        entries, self.entries = self.entries, []
        return entries

    def check_rows(self):
        self.checkpoint()
        self._twin.checkpoint()
        assert self.disk.rows == self._twin.disk.rows
        self.digest.update(repr(sorted(self.disk.rows.items())).encode())
        self.check_references()


def _check_nothing_is_stranded(rig):
    for name, queue in rig.host.queues.by_name.items():
        ready, held = rig.found(name, "ready"), rig.found(name, "held")
        retrying = [one for one in rig.found(name, "delayed") if one.span.marks.redelivered]
        in_flight = [key for one in held + retrying if (key := _key(one))]
        assert len(in_flight) == len(set(in_flight)), "two messages of one key are in flight"
        assert {*map(_key, rig.found(name, "waiting"))} <= {*in_flight, *map(_key, ready)}
        takers = [taker for taker in queue.consumers.all.values() if taker[1].offset is None]
        if ready and not queue.row.paused and not queue.settings.single_active_consumer:
            assert all(credit(*taker) <= 0 for taker in takers), "a consumer waits beside a ready message"
        for one in ready + rig.found(name, "waiting"):
            assert not one.span.expires or one.span.expires[one.place] > rig.now
        assert all(one.due > rig.now for one in rig.found(name, "delayed"))


def _key(found):
    return found.span.keys and found.span.keys[found.place]


def check_no_row_leaks(rig):
    host = rig.host
    lease = rig.open_lease("last")
    for other in [one for one in host.leases if one != lease]:
        rig.end_lease(other)
    commands = [c.DeleteQueue(1, name) for name in rig.host.queues.by_name]
    commands += [
        c.DeleteExchange(name) for name in rig.host.topology.exchanges if name not in BUILT_IN_EXCHANGES
    ]
    commands += [c.DeletePolicy(one.name, one.operator) for one in rig.host.policies.all]
    for command in commands:
        rig.catch_up()
        rig.batch([command], lease=lease)
    rig.end_lease(lease)
    rig.wait(limits.MAX_DURATION_MS + limits.PUBLISHER_MEMORY_MS)
    rig.check_rows()
    assert {Kind(key[0]) for key in rig.disk.rows} == _LASTING


def _play(rig, program, steps, after, punctual):
    random, leases = program.random, {"node1": rig.lease, "node2": rig.open_lease("node2")}
    rig.take_entries()
    rig.batch(program.opening())
    after()
    for _ in range(steps):
        member, roll = random.choice(["node1", "node1", "node2"]), random.random()
        if roll < 0.015:
            rig.end_lease(leases[member])
            after()
            leases[member] = rig.open_lease(member)
            rig.take_entries()
        elif roll < 0.2:
            end = rig.now + random.choice([1, 100, 100, 200, 500])
            while rig.now < end:
                rig.now = max(rig.now, min(end, punctual()))
                after()
        else:
            rig.batch(*program.batch(leases[member]), leases[member])
            after()
        if random.random() < 0.05:
            rig.take_entries()
            rig.check_rows()
            _check_nothing_is_stranded(rig)
    check_no_row_leaks(rig)


def compare_with_model(seed, steps=80):
    """Ticks come on time and do all that is due, so the model knows what must happen."""
    rig = Twins(seed)
    comparison = Comparison(rig)

    def next_due():
        return rig.host.due() if comparison.left_open else min(rig.host.due(), comparison.model.due())

    with patch.object(rows, "_WINDOW_ROWS", 2 + seed % 5), patch.object(step, "_BUDGET", 100_000):
        _play(rig, Program(seed, rig), steps, lambda: comparison.step(rig.take_entries()), next_due)
    return rig, comparison


def run_under_strain(seed, steps=80):
    """Ticks come late, and each entry may do next to nothing, so commands meet unfinished work."""
    rig = Twins(seed)
    program = Program(seed, rig, burst=40)
    small = [
        (step, "_BUDGET", 1 + seed % 7),
        (step, "_SETTLING", (0, 3, 50, 1000)[seed % 4]),
        (queue_module, "_DISPATCH_SPANS", 1 + seed % 3),
        (queue_module, "_TIMED_SPAN", 8),
        (rows, "_WINDOW_ROWS", 2 + seed % 5),
        (rows, "_ALL_WINDOW_ROWS", 20),
        (rows, "_RESIDENT_ROWS", 3),
        (limits, "CHOSEN_MESSAGES", 5),
    ]
    with ExitStack() as patches:
        for limit in small:
            patches.enter_context(patch.object(*limit))
        _play(
            rig, program, steps, lambda: program.random.random() < 0.5 and rig.enter(Tick()), lambda: 1 << 62
        )
    return rig


def main(first, last):
    digest, endings = hashlib.sha256(), Counter()
    for seed in range(first, last):
        try:
            rig, comparison = compare_with_model(seed)
            digest.update(rig.digest.digest() + run_under_strain(seed).digest.digest())
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        endings[comparison.left_open or "agreed to the end"] += 1
    print(digest.hexdigest(), dict(endings))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
