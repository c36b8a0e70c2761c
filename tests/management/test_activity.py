"""Rates, history and diagnoses, over a real machine and a clock that the test moves."""

from types import SimpleNamespace

import pytest

from leveret.management import activity as module
from leveret.management.activity import Activity
from leveret.management.diagnosis import diagnose
from tests.broker.conftest import solo  # noqa: F401


@pytest.fixture
def watched(solo, monkeypatch):  # noqa: F811
    state = SimpleNamespace(now=1000.0, problem="", solo=solo, connection=solo.connect())
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: state.now, time=lambda: state.now))
    node = SimpleNamespace(
        groups=SimpleNamespace(running={1: solo.group}),
        catalog=SimpleNamespace(vhosts={"/": SimpleNamespace(group=1)}),
        problem=lambda _: state.problem,
    )
    state.activity = Activity(node)

    def after(seconds):
        state.now += seconds
        state.activity.look()

    state.after = after
    after(2)
    return state


async def test_totals_outlive_a_queue_and_history_keeps_its_depth(watched):
    await watched.connection.topology.declare_queue("q")
    await watched.solo.publish(watched.connection, "q", *[b"x"] * 10)
    watched.after(2)
    assert watched.activity.rates(["/"])["published"] == 5
    await watched.connection.topology.delete_queue("q")
    watched.after(2)
    assert watched.activity.totals(["/"]).items() >= {"published": 10, "ready": 0}.items()
    history = watched.activity.history(["/"])
    assert (history["published"], history["ready"]) == ([0, 5, 0], [0, 10, 0])


async def test_catching_up_is_no_traffic(watched):
    await watched.connection.topology.declare_queue("q")
    watched.problem = "catching up"
    watched.after(2)
    await watched.solo.publish(watched.connection, "q", b"replayed")
    watched.problem = ""
    watched.after(2)
    assert (watched.activity.rates(["/"])["published"], watched.activity.totals(["/"])["ready"]) == (0, 1)


async def test_a_queue_is_unread_then_stalled_then_well(watched):
    def findings():
        queue = watched.solo.group.machine.queues.find("q")
        return [finding.code for finding in diagnose(watched.activity, "/", queue)]

    await watched.connection.topology.declare_queue("q")
    await watched.solo.publish(watched.connection, "q", b"one", b"two")
    watched.after(2)
    assert findings() == []
    watched.after(600)
    assert findings() == ["no_consumers"]

    session = watched.connection.open_session(watched.solo.Inbox())
    await session.consume("q", prefetch=1)
    watched.after(2)
    assert findings() == []
    watched.after(40)
    assert findings() == ["stalled"]

    await watched.connection.close()
    connection = watched.solo.connect()
    await connection.topology.purge_queue("q")
    watched.after(2)
    assert findings() == []
