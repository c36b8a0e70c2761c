import asyncio

from leveret.model import commands
from leveret.rpc.messaging import pull
from leveret.v1.messaging_pb2 import PullRequest


async def test_a_waiting_pull_keeps_its_replica_from_resting(solo):
    connection = solo.connect()
    await connection.line.call(commands.DeclareQueue(1, "q"))
    assert not solo.group.replica.attended
    waiting = asyncio.create_task(pull(connection, PullRequest(queue="q", wait_ms=60_000)))
    await solo.until(lambda: solo.group.replica.attended)
    await solo.publish(connection, "q", b"one")
    await waiting
    await solo.publish(connection, "q", b"two")
    assert not solo.group.replica.attended
