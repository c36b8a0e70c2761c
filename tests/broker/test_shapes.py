import random

import pytest

from leveret.broker.shapes import Shapes
from leveret.model.errors import BrokerError
from leveret.model.fields import Field, typed_table
from leveret.model.message import format_deduplication_source, traits_of
from leveret.model.properties import Properties, decode_properties, encode_properties

SOURCE = format_deduplication_source("origin", b"aab")


def examine(data):
    return traits_of(decode_properties(data), 0)


def random_properties(rng, kind):
    def text():
        return "".join(rng.choices("ab", k=3))

    headers = {"trace": text(), "n": rng.randrange(999), "in": {"a": [text(), Field("u", rng.randrange(9))]}}
    headers |= [
        {},
        {"x-deduplication-id": text(), "x-order-key": text().encode()},
        {"x-deduplication-id": text() * 20, "x-order-key": text(), "x-deliver-at": 9000},
        {"x-order-key": rng.randrange(3), "x-delay": rng.randrange(3), "CC": [text()]},
        {"x-deduplication-id": text(), "x-order-key": text(), "x-deduplication-source": SOURCE},
    ][kind]
    values = {"message_id": text(), "priority": rng.randrange(2), "timestamp": rng.randrange(1 << 60)}
    return encode_properties(Properties(headers=typed_table(headers), expiration=rng.choice("12"), **values))


@pytest.mark.parametrize("kind", range(5))
def test_a_shape_gives_the_traits_that_decoding_gives_with_less_decoding(kind):
    rng, examined = random.Random(kind), []
    column = [random_properties(rng, kind) for _ in range(1000)]
    found = Shapes().traits(column, lambda data: examined.append(data) or examine(data), {})
    assert found == list(map(examine, column))
    assert len(examined) < 300


@pytest.mark.parametrize("kind", range(5))
def test_no_flipped_bit_gets_past_a_shape(kind):
    good, shapes = random_properties(random.Random(kind), kind), Shapes()
    shapes.traits([good] * 8, examine, {})
    for bit in range(8 * len(good)):
        changed = (int.from_bytes(good) ^ 1 << bit).to_bytes(len(good))
        try:
            expected = examine(changed)
        except BrokerError:
            with pytest.raises(BrokerError):
                shapes.traits([good, changed], examine, {})
        else:
            assert shapes.traits([good, changed], examine, {})[1] == expected
