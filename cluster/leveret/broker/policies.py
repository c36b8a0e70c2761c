"""What an operator sets for a virtual host: policies, the queue limit and the default queue type."""

import logging

import msgspec

from leveret.broker.operator import Operator, Role
from leveret.broker.topology import encode_arguments
from leveret.model import commands
from leveret.model.commands import Policy
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Table
from leveret.model.names import check_name
from leveret.model.patterns import compile_pattern
from leveret.model.spelling import check_policy_spelling

log = logging.getLogger(__name__)


def make_policy(
    name: str,
    pattern: str,
    definition: Table,
    apply_to: str = "all",
    priority: int = 0,
    operator: bool = False,
) -> Policy:
    """The machine checks the definition's values, and what the policy applies to."""
    check_name("policy name", name)
    check_name("policy's target", apply_to)
    compile_pattern(pattern)
    if not name or not definition:
        raise BrokerError(Code.INVALID, "a policy needs a name, and at least one key in its definition")
    check_policy_spelling(definition)
    if not -(2**31) <= priority < 2**31:
        raise BrokerError(Code.INVALID, f"the priority {priority} does not fit in 32 bits")
    return Policy(name, pattern, encode_arguments(definition), apply_to, priority, operator)


def queue_limit_command(limit: int | None) -> commands.LimitQueues:
    """As in RabbitMQ, a negative limit is none."""
    return commands.LimitQueues(None if limit is None or limit < 0 else min(limit, 2**31))


def default_type_command(kind: object) -> commands.SetDefaultType | None:
    if kind in (None, "", "undefined"):  # RabbitMQ writes the last where none was chosen.
        return None
    try:
        return commands.SetDefaultType(msgspec.convert(kind, commands.QueueType))
    except msgspec.ValidationError:
        text = f"the default queue type is classic, quorum or stream, not {kind!r:.80}"
        raise BrokerError(Code.INVALID, text) from None


class Policies:
    def __init__(self, operator: Operator, vhost: str) -> None:
        self._operator = operator
        self._vhost = vhost

    def list(self, operator: bool = False) -> list[Policy]:
        """By falling priority, from this node's replica: call `Operator.catch_up` first to see all."""
        self._operator.require("management")
        policies = self._operator.host(self._vhost).policies.all
        return [policy for policy in policies if policy.operator == operator]

    async def set(self, policy: Policy) -> bool:
        """True if it is new. Make it with `make_policy`."""
        command = commands.SetPolicy(policy)
        return await self._change(_role(policy.operator), command, f"set policy {policy.name!r}")

    async def delete(self, name: str, operator: bool = False) -> None:
        check_name("policy name", name)
        await self._change(_role(operator), commands.DeletePolicy(name, operator), f"deleted policy {name!r}")

    def queue_limit(self) -> int | None:
        return self._operator.host(self._vhost).step.host.queue_limit

    async def limit_queues(self, limit: int | None) -> None:
        await self._change("administrator", queue_limit_command(limit), f"set the queue limit to {limit}")

    async def _change(self, role: Role, command: commands.Command, deed: str) -> bool:
        line = await self._operator.line(self._vhost, role)
        created = await line.call(command)
        log.info("%r %s in %r", self._operator.user, deed, self._vhost)
        return bool(created)


def _role(operator: bool) -> Role:
    return "administrator" if operator else "policymaker"
