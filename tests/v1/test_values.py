import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leveret.model.errors import BrokerError
from leveret.model.fields import Field
from leveret.model.properties import Properties, decode_properties, encode_properties
from leveret.v1 import message_pb2, messaging_pb2, opaque
from leveret.v1.values import parse_properties, serialize_properties


def fields(kind, values):
    return st.builds(Field, st.just(kind), values)


def signed(bits):
    return st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def unsigned(bits):
    return st.integers(0, 2**bits - 1)


SCALARS = st.one_of(
    *(fields(kind, signed(bits)) for kind, bits in {"b": 8, "s": 16, "I": 32, "l": 64}.items()),
    *(fields(kind, unsigned(bits)) for kind, bits in {"B": 8, "u": 16, "i": 32, "T": 64}.items()),
    fields("t", st.booleans()),
    fields("f", st.floats(width=32, allow_nan=False)),
    fields("d", st.floats(allow_nan=False)),
    fields("D", st.tuples(unsigned(8), signed(32))),
    fields("S", st.text() | st.binary().map(lambda data: b"\xff" + data)),
    fields("x", st.binary()),
    fields("V", st.none()),
)
NAMES = st.text(max_size=20)
FIELDS = st.recursive(
    SCALARS,
    lambda inner: fields("A", st.lists(inner)) | fields("F", st.dictionaries(NAMES, inner)),
    max_leaves=8,
)
TEXT = st.none() | NAMES | st.binary(max_size=20).map(lambda data: data.decode(errors="surrogateescape"))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.builds(
        Properties,
        headers=st.none() | st.dictionaries(NAMES, FIELDS, min_size=1, max_size=4),
        correlation_id=TEXT,
        content_type=TEXT,
        priority=st.none() | unsigned(8),
        timestamp=st.none() | unsigned(64),
    )
)
def test_amqp_properties_cross_the_api_intact(properties):
    crossed = parse_properties(serialize_properties(decode_properties(encode_properties(properties))))
    assert decode_properties(encode_properties(crossed)) == properties


def test_every_property_is_in_the_api():
    assert {*message_pb2.Properties.DESCRIPTOR.fields_by_name} == {*Properties.__struct_fields__, "raw_text"}


@pytest.mark.parametrize(
    ("properties", "named"),
    [(Properties(priority=-1), "priority"), (Properties(headers={"big": Field("l", 2**70)}), "big")],
)
def test_value_that_does_not_fit_is_named(properties, named):
    with pytest.raises(BrokerError, match=named):
        serialize_properties(properties)


def test_raw_text_holds_only_text_properties():
    with pytest.raises(BrokerError, match="priority"):
        parse_properties(message_pb2.Properties(raw_text={"priority": b"1"}).SerializeToString())


def test_opaque_messages_are_the_same_on_the_wire():
    public = messaging_pb2.PublishRequest(messages=[{"body": b"x", "properties": {"app_id": "shop"}}])
    twin = opaque.PublishRequest.FromString(public.SerializeToString())
    assert parse_properties(twin.messages[0].properties) == Properties(app_id="shop")
    assert twin.SerializeToString() == public.SerializeToString()
