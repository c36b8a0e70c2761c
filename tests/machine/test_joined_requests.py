"""Several requests of a publisher that go as one command have the effect of one command each."""

import random

import pytest
from msgspec import structs

from leveret.model import commands as c
from leveret.model.errors import BrokerError
from tests.machine.rig import Rig, message, publish_command

REFUSED = None  # In place of a message that the node kept out.


def send(rig, number, requests, joined):
    """The failures of each request."""
    whole = [one for request in requests for one in request]
    kept = [one for one in whole if one is not REFUSED]
    sequence = c.Sequence("p", number, tuple(map(len, requests)) if joined else ())
    refused = [place for place, one in enumerate(whole) if one is REFUSED]
    failures = rig.do(structs.replace(publish_command(kept, 0, sequence), refused=refused), kept)
    outcomes, start = [], 0
    for request in requests:
        outcomes.append({at: failures[start + at] for at in range(len(request)) if start + at in failures})
        start += len(request)
    return outcomes


@pytest.mark.parametrize("seed", range(20))
def test_joined_requests_and_their_repeats_end_as_single_ones_do(seed):
    rng, rigs = random.Random(seed), (Rig(), Rig())
    for rig in rigs:
        rig.declare("plain")
        rig.declare("full", max_length=10, overflow="reject-publish")
        rig.declare("ranked", max_priority=3)

    def any_message():
        key = rng.choice(["plain", "plain", "full", "ranked", "nowhere", REFUSED])
        return key and message(key, rng.randbytes(4), priority=rng.choice([None, 1, 3]))

    requests, sent = [[any_message() for _ in range(rng.randint(1, 3))] for _ in range(80)], 0
    while sent < len(requests):
        first = rng.choice([sent, rng.randint(0, sent)])
        part = requests[first : first + rng.randint(2, 9)]
        singly = [send(rigs[0], number, [one], False)[0] for number, one in enumerate(part, first + 1)]
        assert send(rigs[1], first + 1, part, True) == singly
        sent = max(sent, first + len(part))
    for session, queue in enumerate(("plain", "full", "ranked"), 1):
        for rig in rigs:
            rig.consume(queue, session)
        assert rigs[0].received(session) == rigs[1].received(session) != []


def test_joined_requests_after_a_gap_do_nothing():
    rig = Rig()
    rig.declare("q")
    with pytest.raises(BrokerError, match="out of sequence"):
        send(rig, 2, [[message("q", b"2")], [message("q", b"3")]], True)
    assert send(rig, 1, [[message("q", b"1")]], False) == [{}]
    assert rig.bodies("q") == [b"1"]
