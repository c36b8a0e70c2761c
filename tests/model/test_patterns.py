import pytest

from leveret.model.errors import BrokerError
from leveret.model.patterns import compile_pattern, escape_pattern


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (r"^(?!amq\.).*", "orders", "amq.gen-1"),
        (r"^((?!dlq).)*$", "x" * 255, "x" * 252 + "dlq"),
        (r".*(?<!\.dlq)$", "x" * 255, "x" * 251 + ".dlq"),
        (r"(?=.*z).*b|(?<=y)c", "a" * 253 + "yc", "a" * 255),
        (r"(?i)(?<=é)B", "aÉb", "ab"),
        (r"^(\w+)\.\1$", "a.a", "é.é"),
        (r"^(?!b)\x{41}\\x{2}$", "A\\xx", "A"),
        (r"(?!b)\Qa.", "a.", "ax"),
        (f"^(?!b){escape_pattern('é. (')}$", "é. (", "éx ("),
        (r"^a$", "a", "a\n"),  # In RE2's syntax, so with RE2's meaning.
    ],
)
def test_pattern_matches_anywhere_in_a_name(pattern, matching, other):
    matches = compile_pattern(pattern)
    assert (matches(matching), matches(other)) == (True, False)


def test_search_that_reaches_the_step_limit_does_not_match():
    matches = compile_pattern(r"(?=(a+)+$)|b")
    assert (matches("a" * 5 + "b"), matches("a" * 254 + "b")) == (True, False)


@pytest.mark.parametrize(
    "pattern", ["(", "(?!a))(b", "(?<=a+)b", "(*LIMIT_MATCH=999999999)(?!a)", "\ud800", "a" * 8193], ids=len
)
def test_invalid_pattern_is_refused(pattern):
    with pytest.raises(BrokerError, match="pattern"):
        compile_pattern(pattern)


def test_step_limit_is_lower_for_a_short_name():
    matches = compile_pattern(r"(?=(a+)+$)|b")
    assert (matches("a" * 12 + "b"), matches("a" * 12 + "b" + "c" * 200)) == (False, True)


def test_long_list_of_alternatives_matches_a_short_name():
    names = "|".join(f"queue-{number}" for number in range(300))
    assert compile_pattern(f"(?<!x)({names})$")("my-queue-299")
