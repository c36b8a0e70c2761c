"""Which policy applies to a queue, and how its values combine with the queue's arguments.

From machine version 2 these are the rules of RabbitMQ 4.2, which differ by queue type: see `capabilities/0`
and the calls of `args_policy_lookup/3` in its queue modules. Version 1 has one rule for all types.
"""

from collections.abc import Collection, Mapping
from typing import Any

from leveret.model.arguments import POLICY_QUEUE_KEYS
from leveret.model.spelling import MIRRORING_POLICY_KEYS

Values = Mapping[str, Any]  # Parsed.

_LIMIT_KEYS = ("message-ttl", "expires", "max-length", "max-length-bytes", "delivery-limit", "max-age")
OPERATOR_KEYS = (*_LIMIT_KEYS, "overflow", "retention-bytes")

QUEUE_TYPES = ("classic", "quorum", "stream")
TARGETS = {
    "all": ("exchange", *QUEUE_TYPES),
    "exchanges": ("exchange",),
    "queues": QUEUE_TYPES,
    "classic_queues": ("classic",),
    "quorum_queues": ("quorum",),
    "streams": ("stream",),
}

_CLASSIC_ONLY_KEYS = {"max-priority", "queue-mode", "queue-master-locator", *MIRRORING_POLICY_KEYS}
_QUORUM_ONLY_KEYS = {
    *("delivery-limit", "dead-letter-strategy", "target-group-size"),
    *("max-in-memory-length", "max-in-memory-bytes"),
}
_STREAM_ONLY_KEYS = {"max-age", "stream-max-segment-size-bytes", "initial-cluster-size"}
_NON_STREAM_KEYS = {
    *("expires", "message-ttl", "max-length", "overflow", "dead-letter-exchange", "dead-letter-routing-key"),
}
_UNSUPPORTED_KEYS = {
    "exchange": set(),
    "classic": _QUORUM_ONLY_KEYS | _STREAM_ONLY_KEYS,
    "quorum": _CLASSIC_ONLY_KEYS | _STREAM_ONLY_KEYS,
    "stream": _CLASSIC_ONLY_KEYS | _QUORUM_ONLY_KEYS | _NON_STREAM_KEYS,
}
# RabbitMQ 4.2 refuses these, so a policy that has one was written for Leveret.
_LEVERET_KEYS = {
    *("retention-bytes", "deduplication-window"),
    *("delayed-retry-type", "delayed-retry-min", "delayed-retry-max"),
}
_POLICY_WINS = {"classic": (), "quorum": ("overflow",), "stream": ("max-length-bytes", "max-age")}


def get_targets(apply_to: str, keys: Collection[str], operator: bool) -> frozenset[str]:
    """The queue types, and "exchange", that support every one of a policy's `keys`."""
    is_for_leveret = not _LEVERET_KEYS.isdisjoint(keys) or (operator and "max-age" in keys)
    return frozenset(
        target
        for target in TARGETS[apply_to]
        if _UNSUPPORTED_KEYS[target].isdisjoint(
            set(keys) - {"max-age", "delivery-limit"} if is_for_leveret and target != "stream" else keys
        )
    )


def _get_lower_limit(first: int, second: int) -> int:
    return min(first, second, key=lambda limit: (limit < 0, limit))  # A negative delivery limit is none.


def merge_definitions(definition: Values, operator_definition: Values) -> dict[str, Any]:
    """Of two limits the lower wins, and otherwise the operator policy."""
    merged = {**definition, **operator_definition}
    for key in _LIMIT_KEYS:
        if key in definition and key in operator_definition:
            merged[key] = _get_lower_limit(definition[key], operator_definition[key])
    return merged


def merge_arguments(
    arguments: Values, definition: Values, operator_definition: Values, rules_version: int
) -> dict[str, Any]:
    """The arguments that a queue would need to behave as it does under these policies."""
    if rules_version >= 2:
        lower_wins = {*_LIMIT_KEYS, "consumer-timeout"}
        policy_wins = set(_POLICY_WINS[arguments.get("x-queue-type", "classic")])
        # RabbitMQ's operator policies have neither key. An operator's max-age alone only lowers a value.
        policy_wins |= operator_definition.keys() & {"retention-bytes"}
        policy_wins -= {"max-age"} - definition.keys()
    else:
        lower_wins, policy_wins = set(_LIMIT_KEYS), operator_definition.keys() - _LIMIT_KEYS
    merged = dict(arguments)
    for key, value in merge_definitions(definition, operator_definition).items():
        name = "x-" + key
        if key in POLICY_QUEUE_KEYS and (name not in merged or key in policy_wins):
            merged[name] = value
        elif key in lower_wins:
            merged[name] = _get_lower_limit(merged[name], value)
    return merged
