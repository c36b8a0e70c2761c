import asyncio

from leveret.model import commands

MESSAGE_COUNT = 3000


async def test_purge_is_submitted_again_until_a_closed_session_has_returned_its_messages(solo):
    connection = solo.connect()
    line = connection.line
    await line.call(commands.DeclareQueue(line.id, "q"))
    for _ in range(MESSAGE_COUNT):  # One entry for each, so that returning them takes several ticks.
        await solo.publish(connection, "q", b"body")
    holder = commands.Holder(1, line.id, "tester", "here")
    await line.call(commands.Consume(holder, "q", "tag"))
    await solo.until(lambda: line.host.queues.find("q").row.held == MESSAGE_COUNT)

    closed = line.call(commands.CloseSession(1, commands.Outcome.RELEASE))
    purged = line.call(commands.Purge(line.id, "q"))
    assert (await asyncio.gather(closed, purged))[1] == MESSAGE_COUNT
