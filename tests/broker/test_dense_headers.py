"""Headers that are slow to convert are limited on the way in, and leave in parts."""

import pytest

from leveret.broker.pacing import PROPERTIES_AT_ONCE
from leveret.model import limits
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import typed_table
from leveret.model.message import Message
from leveret.model.properties import Properties, encode_properties


def dense(number, values):
    headers = typed_table({"number": number, "filler": [None] * (values - 2)})
    return Message("", "q", encode_properties(Properties(headers=headers)), b"%d" % number)


@pytest.fixture
async def connection(solo):
    connection = solo.connect()
    await connection.topology.declare_queue("q")
    return connection


async def test_a_message_has_a_limit_of_values(connection):
    await connection.transact([dense(0, limits.HEADER_VALUES)], [])
    with pytest.raises(BrokerError, match="4097 values") as raised:
        await connection.transact([dense(0, limits.HEADER_VALUES + 1)], [])
    assert raised.value.code is Code.INVALID


@pytest.mark.parametrize("values", [64, 4096], ids=["of one shape", "each decoded"])
async def test_a_request_has_a_limit_in_which_equal_headers_count_once(connection, values):
    most = [dense(number, values) for number in range(limits.REQUEST_HEADER_VALUES // values)]
    await connection.transact(most * 2, [])
    with pytest.raises(BrokerError, match="limit of 131072 values"):
        await connection.transact([*most, dense(-1, 3)], [])
    assert (await connection.topology.queue("q")).ready == 2 * len(most)


async def test_they_are_browsed_pulled_and_delivered_in_parts(solo, connection):
    messages = [dense(number % 2, 4000) for number in range(100)]
    await connection.transact(messages, [])
    most = PROPERTIES_AT_ONCE // 4000 + 1
    page = await connection.contents.browse("q")
    assert len(page.messages) == page.cursor == most

    parts, _ = await connection.pull("q", 40, 60_000)
    inbox = solo.Inbox()
    inbox.deliver = parts.append
    await connection.open_session(inbox).consume("q")
    await solo.until(lambda: sum(len(part.messages) for part in parts) == 100)
    assert max(len(part.messages) for part in parts) == most
    assert [message for part in parts for message in part.messages] == messages
    tags = [part.first_tag + place for part in parts for place in range(len(part.messages))]
    assert tags == [*range(1, 41), *range(1, 61)]
