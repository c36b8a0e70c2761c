import threading

from leveret.model import commands
from leveret.model.message import Message
from leveret.model.properties import NO_PROPERTIES


async def declared(solo, *queues):
    connection = solo.connect()
    for queue in queues:
        await connection.line.call(commands.DeclareQueue(1, queue))
    return connection


def purge(connection, queue):
    return connection.line.call(commands.Purge(connection=1, name=queue))


async def test_a_waiting_verdict_does_not_bring_a_deleted_record_back(solo, monkeypatch):
    connection, group, outcomes = await declared(solo, "a", "b"), solo.group, []
    with group.collector.paused():
        both = [
            Message("", "a", NO_PROPERTIES, bytes(50_000)),
            Message("", "b", NO_PROPERTIES, bytes(10_000)),
        ]
        connection.publish(both, lambda _: outcomes.append(group.replica.applied_index))
        await purge(connection, "a")
        (record,) = outcomes
        await solo.until(lambda: group.collector._verdicts.get(record) == 0b10)
        group.checkpoint_seconds = 1000
        await purge(connection, "b")
        await solo.until(lambda: not group.machine.live_slots(record) and not group._checkpoints)
    resume, commit = threading.Event(), solo.store._commit_group
    monkeypatch.setattr(solo.store, "_commit_group", lambda write: resume.wait(60) and commit(write))
    group.checkpoint_seconds = 0
    group.tick()  # Queues the deletion, and then acts on the verdicts while the record can still be read.
    resume.set()
    written = []
    solo.store.write([], lambda: written.append(True))
    await solo.until(lambda: written)
    assert group.replica.payload(record) is None


async def test_a_large_record_is_read_back_only_once_it_has_lost_a_message(solo, monkeypatch):
    connection, group, outcomes, read = await declared(solo, "a", "b"), solo.group, [], []
    group.collector._scrub_at = float("inf")
    payload = group.replica.payload
    monkeypatch.setattr(group.replica, "payload", lambda record: read.append(record) or payload(record))
    both = [Message("", "a", NO_PROPERTIES, bytes(90_000)), Message("", "b", NO_PROPERTIES, bytes(10_000))]
    connection.publish(both, lambda _: outcomes.append(group.replica.applied_index))
    await solo.until(lambda: outcomes)
    (record,) = outcomes
    await solo.until(lambda: group.collector._swept > record and not group._checkpoints)
    assert record not in read
    assert not group.collector._whole
    await purge(connection, "a")
    await solo.until(lambda: len(payload(record)) < 11_000)
