import asyncio
import os
from contextlib import nullcontext

import pytest

from leveret.broker.connection import Connection, Settlement
from leveret.model.commands import Barrier, Outcome, Sequence
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import typed_table
from leveret.model.message import Message
from leveret.model.names import REPLY_TO
from leveret.model.properties import NO_PROPERTIES, Properties, decode_properties, encode_properties
from leveret.node.link import MAX_FRAME
from leveret.storage.store import DamagedError


@pytest.fixture
async def connection(solo):
    connection = solo.connect()
    await connection.topology.declare_queue("orders")
    return connection


async def test_consume_is_answered_before_its_first_delivery(solo, connection):
    await solo.publish(connection, "orders", b"one", b"two")
    inbox = solo.Inbox()
    await connection.open_session(inbox).consume("orders")
    assert inbox.events == []
    await solo.until(lambda: inbox.bodies == [b"one", b"two"])


async def test_messages_of_a_closed_session_return_in_order_and_only_the_oldest_is_counted(solo, connection):
    await solo.publish(connection, "orders", b"one", b"two")
    inbox = solo.Inbox()
    session = connection.open_session(inbox)
    await session.consume("orders")
    await solo.until(lambda: len(inbox.events) == 2)
    session.pause()
    await solo.publish(connection, "orders", b"three")
    await session.close()
    pulled, _ = await connection.pull("orders", 10, 1000)
    seen = [(message.body, part.delivery_count) for part in pulled for message in part.messages]
    assert seen == [(b"one", 1), (b"two", 0), (b"three", 0)]
    assert all(part.redelivered for part in pulled)


async def test_settling_a_tag_twice_is_refused(solo, connection):
    await solo.publish(connection, "orders", b"one", b"two", b"three")
    inbox = solo.Inbox()
    session = connection.open_session(inbox)
    await session.consume("orders")
    await solo.until(lambda: len(inbox.events) == 3)
    session.settle([2], Outcome.ACK)
    assert session.unsettled.through(3) == [1, 3]
    with pytest.raises(BrokerError, match="unknown delivery tag 2"):
        session.settle([1, 2], Outcome.ACK)
    assert (await connection.topology.queue("orders")).held == 1


async def test_one_bad_message_does_not_fail_its_neighbours(solo, connection):
    messages = [
        Message("", "orders", NO_PROPERTIES, b"one"),
        Message("", "orders", b"\xff", b"malformed"),
        Message("", "nowhere", NO_PROPERTIES, b"unroutable"),
        Message("missing", "orders", NO_PROPERTIES, b"no exchange"),
        Message("", "orders", NO_PROPERTIES, b"two"),
    ]
    outcomes = []
    for _ in range(2):
        connection.publish(messages, outcomes.append, Sequence("shop", 1))
    await solo.until(lambda: len(outcomes) == 2)
    for failures in outcomes:
        codes = {place: error.code for place, error in failures.items()}
        assert codes == {1: Code.INVALID, 2: Code.UNROUTABLE, 3: Code.NOT_FOUND}
    assert (await connection.topology.queue("orders")).ready == 2


async def test_transaction_with_a_lost_delivery_publishes_nothing(solo, connection):
    await solo.publish(connection, "orders", b"one")
    (pulled,), _ = await connection.pull("orders", 1, 60_000)
    await connection.contents.release("orders", list(pulled.ids))
    with pytest.raises(BrokerError) as failure:
        await connection.transact(
            [Message("", "orders", NO_PROPERTIES, b"x")], [Settlement(pulled.session, [(1, 1)])]
        )
    assert failure.value.code == Code.STALE
    assert (await connection.topology.queue("orders")).ready == 1


async def test_direct_reply_reaches_the_caller(solo, connection):
    inbox = solo.Inbox()
    caller = connection.open_session(inbox)
    await caller.consume(REPLY_TO, auto_ack=True)
    caller.publish([Message("", "orders", encode_properties(Properties(reply_to=REPLY_TO)), b"?")], id)
    request, _ = await caller.get("orders", auto_ack=True)
    assert (
        await solo.publish(solo.connect(), decode_properties(request.messages[0].properties).reply_to, b"!")
        == {}
    )
    await solo.until(lambda: inbox.bodies == [b"!"])


async def test_a_value_that_no_replica_could_read_fails_alone(solo, connection):
    with pytest.raises(BrokerError, match="out of range"):
        await connection.settle(Settlement(1 << 70, [(1, 1)]))
    assert await solo.publish(connection, "orders", b"one") == {}


async def test_a_transaction_of_too_many_distinct_properties_is_refused_before_they_are_read(connection):
    messages = [Message("", "orders", bytes([number]) * 100_000, b"") for number in range(50)]
    with pytest.raises(BrokerError, match="distinct properties"):
        await connection.transact(messages, [])


def stored_bytes(solo):
    return sum(len(value) for _, value in solo.store.scan("records.0", b"", None, 10_000, 1 << 30))


async def test_one_stuck_message_keeps_only_itself_on_disk(solo, connection):
    bodies = [os.urandom(10_000) for _ in range(100)]
    for _ in range(5):
        await solo.publish(connection, "orders", *bodies)
    pulled, _ = await connection.pull("orders", 500, 600_000, 1 << 30)
    await connection.settle(Settlement(pulled[0].session, [(1, 49), (51, 500)]))
    await connection.settle(Settlement(pulled[0].session, [(50, 50)], Outcome.RELEASE))
    await connection.topology.declare_queue("filler")
    for _ in range(10):
        await solo.publish(connection, "filler", bodies[0])
    await solo.until(lambda: stored_bytes(solo) < 200_000)
    solo.stop()
    await solo.start()
    (stuck,), _ = await solo.connect().pull("orders", 500, 1000)
    assert [message.body for message in stuck.messages] == [bodies[49]]


async def test_scrub_finds_a_flipped_bit_in_a_cold_body(solo, connection):
    body = os.urandom(100_000)
    await solo.publish(connection, "orders", body)
    for _ in range(3):
        await solo.publish(connection, "orders", bytes(100_000))
    await solo.until(lambda: solo.group.replica.compacted > 4)
    solo.stop()
    data = solo.path / "data.mdb"
    data.write_bytes(data.read_bytes().replace(body[500:600], bytes([body[500] ^ 1]) + body[501:600]))
    solo.until = lambda _: type(solo).until(solo, lambda: solo.failures)
    await solo.start()
    assert isinstance(solo.failures.pop(), DamagedError)


def forbid(*_):
    raise BrokerError(Code.FORBIDDEN, "not yet")


@pytest.mark.parametrize("allowed_first", [False, True])
async def test_retry_hears_the_first_outcome_though_rights_have_changed(solo, connection, allowed_first):
    """Otherwise it would be confirmed and not published, or published and reported as failed."""
    barred = solo.connect()
    barred.line.access.check = forbid
    message = Message("", "orders", NO_PROPERTIES, b"atomic")
    for sender in (connection, barred) if allowed_first else (barred, connection):
        failures = await solo.publish(sender, "orders", b"one", sequence=Sequence("shop", 1))
        assert list(failures) == ([] if allowed_first else [0])
        with nullcontext() if allowed_first else pytest.raises(BrokerError):
            await sender.transact([message], [], Sequence("shop", 2))
    assert (await connection.topology.queue("orders")).ready == (2 if allowed_first else 0)


async def test_calls_are_answered_when_damage_stops_the_replica_in_their_batch(solo, connection):
    def damaged(*_):
        raise DamagedError("a record fails its checksum")

    await solo.publish(connection, "orders", b"one")
    solo.group.machine.messages = damaged
    calls = [connection.pull("orders", 1, 1000), connection.topology.declare_queue("later")]
    async with asyncio.timeout(30):
        errors = await asyncio.gather(*calls, return_exceptions=True)
    assert [error.code for error in errors] == [Code.UNAVAILABLE] * 2
    assert isinstance(solo.failures.pop(), DamagedError)


async def test_closed_session_cannot_start_a_consumer(solo, connection):
    session = connection.open_session(solo.Inbox())
    session.abort()
    with pytest.raises(BrokerError, match="closed"):
        await session.consume("orders")
    assert (await connection.topology.queue("orders")).consumers == 0


async def test_range_of_tags_does_not_settle_what_was_never_sent(solo, connection):
    inbox, stale = solo.Inbox(), []
    session = connection.open_session(inbox, checks_tags=False)
    await session.consume("orders")
    await solo.publish(connection, "orders", b"seen")
    await solo.until(lambda: inbox.events)
    session.pause()
    await solo.publish(connection, "orders", b"unseen")
    session.settle_ranges([(1, 5), (8, 9)], Outcome.ACK, stale.append)
    await solo.until(lambda: stale)
    assert stale == [6]
    session.resume()
    await solo.until(lambda: inbox.bodies == [b"seen", b"unseen"])


async def test_command_too_large_for_a_link_fails_alone(solo, connection):
    with pytest.raises(BrokerError, match="split it"):
        solo.group.lease.submit_messages(lambda _: Barrier(), [], [], MAX_FRAME * 7 // 8, id)
    assert await solo.publish(connection, "orders", b"one") == {}


async def test_consumer_without_acks_takes_nothing_more_once_its_client_is_gone(solo, connection):
    inbox = solo.Inbox()
    session = connection.open_session(inbox)
    await session.consume("orders", auto_ack=True)
    session.pause()
    await solo.publish(connection, "orders", b"waiting")
    cancelling = asyncio.create_task(session.cancel("another"))
    session.mute()
    await solo.publish(connection, "orders", b"later")
    await cancelling
    await session.close()
    assert inbox.events == []
    assert (await connection.topology.queue("orders")).ready == 2


@pytest.mark.parametrize("missing", ["read", "write"])
async def test_new_dead_letter_key_needs_the_rights_of_dead_lettering(solo, connection, missing):
    await connection.topology.update_queue("orders", typed_table({"x-dead-letter-exchange": ""}))
    access = connection.line.access
    access.check = lambda right, *_: right == missing and forbid()
    topology = Connection(solo.group, access, connection.client).topology
    await topology.update_queue("orders", typed_table({"x-max-length": 5}))
    with pytest.raises(BrokerError, match="not yet"):
        await topology.update_queue("orders", typed_table({"x-dead-letter-routing-key": "mine"}))


async def test_closing_waits_for_a_publish_and_costs_no_entry_once_it_is_confirmed(solo, connection):
    outcomes, message = [], Message("", "orders", NO_PROPERTIES, b"one")
    hasty, patient = (connection.open_session(solo.Inbox()) for _ in range(2))
    patient.publish([message], outcomes.append)
    hasty.publish([message], outcomes.append)
    await hasty.close()
    assert outcomes == [{}, {}]
    applied = solo.group.replica.applied_index
    await patient.close()
    await connection.close()
    assert solo.group.lease.is_idle
    assert solo.group.replica.applied_index == applied


async def test_repeated_properties_keep_their_effect(solo, connection):
    for properties in (Properties(delivery_mode=2), Properties(expiration="0"), Properties(user_id="other")):
        for _ in range(2):
            await solo.publish(connection, "orders", b"", properties=encode_properties(properties))
    await asyncio.sleep(0.002)
    pulled, _ = await connection.pull("orders", 10, 1000)
    assert [decode_properties(m.properties).delivery_mode for one in pulled for m in one.messages] == [2, 2]
