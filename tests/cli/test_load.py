import struct

import pytest

from leveret.cli.load import Audit
from leveret.client import BrokerError, Delivery


def delivered(*numbers, session=1, redelivered=False, filler=b"filler"):
    return [
        Delivery(struct.pack(">Qd", n, 0) + filler, "", "", redelivered, 0, b"", session, 1) for n in numbers
    ]


@pytest.mark.parametrize(
    "deliveries", [delivered(0, 2), delivered(0, 0), delivered(1), delivered(0, filler=b"fillet")]
)
def test_gap_duplicate_or_damage_fails_the_bench(deliveries):
    with pytest.raises(BrokerError):
        Audit("q", b"filler", 0, 1).check(deliveries)


def test_each_message_counts_once_across_a_change_of_node():
    audit = Audit("q", b"filler", 0, 1)
    assert audit.check(delivered(0, 1)) == 2
    assert audit.check(delivered(4, session=2)) == 1
    assert audit.check(delivered(1, 2, 3, session=2, redelivered=True)) == 2
