import threading
from types import SimpleNamespace

import pytest

from leveret.broker.rescue import Rescue
from leveret.machine.catalog_commands import Placement, SkipEntry
from leveret.model.errors import BrokerError
from leveret.node import backup


class Holder:
    """A node with a replica of one virtual host, as much of it as a skip consults."""

    def __init__(self, name, nodes, stopped_at):
        self.name, self.nodes, self.changes = name, nodes, []
        self.groups = SimpleNamespace(running={}, failed={1: "an error"}, stopped_at=stopped_at)
        self.held = {}
        self.groups.hold = lambda _, index, holding: self.held.update({index: holding})
        self.peers = SimpleNamespace(requests=self)
        self.handlers = {}
        self.rescue = Rescue(self)
        nodes[name] = self

    async def ask(self, name, subject, body, patience):
        return self.nodes[name].handlers[subject](body)

    async def change_catalog(self, command):
        self.changes.append(command)

    async def founded_catalog(self):
        return SimpleNamespace(vhost=lambda name: Placement(name, 1, [*self.nodes], []))


async def test_no_entry_is_skipped_that_a_failed_replica_may_have_confirmed():
    nodes = {}
    a, _, c = Holder("a", nodes, {1: 7}), Holder("b", nodes, {1: 7}), Holder("c", nodes, {})
    with pytest.raises(BrokerError, match="c may have applied entry 7"):
        await a.rescue.skip_entry("root", "/", 7)
    assert SkipEntry("/", 7) not in a.changes
    c.groups.stopped_at[1] = 7
    await a.rescue.skip_entry("root", "/", 7)
    assert SkipEntry("/", 7) in a.changes


async def test_promises_are_taken_back_when_a_replica_applies_the_entry_before_it_gives_its_own():
    nodes = {}
    a, b, c = (Holder(name, nodes, {1: 7}) for name in "abc")
    hold = b.groups.hold
    b.groups.hold = lambda *given: (hold(*given), c.groups.stopped_at.update({1: 9}))
    with pytest.raises(BrokerError, match="c has applied entry 7"):
        await a.rescue.skip_entry("root", "/", 7)
    assert (a.held, b.held) == ({7: False}, {7: False})
    assert SkipEntry("/", 7) not in a.changes


async def test_a_backup_that_a_slow_disk_holds_up_says_so_and_leaves_no_view_open(solo, monkeypatch):
    disk, closed, commit = threading.Event(), [], solo.store._commit_group
    monkeypatch.setattr(backup, "_PATIENCE", 0.01)
    monkeypatch.setattr(solo.store, "_commit_group", lambda write: disk.wait(60) and commit(write))
    monkeypatch.setattr(solo.store, "view", lambda: SimpleNamespace(close=lambda: closed.append(True)))
    late = backup.Backup(solo.group, 1, "/", "id")
    try:
        with pytest.raises(BrokerError, match="take it again"):
            await late.open()
    finally:
        late.close()
        disk.set()
    await solo.until(lambda: closed)
