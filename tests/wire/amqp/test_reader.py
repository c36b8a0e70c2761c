import random

import pytest

from leveret.model.commands import Outcome
from leveret.model.message import Message
from leveret.wire.amqp import frames, methods, reader
from leveret.wire.amqp.frames import Reply
from leveret.wire.amqp.reader import Fault, Publishes, Reader, Settlements
from tests.amqp.raw import header, properties, publication

MAX_BODY = 10_000
FLAGS = {"basic.ack": ["multiple"], "basic.nack": ["multiple", "requeue"], "basic.reject": ["requeue"]}


def traffic(chance):
    """Bytes that a busy client might send, and what they mean."""
    data, meaning = [], []
    for _ in range(chance.randrange(1, 12)):
        channel, repeats = chance.choice([1, 1, 2, 0xCE]), chance.choice([1, 2, 6])
        match chance.randrange(5):
            case 0 | 1 | 2:
                size = chance.choice([0, 1, 16, 16, 4088, 4089, 9000])
                exchange, mandatory = chance.choice(["", "é"]), chance.random() < 0.3
                given = properties(message_id=chance.choice([None, "a", "b"]))
                for _ in range(repeats):
                    key, body = chance.choice(["k", "k", "k", "l", ""]), chance.randbytes(size)
                    data.append(
                        publication(channel, body, given, exchange=exchange, key=key, mandatory=mandatory)
                    )
                    meaning.append((channel, mandatory, Message(exchange, key, given, body)))
            case 3:
                name = chance.choice(["basic.ack", "basic.nack", "basic.reject"])
                for _ in range(repeats):
                    flags = {flag: chance.random() < 0.3 for flag in FLAGS[name]}
                    fields = {"tag": chance.getrandbits(chance.choice([4, 64])), **flags}
                    data.append(methods.encode(channel, name, **fields))
                    meaning.append((channel, name, fields))
            case 4:
                data += [frames.HEARTBEAT_FRAME, methods.encode(channel, "basic.cancel", consumer="c")]
                meaning.append((channel, "basic.cancel", {"consumer": "c", "no_wait": False}))
    return b"".join(data), meaning


def read(data, chance=None, reading=None):
    """What the bytes mean, one message or ack at a time, however the reader grouped them."""
    reading, meaning, at = reading or Reader(MAX_BODY), [], 0
    while at < len(data):
        step = chance.choice([1, 7, 50, 5000, 50_000]) if chance else len(data)
        for event in reading.feed(data[at : at + step]):
            match event:
                case Publishes(channel, mandatory, messages):
                    meaning += [(channel, mandatory, message) for message in messages]
                case Settlements(channel, name, outcome, tags):
                    assert (outcome == Outcome.ACK) == (name == "basic.ack")
                    flags = {flag: flag == "requeue" and outcome == Outcome.REQUEUE for flag in FLAGS[name]}
                    meaning += [(channel, name, {"tag": tag, **flags}) for tag in tags]
                case Fault(channel, error):
                    meaning.append((channel, error.reply))
                    if error.reply.closes_connection:
                        return meaning
                case _:
                    meaning.append(tuple(event))
        at += step
    return meaning


class FrameByFrame(Reader):
    def _read_publishes(self, data, start, channel, events):
        return start


def test_traffic_means_the_same_however_it_is_cut():
    for seed in range(300):
        chance = random.Random(seed)
        data, meaning = traffic(chance)
        assert read(data) == read(data, chance) == meaning, seed


def test_damaged_traffic_is_read_as_it_would_be_frame_by_frame():
    faults = set()
    for seed in range(2000):
        chance = random.Random(seed)
        data = bytearray(traffic(chance)[0])
        starts = [0, *(at for at in range(min(len(data), 600)) if data[at] == 0xCE)]
        for _ in range(chance.randrange(1, 3)):
            at = min(chance.choice(starts) + chance.randrange(24), len(data) - 1)
            data[at : at + chance.choice([0, 1, 1, 1])] = [
                chance.choice([0, 1, 2, 3, 0xCE, 0xFF, data[at] ^ 1])
            ]
        meaning = read(bytes(data))
        assert meaning == read(bytes(data), chance) == read(bytes(data), reading=FrameByFrame(MAX_BODY)), seed
        faults.update(item[1] for item in meaning if len(item) == 2)
    assert faults == {501, 502, 505, 540}


def test_channels_may_interleave_the_frames_of_their_messages():
    starts = [methods.encode(channel, "basic.publish") + header(channel, 2) for channel in (1, 2)]
    parts = [frames.frame(frames.BODY, *part) for part in [(1, b"a"), (2, b"x"), (2, b"y"), (1, b"b")]]
    assert [(channel, got.body) for channel, _, got in read(b"".join(starts + parts))] == [
        (2, b"xy"),
        (1, b"ab"),
    ]


def test_huge_frame_is_refused_by_its_head_alone():
    assert read(frames.HEAD.pack(frames.METHOD, 1, 2**32 - 1)) == [(0, Reply.FRAME_ERROR)]


def test_oversized_message_costs_its_channel_and_is_skipped():
    meaning = read(publication(1, bytes(MAX_BODY + 1)) + publication(2, b"next"))
    assert meaning == [(1, Reply.PRECONDITION_FAILED), (2, False, Message("", "", b"\0\0", b"next"))]


@pytest.mark.parametrize(("finished", "last"), [(True, (40, False)), (False, (0, Reply.RESOURCE_ERROR))])
def test_only_unfinished_messages_count_towards_their_limit(monkeypatch, finished, last):
    monkeypatch.setattr(reader, "UNFINISHED_BYTES", 100_000)
    whole = [publication(channel, bytes(5000), step=4999) for channel in range(1, 41)]
    assert read(b"".join(data if finished else data[:-9] for data in whole))[-1][:2] == last
