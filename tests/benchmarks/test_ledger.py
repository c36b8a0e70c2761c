import asyncio

import pytest

from benchmarks.ledger import Bodies, Ledger


@pytest.fixture
def ledger():
    return Ledger()


@pytest.fixture
def sent(ledger):
    return Bodies(64).expected_by(ledger, 3)


async def test_complete_waits_for_the_last_message(ledger, sent):
    ledger.add(sent[:2])
    asyncio.get_running_loop().call_soon(ledger.add, sent[2:])
    await ledger.complete()
    assert not ledger.due


@pytest.mark.parametrize("lost", range(3))
async def test_lost_message_is_caught(ledger, sent, lost):
    del sent[lost]
    ledger.add(sent)
    with pytest.raises(AssertionError, match="1 messages did not arrive"):
        await ledger.complete(stall=0.01)


def test_doubled_message_is_caught_even_after_the_last(ledger, sent):
    ledger.add(sent)
    with pytest.raises(AssertionError, match="came twice"):
        ledger.add(sent[2:])


@pytest.mark.parametrize(
    "change",
    [lambda body: body[:-1] + b"!", lambda body: body[:-1], lambda body: body[:16] + b"!" + body[16:]],
)
def test_changed_message_is_caught(ledger, sent, change):
    with pytest.raises(AssertionError, match="has changed"):
        ledger.add([change(sent[0])])


def test_overtaking_is_caught(ledger, sent):
    with pytest.raises(AssertionError, match="out of order"):
        ledger.add(sent[::-1])
