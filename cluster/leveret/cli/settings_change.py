"""Asks before a change of arguments or policies makes queues drop messages that they already have."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import msgspec

from leveret.broker.definitions import document
from leveret.broker.definitions.filling import policy_from
from leveret.broker.definitions.importing import select_target_vhost
from leveret.cli.confirmation import (
    describe_messages,
    format_message_count,
    get_queue_length,
    require_confirmation,
)
from leveret.client import Client
from leveret.client.url import Url
from leveret.machine.policies import resolve_queue_settings
from leveret.machine.queues.history import retains
from leveret.model.arguments import QueueSettings
from leveret.model.commands import Policy
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import encode_table, typed_table
from leveret.v1.topology_pb2 import Queue
from leveret.v1.values import read_table

MAX_LISTED_LOSSES = 10

PolicyKey = tuple[str, bool]  # The name, and whether it is an operator policy.


def confirm_queue_update(client: Client, vhost: str, name: str, changes: Mapping[str, object]) -> None:
    queue = client.get_queue(name)
    try:
        policies = list(_get_policies(client, vhost).values())
    except BrokerError as error:
        if error.code != Code.FORBIDDEN:
            raise
        policies = []  # Listing them needs the management tag, and an update does not.
    old_arguments = read_table(queue.arguments)
    merged = old_arguments | typed_table(changes)
    new_arguments = {key: field for key, field in merged.items() if field.kind != "V"}
    old = resolve_queue_settings(policies, name, encode_table(old_arguments))
    new = resolve_queue_settings(policies, name, encode_table(new_arguments))
    _confirm_losses(list(_describe_losses(queue, old, new)))


def confirm_policy_changes(url: Url, changes: Mapping[PolicyKey, Policy | None]) -> None:
    """`changes` apply to the URL's virtual host. None deletes a policy."""
    with Client(url) as client:
        old_policies = _get_policies(client, url.vhost)
        queues = [queue for queue in client.queues() if describe_messages([queue])]
    new_policies = [policy for policy in {**old_policies, **changes}.values() if policy]
    losses: list[str] = []
    for queue in queues:
        arguments = encode_table(read_table(queue.arguments))
        old = resolve_queue_settings(old_policies.values(), queue.name, arguments)
        losses += _describe_losses(queue, old, resolve_queue_settings(new_policies, queue.name, arguments))
    _confirm_losses(losses, f" in virtual host {url.vhost!r}")


def confirm_import(url: Url, data: bytes, only_vhost: str | None) -> None:
    """Covers the policies and operator policies of a definitions file."""
    changes: dict[str, dict[PolicyKey, Policy]] = {}
    definitions = document.parse(data, document.Document, "the file")
    only_vhost = only_vhost or select_target_vhost(definitions, url.vhost)
    for vhost, policy in _read_policies(definitions):
        changes.setdefault(only_vhost or vhost or url.vhost, {})[policy.name, policy.operator] = policy
    for vhost, vhost_changes in changes.items():
        try:
            confirm_policy_changes(replace(url, vhost=vhost), vhost_changes)
        except BrokerError as error:
            if error.code != Code.NOT_FOUND:  # A new virtual host has no messages.
                require_confirmation(f"The policies may drop messages in {vhost!r} (not counted: {error})")


def _read_policies(definitions: document.Document) -> Iterator[tuple[str | None, Policy]]:
    for entry in definitions.policies:
        with suppress(BrokerError):  # The import reports an invalid policy, and leaves it out.
            yield entry.vhost, policy_from(entry, entry.name, False)
    for parameter in definitions.parameters:
        if parameter.component == "operator_policy":
            with suppress(BrokerError):
                entry = document.parse(msgspec.json.encode(parameter.value), document.Policy, "its value")
                yield parameter.vhost, policy_from(entry, parameter.name, True)


def _get_policies(client: Client, vhost: str) -> dict[PolicyKey, Policy]:
    policies = {}
    for entry in client.administer("ListPolicies", name=vhost).policies:
        definition = encode_table(read_table(entry.arguments))
        policy = Policy(entry.name, entry.pattern, definition, entry.apply_to, entry.priority, entry.operator)
        policies[entry.name, entry.operator] = policy
    return policies


def _confirm_losses(losses: list[str], location: str = "") -> None:
    if len(losses) > MAX_LISTED_LOSSES:
        losses[MAX_LISTED_LOSSES:] = [f"and {len(losses) - MAX_LISTED_LOSSES} more"]
    if losses:
        require_confirmation(f"After this change{location}, " + "; ".join(losses))


def _describe_losses(queue: Queue, old: QueueSettings, new: QueueSettings) -> Iterator[str]:
    """A new TTL is not among them, because it applies only to later messages."""
    subject = f"queue {queue.name!r}"
    if queue.retained and not retains(new):
        yield f"{subject} discards {format_message_count(queue.retained)} retained for replay"
    elif queue.retained and (
        _is_lowered(old.max_age, new.max_age) or _is_lowered(old.retention_bytes, new.retention_bytes)
    ):
        yield f"{subject} discards up to {format_message_count(queue.retained)} retained for replay"
    if old != new and new.type != "stream" and new.overflow == "drop-head":
        verb = "drops" if new.dead_letter_exchange is None else "dead-letters"
        droppable_count = get_queue_length(queue)
        max_length = math.inf if new.max_length is None else new.max_length
        excess_count = droppable_count - max_length
        if droppable_count and new.max_length_bytes is not None and queue.bytes > new.max_length_bytes:
            yield f"{subject} {verb} up to {format_message_count(droppable_count)}"
        elif excess_count > 0:
            yield f"{subject} {verb} {format_message_count(int(excess_count))}"
    if (
        _is_lowered(old.expires, new.expires)
        and not queue.consumers
        and (messages := describe_messages([queue]))
    ):
        yield f"{subject} is deleted with {messages} unless it is used within {new.expires} ms"


def _is_lowered(old_limit: int | None, new_limit: int | None) -> bool:
    return new_limit is not None and (old_limit is None or new_limit < old_limit)
