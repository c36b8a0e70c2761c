"""Detects a misspelt setting, which the broker would otherwise store and ignore."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from leveret.model.arguments import CONSUMER_ARGUMENTS, EXCHANGE_ARGUMENTS, POLICY_KEYS, QUEUE_ARGUMENTS
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Table

_MAX_CHECKED_NAMES = 64  # Comparing one unknown name with every key takes up to a millisecond.


class KeySet(NamedTuple):
    """The valid names of one kind of setting."""

    supported: Collection[str]
    ignored: Collection[str] = ()  # Keys of RabbitMQ and its plugins that have no effect in Leveret.
    min_similarity: float = 0.8  # From 0 to 1. A name that is less similar to every key is the user's own.


# RabbitMQ has each of these as a policy key, and with "x-" as a queue argument.
_IGNORED_QUEUE_SETTINGS = (
    *("queue-mode", "queue-version", "queue-leader-locator", "queue-master-locator"),
    *("max-in-memory-length", "max-in-memory-bytes", "dead-letter-strategy", "consumer-disconnected-timeout"),
    *("initial-cluster-size", "stream-max-segment-size-bytes", "stream-filter-size-bytes"),
)
MIRRORING_POLICY_KEYS = (
    *("ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure"),
)

QUEUE_KEYS = KeySet(
    QUEUE_ARGUMENTS,
    (
        *("x-" + name for name in _IGNORED_QUEUE_SETTINGS),
        *("x-quorum-initial-group-size", "x-quorum-target-group-size", "x-delayed-type"),
    ),
)
EXCHANGE_KEYS = KeySet(EXCHANGE_ARGUMENTS)
BINDING_KEYS = KeySet(("x-match",))
CONSUMER_KEYS = KeySet(
    (*CONSUMER_ARGUMENTS, "x-stream-offset"),
    ("x-stream-filter", "x-stream-match-unfiltered", "x-cancel-on-ha-failover"),
)
POLICY_DEFINITION_KEYS = KeySet(
    POLICY_KEYS,
    (
        *_IGNORED_QUEUE_SETTINGS,
        *MIRRORING_POLICY_KEYS,
        *("ha-sync-batch-size", "target-group-size", "shards-per-node", "routing-key"),
        *("federation-upstream", "federation-upstream-set", "federation-upstream-pattern"),
    ),
    min_similarity=0.7,  # RabbitMQ lets no user add keys to a policy.
)


def check_spelling(names: Iterable[str], keys: KeySet) -> None:
    """Refuse a name that is similar to one of `keys` but not equal to any."""
    unknown_names = (name for name in names if name not in keys.supported and name not in keys.ignored)
    for name in islice(unknown_names, _MAX_CHECKED_NAMES):
        keys_by_stem = {_get_stem(key): key for key in (*keys.ignored, *keys.supported)}
        if nearest := get_close_matches(_get_stem(name[:255]), keys_by_stem, 1, keys.min_similarity):
            text = f"{name!r} would have no effect: did you mean {keys_by_stem[nearest[0]]}?"
            raise BrokerError(Code.INVALID, text)


def check_queue_update_spelling(changes: Table) -> None:
    """A void value removes its argument, which is how a stored misspelling is corrected."""
    check_spelling((name for name, field in changes.items() if field.kind != "V"), QUEUE_KEYS)


def check_policy_spelling(names: Collection[str]) -> None:
    for argument in (*QUEUE_ARGUMENTS, *EXCHANGE_ARGUMENTS):
        key = argument.removeprefix("x-")
        if key not in POLICY_KEYS and (key in names or argument in names):
            raise BrokerError(Code.INVALID, f"a policy cannot set {key}: declare the argument {argument}")
    check_spelling(names, POLICY_DEFINITION_KEYS)


def check_binding_spelling(names: Collection[str]) -> None:
    """Without x-match, a headers exchange skips names that start with "x-". All others name headers."""
    if "x-match" not in names:
        check_spelling((name for name in names if name[:1] in "xX"), BINDING_KEYS)


def _get_stem(name: str) -> str:
    """Without case, separators and the "x-" prefix."""
    return re.sub(r"^x[-_]|[-_. ]", "", name.lower())
