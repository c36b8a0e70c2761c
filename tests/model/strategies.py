from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from leveret.model.fields import Field

seeded = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)

_SIGNED = {"b": 8, "s": 16, "I": 32, "l": 64, "L": 64}
_UNSIGNED = {"B": 8, "u": 16, "i": 32, "T": 64}
_VALUES = {kind: st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for kind, bits in _SIGNED.items()}
_VALUES |= {kind: st.integers(0, 2**bits - 1) for kind, bits in _UNSIGNED.items()}
_VALUES |= {
    "t": st.booleans(),
    "f": st.floats(width=32, allow_nan=False),
    "d": st.floats(allow_nan=False),
    "D": st.tuples(st.integers(0, 255), _VALUES["I"]),
    "S": st.text(max_size=20) | st.just(b"\xff not UTF-8"),
    "x": st.binary(max_size=20),
    "V": st.none(),
}


def _fields(kind, values):
    return values.map(lambda value: Field(kind, value))


def _tables(fields):
    return st.dictionaries(st.text(max_size=10), fields, max_size=4)


tables = _tables(
    st.recursive(
        st.one_of(_fields(kind, values) for kind, values in _VALUES.items()),
        lambda inner: _fields("A", st.lists(inner, max_size=3)) | _fields("F", _tables(inner)),
        max_leaves=5,
    )
)


@st.composite
def damaged(draw, encoded):
    """Valid bytes with one part replaced, removed or added."""
    data = draw(encoded)
    at = draw(st.integers(0, len(data)))
    return data[:at] + draw(st.binary(max_size=2)) + data[at + draw(st.integers(0, 3)) :]
