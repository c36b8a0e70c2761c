"""The regular expressions of policies, permissions, topic permissions and list filters.

A pattern in RE2's syntax runs on RE2, in linear time. Lookaround, backreferences and possessive quantifiers
need backtracking, so a pattern with those runs on PCRE2, RabbitMQ's engine, under a limit on its steps and
its memory. Neither limit reads a clock, so every replica gets the same result. As in RabbitMQ, a search that
reaches a limit does not match.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import pcre2
import re2

from leveret.model import limits
from leveret.model.errors import BrokerError, Code

Pattern = Callable[[str], bool]  # Whether the pattern matches anywhere in the name.

MAX_PATTERN_LENGTH = 8192
_MIN_MATCH_STEPS = 1000
_MAX_MATCH_WORK = 20_000_000  # Steps times the pattern's length, which bounds the cost of one step.
_MAX_MATCH_HEAP_KIB = 4096

_RE2_OPTIONS = re2.Options()
_RE2_OPTIONS.log_errors = False
_PCRE2_FLAGS = pcre2.UNICODE | pcre2.ASCII  # UTF-8, with \w, \d and \s for ASCII only, as in RE2.
_ESCAPE = re.compile(r"\\(?:(x\{)|.)", re.DOTALL)


@lru_cache(maxsize=4096)
def compile_pattern(pattern: str) -> Pattern:
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise BrokerError(Code.INVALID, f"a pattern may have {MAX_PATTERN_LENGTH} characters at most")
    try:
        try:
            return compile_re2_pattern(pattern)
        except BrokerError:
            return _compile_pcre2_pattern(pattern)
    except (pcre2.PatternError, UnicodeEncodeError) as error:
        text = f"the pattern {pattern[:80]!r} is not a valid regular expression: {error}"
        raise BrokerError(Code.INVALID, text) from None


def escape_pattern(text: str) -> str:
    return str(re2.escape(text))


def compile_re2_pattern(pattern: str) -> Pattern:
    try:
        search = re2.compile(pattern.encode(), _RE2_OPTIONS).search
    except re2.error as error:
        raise BrokerError(Code.INVALID, f"the pattern {pattern!r} is not valid RE2: {error}") from None
    return lambda name: search(name.encode(errors="replace")) is not None


def _compile_pcre2_pattern(pattern: str) -> Pattern:
    # The binding sets PCRE2_ALT_BSUX, under which \x{41} is not a code point, and \N{U+41} is.
    pattern = _ESCAPE.sub(lambda escape: r"\N{U+" if escape[1] else escape[0], pattern)
    pcre2.compile(pattern.encode(), _PCRE2_FLAGS, jit=False)  # The group below would balance "a)(b".

    @cache
    def compile_for_length(max_name_length: int) -> Any:
        # Enough for a search that is quadratic in the name, or tries the whole pattern at each position.
        max_steps = _MIN_MATCH_STEPS + max_name_length * (max_name_length * 3 + len(pattern)) // 2
        max_steps = min(max_steps, _MAX_MATCH_WORK // len(pattern))
        # PCRE2 counts steps per start position, so one anchored match skips ahead by itself. Inside the
        # group, the pattern cannot raise the limits. The JIT compiler's count depends on the architecture.
        bounded = rf"(*LIMIT_MATCH={max_steps})(*LIMIT_HEAP={_MAX_MATCH_HEAP_KIB})(?s:.*?)(?:{pattern}\E)"
        return pcre2.compile(bounded.encode(), _PCRE2_FLAGS, jit=False)

    def search(name: str) -> bool:
        data = name.encode(errors="replace")
        compiled = compile_for_length(min(len(data) | 15, limits.NAME_BYTES))
        try:
            return compiled.match(data) is not None
        except pcre2.LibraryError:
            return False

    compile_for_length(limits.NAME_BYTES)  # Raises for a pattern that is invalid inside the group.
    return search
