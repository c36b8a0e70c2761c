from decimal import Decimal

import pytest
from hypothesis import given

from leveret.model import limits
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Field, decode_table, encode_table, plain_table, typed_table
from tests.model.strategies import damaged, seeded, tables


@seeded
@given(tables)
def test_table_keeps_its_types_values_and_order(table):
    assert list(decode_table(encode_table(table)).items()) == list(table.items())


@seeded
@given(damaged(tables.map(encode_table)))
def test_damaged_table_is_refused_or_can_be_written_again(data):
    try:
        table = decode_table(data)
    except BrokerError as error:
        assert error.code == Code.INVALID
    else:
        assert decode_table(encode_table(table)).keys() == table.keys()


def test_layout_is_that_of_amqp():
    table = {"a": Field("s", -2), "bc": Field("A", [Field("S", "é"), Field("V", None)])}
    assert encode_table(table) == b"\x01as\xff\xfe" + b"\x02bcA\0\0\0\x08" + b"S\0\0\0\x02\xc3\xa9" + b"V"


def test_python_values_come_back_equal():
    values = {"n": [1, -1.5, None, True], "t": {"text": "é", "raw": b"\xff"}, "price": Decimal("-12.50")}
    assert plain_table(decode_table(encode_table(typed_table(values)))) == values


@pytest.mark.parametrize(
    "values",
    [{"n": 2**63}, {"n" * 256: 1}, {"\ud800": 1}, {"n": "\ud800"}, {"n": object()}, {"n": Decimal("1e20")}],
)
def test_value_that_does_not_fit_is_refused(values):
    with pytest.raises(BrokerError):
        encode_table(typed_table(values))


def test_nesting_stops_at_the_limit_in_both_directions():
    data = b""
    for _ in range(limits.TABLE_DEPTH - 1):
        data = b"\x01kF" + len(data).to_bytes(4) + data
    deepest = decode_table(data)
    assert encode_table(deepest) == data
    with pytest.raises(BrokerError, match="nest deeper"):
        decode_table(b"\x01kF" + len(data).to_bytes(4) + data)
    with pytest.raises(BrokerError, match="nest deeper"):
        encode_table({"k": Field("F", deepest)})
