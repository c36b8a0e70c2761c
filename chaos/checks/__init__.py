"""A check reads a finished history and yields a line for each breach. Its docstring is the promise."""

from collections.abc import Callable, Iterator
from itertools import islice

from msgspec import Struct

from chaos.history import History
from chaos.registry import Registry

Check = Callable[[History], Iterator[str]]
CHECKS = Registry[Check](__name__)
EXAMPLES = 10


class Finding(Struct):
    check: str
    promise: str
    breaches: int
    examples: list[str]


def check(function: Check) -> Check:
    CHECKS.add(function.__name__, function)
    return function


def judge(history: History) -> list[Finding]:
    findings = []
    for name, function in CHECKS.load().items():
        breaches = function(history)
        examples = list(islice(breaches, EXAMPLES))
        promise = (function.__doc__ or "").partition("\n")[0]
        findings.append(Finding(name, promise, len(examples) + sum(1 for _ in breaches), examples))
    return findings
