import random

from leveret.model.message import Message
from leveret.wire.amqp import methods, writer
from tests.amqp.raw import properties, publication


def test_deliveries_equal_frames_written_one_at_a_time():
    for seed in range(200):
        chance = random.Random(seed)
        messages = [
            Message(
                chance.choice(["", "", "", "é"]),
                chance.choice(["k", "k", "k", "l", "long" * 60]),
                properties(priority=chance.choice([None, None, 1, 2])),
                chance.randbytes(chance.choice([0, 5, 5, 5, 4088, 4089, 9000])),
            )
            for _ in range(12)
        ]
        again, expected = seed % 2 == 1, b""
        for tag, message in enumerate(messages, 7):
            route = {"exchange": message.exchange, "key": message.key}
            expected += methods.encode(3, "basic.deliver", consumer="c", tag=tag, redelivered=again, **route)
            expected += publication(3, message.body, message.properties)[
                len(methods.encode(3, "basic.publish")) :
            ]
        assert b"".join(writer.deliveries(3, "c", 7, again, messages, 4096)) == expected, seed


def test_confirms_are_acks_and_nacks():
    assert writer.confirm(2, 9, multiple=True, accepted=True) == methods.encode(
        2, "basic.ack", tag=9, multiple=True
    )
    assert writer.confirm(2, 9, multiple=False, accepted=False) == methods.encode(2, "basic.nack", tag=9)
