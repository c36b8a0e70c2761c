import pytest
from hypothesis import given
from hypothesis import strategies as st

from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Field, encode_table, typed_table
from leveret.model.message import Traits, traits_of
from leveret.model.properties import Properties, append_header, decode_properties, encode_properties
from tests.model.strategies import damaged, seeded, tables

_TEXT = st.binary(max_size=12).map(lambda data: data.decode(errors="surrogateescape"))
_OCTET = st.integers(0, 255)
_OTHERS = {
    "headers": tables,
    "delivery_mode": _OCTET,
    "priority": _OCTET,
    "timestamp": st.integers(0, 2**64 - 1),
}
any_properties = st.builds(
    Properties, **{name: st.none() | _OTHERS.get(name, _TEXT) for name in Properties.__struct_fields__}
)


@seeded
@given(any_properties)
def test_properties_come_back_equal_even_where_text_is_not_utf8(properties):
    assert decode_properties(encode_properties(properties)) == properties


@seeded
@given(damaged(any_properties.map(encode_properties)))
def test_damaged_properties_are_refused_or_can_be_written_again(data):
    try:
        decoded = decode_properties(data)
    except BrokerError as error:
        assert error.code == Code.INVALID
    else:
        assert encode_properties(decoded)[:2] == data[:2]


def test_layout_is_that_of_amqp():
    properties = Properties(content_type="a", delivery_mode=2, timestamp=1)
    assert encode_properties(properties) == b"\x90\x40" + b"\x01a" + b"\x02" + (1).to_bytes(8)


@pytest.mark.parametrize("content_type", [None, "", "text/plain"])
@pytest.mark.parametrize("content_encoding", [None, "gzip"])
@pytest.mark.parametrize("headers", [None, {}, {"old": Field("I", 1)}])
def test_appended_header_equals_an_encoded_one(content_type, content_encoding, headers):
    def encode(table):
        return encode_properties(Properties(content_type, content_encoding, table, message_id="id"))

    added = {"new": Field("S", "value")}
    expected = encode(None if headers is None else headers | added)
    assert append_header(encode(headers), encode_table(added)) == expected


@pytest.mark.parametrize("wrong", [{"priority": 256}, {"timestamp": -1}, {"reply_to": "é" * 128}])
def test_property_that_does_not_fit_is_refused_by_name(wrong):
    with pytest.raises(BrokerError, match=next(iter(wrong))):
        encode_properties(Properties(**wrong))


@pytest.mark.parametrize(
    ("headers", "traits"),
    [
        ({"x-delay": "250"}, Traits(delay=250)),
        ({"x-delay": -5}, Traits()),
        ({"x-deliver-at": 7500, "x-delay": 1}, Traits(delay=2500, deliver_at=7500)),
        ({"x-deliver-at": Field("T", 6)}, Traits(delay=2000, deliver_at=7000)),
        ({"x-order-key": 7, "x-deduplication-id": "7"}, Traits(order_key=b"7", deduplication_id=b"7")),
        ({"CC": ["a", 1], "BCC": ["b"]}, Traits(extra_keys=("a", "b"))),
    ],
)
def test_headers_become_traits(headers, traits):
    assert traits_of(Properties(headers=typed_table(headers)), now_ms=5000) == traits


@seeded
@given(st.sampled_from(["x-delay", "x-deliver-at", "x-order-key", "x-deduplication-id", "CC"]), tables)
def test_any_value_of_a_known_header_is_taken_or_refused(name, table):
    for field in table.values():
        try:
            traits = traits_of(Properties(headers={name: field}), now_ms=5000)
        except BrokerError as error:
            assert error.code == Code.INVALID
        else:
            assert traits.delay >= 0 and len(traits.order_key + traits.deduplication_id) <= 48
