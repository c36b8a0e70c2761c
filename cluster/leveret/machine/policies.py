"""Policies and operator policies: settings for every queue or exchange whose name matches a pattern.

A queue has a rules version, which says how `policy_rules` resolves its settings. A queue from machine
version 1 keeps rules version 1 for as long as version 2 could lose messages that version 1 keeps.
"""

from collections.abc import Iterable
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

from leveret.machine.queues.history import retains
from leveret.machine.rows import Kind, Table, codec
from leveret.machine.step import Step
from leveret.model import fields, policy_rules
from leveret.model.arguments import (
    POLICY_KEYS,
    QUEUE_ARGUMENTS,
    QueueSettings,
    parse_arguments,
    queue_settings,
)
from leveret.model.commands import DeletePolicy, Policy
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import decode_table
from leveret.model.names import is_internal_queue
from leveret.model.patterns import Pattern, compile_pattern, compile_re2_pattern
from leveret.model.policy_rules import OPERATOR_KEYS, TARGETS

_MOST_POLICIES = 1000
_DEFAULT_SEGMENT_BYTES = 500_000_000  # As in RabbitMQ.


class _CompiledPolicy(NamedTuple):
    policy: Policy
    matches: Pattern
    targets: frozenset[str]


class QueuePolicies(NamedTuple):
    policy: Policy | None
    operator_policy: Policy | None

    def get_definitions(self) -> list[bytes]:
        return [policy.definition if policy else b"" for policy in self]

    def merge_definitions(self) -> fields.Table:
        """Each key with the value that wins, as it was written."""
        definition, operator_definition = self.get_definitions()
        values = _parsed(definition, True)
        merged = policy_rules.merge_definitions(values, _parsed(operator_definition, True))
        winners = {key: field for key, field in decode_table(definition).items() if key in values}
        return decode_table(definition + operator_definition) | {
            key: field for key, field in winners.items() if values[key] == merged[key]
        }


@lru_cache(maxsize=1024)
def _parsed(table: bytes, policy: bool, exact_types: bool = False) -> dict[str, Any]:
    return parse_arguments(POLICY_KEYS if policy else QUEUE_ARGUMENTS, decode_table(table), exact_types)


@lru_cache(maxsize=1024)
def _settings(
    rules_version: int, machine_version: int, arguments: bytes, definition: bytes, operator_definition: bytes
) -> QueueSettings:
    values = _parsed(arguments, False, machine_version < 2)
    merged = policy_rules.merge_arguments(
        values, _parsed(definition, True), _parsed(operator_definition, True), rules_version
    )
    if machine_version >= 2 and values.get("x-queue-type") == "stream" and "x-expires" not in values:
        merged.pop("x-expires", None)  # No policy deletes a stream, under either rules version.
    if machine_version >= 2 and values.get("x-queue-type") == "stream" and "x-retention-bytes" not in merged:
        merged["x-segment-bytes"] = _get_segment_bytes(arguments, definition)
    return queue_settings(merged)


def _get_segment_bytes(arguments: bytes, definition: bytes) -> int:
    """The larger of the argument and the policy. An invalid size is ignored, as in machine version 1."""
    key = "stream-max-segment-size-bytes"
    given = decode_table(arguments).get(f"x-{key}"), decode_table(definition).get(key)
    sizes = [fields.read_number(field) for field in given if field is not None]
    return max((size for size in sizes if isinstance(size, int) and size > 0), default=_DEFAULT_SEGMENT_BYTES)


@lru_cache(maxsize=4096)
def _compile_policy(policy: Policy) -> _CompiledPolicy:
    targets = policy_rules.get_targets(policy.apply_to, decode_table(policy.definition), policy.operator)
    return _CompiledPolicy(policy, compile_pattern(policy.pattern), targets)


def _compile_policies(policies: Iterable[Policy]) -> list[_CompiledPolicy]:
    """By falling priority."""
    return [_compile_policy(one) for one in sorted(policies, key=lambda one: (-one.priority, one.name))]


def _find_policy(
    policies: list[_CompiledPolicy], kind: str, name: str, operator: bool, rules_version: int
) -> Policy | None:
    for policy, matches, targets in policies:
        is_target = kind in (targets if rules_version >= 2 else TARGETS[policy.apply_to])
        if policy.operator == operator and is_target and matches(name):
            return policy
    return None


def _find_queue_policies(
    policies: list[_CompiledPolicy], name: str, arguments: bytes, rules_version: int
) -> QueuePolicies:
    kind = _parsed(arguments, False).get("x-queue-type", "classic")
    return QueuePolicies(
        _find_policy(policies, kind, name, False, rules_version),
        _find_policy(policies, kind, name, True, rules_version),
    )


def resolve_queue_settings(policies: Iterable[Policy], name: str, arguments: bytes) -> QueueSettings:
    """The settings of a queue that is declared under `policies`."""
    applied = _find_queue_policies(_compile_policies(policies), name, arguments, 2)
    return _settings(2, 2, arguments, *applied.get_definitions())


def _can_lose_messages(old: QueueSettings, new: QueueSettings) -> bool:
    """Whether `new` drops a message that `old` keeps, or lacks its dead-letter route or delivery limit."""

    def lowers_limit(*names: str) -> bool:
        limits = ((getattr(old, name), getattr(new, name)) for name in names)
        return any(
            after is not None and after < (inf if before is None else before) for before, after in limits
        )

    if retains(old) and (not retains(new) or lowers_limit("max_age", "retention_bytes")):
        return True
    if old.type == "stream":
        return False
    old_route, new_route = ((one.dead_letter_exchange, one.dead_letter_routing_key) for one in (old, new))
    return (
        lowers_limit("message_ttl", "expires", "max_length", "max_length_bytes")
        or (old.overflow != "drop-head" and new.overflow == "drop-head" and _has_length_limit(new))
        or (old.dead_letter_exchange is not None and new_route != old_route)
        or new.delivery_limit < 0 <= old.delivery_limit
    )


def _has_length_limit(settings: QueueSettings) -> bool:
    return settings.max_length is not None or settings.max_length_bytes is not None


def _row_key(name: str, operator: bool) -> bytes:
    return bytes([operator]) + name.encode()


class Policies:
    def __init__(self, step: Step) -> None:
        self._step = step
        self._rows = Table[Policy](step.rows, Kind.POLICY, codec(Policy))
        self._load()

    def _load(self) -> None:
        self._compiled = _compile_policies(policy for _, policy in self._rows.items())
        self.all = [compiled.policy for compiled in self._compiled]

    def set(self, policy: Policy) -> bool:
        """True if it is new."""
        is_version_1 = self._step.version < 2
        (compile_re2_pattern if is_version_1 else compile_pattern)(policy.pattern)
        if policy.apply_to not in TARGETS:
            raise BrokerError(Code.INVALID, f"apply-to must be one of {', '.join(TARGETS)}")
        for name in _parsed(policy.definition, True, is_version_1):
            if policy.operator and name not in OPERATOR_KEYS:
                raise BrokerError(Code.INVALID, f"an operator policy cannot set {name}")
        key = _row_key(policy.name, policy.operator)
        created = self._rows.get(key) is None
        if created and len(self.all) >= _MOST_POLICIES:
            raise BrokerError(Code.LIMIT, f"a virtual host can have {_MOST_POLICIES} policies at most")
        self._rows.put(key, policy)
        self._load()
        return created

    def delete(self, command: DeletePolicy) -> None:
        key = _row_key(command.name, command.operator)
        if self._rows.get(key) is None:
            raise BrokerError(Code.NOT_FOUND, f"no policy {command.name!r}")
        self._rows.remove(key)
        self._load()

    def find_queue_policies(self, name: str, arguments: bytes, rules_version: int) -> QueuePolicies:
        if is_internal_queue(name) and self._step.version >= 2:
            return QueuePolicies(None, None)
        return _find_queue_policies(self._compiled, name, arguments, rules_version)

    def queue_settings(self, name: str, arguments: bytes, rules_version: int) -> QueueSettings:
        _parsed(arguments, False, self._step.version < 2)  # Of several bad values, report the first.
        applied = self.find_queue_policies(name, arguments, rules_version)
        return _settings(rules_version, self._step.version, arguments, *applied.get_definitions())

    def select_rules_version(self, name: str, arguments: bytes, rules_version: int) -> int:
        """The rules version that a queue which has `rules_version` can safely take."""
        if rules_version >= 2 or self._step.version < 2:
            return rules_version
        old, new = (self.queue_settings(name, arguments, version) for version in (1, 2))
        return 1 if _can_lose_messages(old, new) else 2

    def find_exchange_policy(self, name: str) -> Policy | None:
        return _find_policy(self._compiled, "exchange", name, False, self._step.version)

    def alternate_exchange(self, name: str) -> str | None:
        policy = self.find_exchange_policy(name)
        return _parsed(policy.definition, True).get("alternate-exchange") if policy else None
