import asyncio
import threading
from contextlib import contextmanager

import pytest

from leveret.model import commands
from leveret.model.fields import typed_table
from leveret.model.properties import Properties, encode_properties
from leveret.node import audit


@pytest.fixture
async def publish(solo):
    """To a group that takes a checkpoint only after 100 rows."""
    connection, group = solo.connect(), solo.group
    await connection.line.call(commands.DeclareQueue(1, "a"))
    await solo.until(lambda: not group.machine.rows.unsaved and not group._checkpoints)
    group.checkpoint_seconds, group.checkpoint_rows = 1000, 100

    def publish(headers):
        properties = (encode_properties(Properties(headers=typed_table(one))) for one in headers)
        return asyncio.gather(*(solo.publish(connection, "a", b"", properties=one) for one in properties))

    return publish


def ids(start, stop):
    return [{"x-deduplication-id": str(number)} for number in range(start, stop)]


@contextmanager
def slow_checkpoint(solo):
    """Only the journal takes writes."""
    resume, commit = threading.Event(), solo.store._commit_group
    solo.store._commit_group = lambda write: resume.wait(60) and commit(write)
    solo.group._checkpoint()
    try:
        yield
    finally:
        resume.set()


async def test_many_changed_rows_are_checkpointed_before_the_time_or_the_bytes_are_reached(solo, publish):
    group, before = solo.group, solo.group.replica.checkpoint_index
    await publish(ids(0, 10))
    group.tick()
    assert not group._checkpoints
    assert group.replica.checkpoint_index == before
    await publish(ids(10, 110))
    await solo.until(lambda: group.replica.checkpoint_index > before)


async def test_what_is_due_waits_for_a_slow_checkpoint_and_publishes_do_not(solo, publish):
    group = solo.group
    with slow_checkpoint(solo):
        await publish(ids(0, 150))
        group.tick()
        await publish([{"x-delay": 1}])
        last = group.replica.last_index
        await solo.until(lambda: group.machine.due() < group.now_ms())
        group.tick()
        assert group.replica.last_index == last
    await solo.until(lambda: group.machine.due() > group.now_ms())


async def test_far_too_many_rows_pause_applying_until_a_slow_checkpoint_ends(solo, publish):
    replica = solo.group.replica
    with slow_checkpoint(solo):
        await publish(ids(0, 450))
        solo.group.tick()
        applied, confirmed = replica.applied_index, publish([{}])
        await solo.until(lambda: replica.commit_index > applied)
        await asyncio.sleep(0.05)
        assert replica.applied_index == applied
    await solo.until(confirmed.done)


@pytest.mark.parametrize(("body", "finishes"), [(0, True), (50_000, False)])
async def test_audit_is_given_up_only_if_the_store_grows_far(solo, publish, monkeypatch, body, finishes):
    group = solo.group
    monkeypatch.setattr(audit, "_MOST_GROWTH", 1 << 20)
    with monkeypatch.context() as patch:
        patch.setattr(group.audits, "step", lambda: None)
        group.audit()
        await solo.until(lambda: group.audits._view)
        await publish(ids(0, 300))
        await solo.publish(solo.connect(), "a", *[bytes(body)] * 40)
    await solo.until(lambda: not group.audits.busy)
    await publish([{}])  # A digest goes through the log, ahead of this.
    assert bool(group.audits.digests) == finishes
