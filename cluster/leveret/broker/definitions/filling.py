"""Imports what lives inside one virtual host, on a node that has a replica of it."""

from collections.abc import Callable
from functools import partial

import msgspec
from msgspec import Struct

from leveret.broker.admin import Admin
from leveret.broker.definitions import document
from leveret.broker.definitions.document import Document
from leveret.broker.definitions.dry_run_admin import DryRunAdmin
from leveret.broker.definitions.exporting import binding_of
from leveret.broker.definitions.rehearsal import Rehearsal
from leveret.broker.definitions.report import Report
from leveret.broker.errands import encode_json, run_errand, serve_errand
from leveret.broker.line import Line
from leveret.broker.operator import Operator
from leveret.broker.policies import make_policy, queue_limit_command
from leveret.broker.topology import Topology
from leveret.model import commands
from leveret.model.arguments import POLICY_KEYS
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import Table, typed_table
from leveret.model.names import check_named
from leveret.model.spelling import EXCHANGE_KEYS, QUEUE_KEYS, check_spelling
from leveret.node.node import ElsewhereError, Node

_SERVICE = "import definitions"


class Filling(Struct):
    vhost: str
    part: Document
    default_type: commands.SetDefaultType | None
    dry_run: bool


async def fill(operator: Operator, filling: Filling) -> Report:
    try:
        return await _fill_here(operator, filling)
    except ElsewhereError as elsewhere:
        return await run_errand(operator, elsewhere.nodes[0], _SERVICE, filling, Report)


def serve_imports(node: Node) -> None:
    serve_errand(node, _SERVICE, Filling, _fill_here)


async def _fill_here(operator: Operator, filling: Filling) -> Report:
    operator.require("administrator")
    return await _Fill(operator, filling).run()


def table_of(arguments: document.Object) -> Table:
    return typed_table(arguments or {})


def policy_from(given: document.Policy, name: str, operator: bool) -> commands.Policy:
    apply_to = given.apply_to or "all"
    return make_policy(name, given.pattern, table_of(given.definition), apply_to, given.priority, operator)


class _Fill:
    def __init__(self, operator: Operator, filling: Filling) -> None:
        self.report = Report(filling.dry_run)
        self._operator = operator
        self._filling = filling

    async def run(self) -> Report:
        vhost, part, default_type = self._filling.vhost, self._filling.part, self._filling.default_type
        line = await self._line(vhost)
        if default_type:
            await line.call(default_type)
        topology = Topology(line)
        # JSON forgets the widths of numbers, so a binding that is there could be added a second time.
        bound = {
            encode_json(binding_of("", binding))
            for exchange in line.host.topology.exchanges.values()
            for binding in exchange.bindings
            if binding.arguments
        }

        async def exchange(one: document.Exchange) -> None:
            await topology.declare_exchange(
                *(one.name, one.type),
                durable=one.durable,
                auto_delete=one.auto_delete,
                internal=one.internal,
                arguments=table_of(one.arguments),
            )
            with self.report.record_failure(f"an argument of exchange {one.name!r} in {vhost!r}"):
                check_spelling(one.arguments or (), EXCHANGE_KEYS)

        async def queue(one: document.Queue) -> None:
            check_named("queue name", one.name)
            await topology.declare_queue(
                one.name, durable=one.durable, auto_delete=one.auto_delete, arguments=table_of(one.arguments)
            )
            with self.report.record_failure(f"an argument of queue {one.name!r} in {vhost!r}"):
                check_spelling(one.arguments or (), QUEUE_KEYS)

        async def binding(one: document.Binding) -> None:
            arguments = dict(sorted(dict(one.arguments or {}).items()))
            if encode_json(msgspec.structs.replace(one, vhost="", arguments=arguments)) not in bound:
                to_exchange = one.destination_type == "exchange"
                await topology.bind(
                    one.source, one.destination, one.routing_key, table_of(arguments), to_exchange=to_exchange
                )

        def named(kind: str) -> Callable[[document.Policy | document.Queue | document.Exchange], str]:
            return lambda one: f"{kind} {one.name!r} in {vhost!r}"

        await self.report.each("policies", part.policies, partial(self._policy, line), named("policy"))
        await self.report.each("exchanges", part.exchanges, exchange, named("exchange"))
        await self.report.each("queues", part.queues, queue, named("queue"))
        await self.report.each(
            "bindings",
            part.bindings,
            binding,
            lambda one: f"binding from {one.source!r} to {one.destination!r} in {vhost!r}",
        )
        await self.report.each(  # Last, so that a limit does not keep out the queues that stood beside it.
            "parameters",
            part.parameters,
            partial(self._parameter, line),
            lambda one: f"{one.component} parameter {one.name!r} in {vhost!r}",
        )
        return self.report

    async def _line(self, vhost: str) -> Line:
        operator = self._operator
        if not self.report.dry_run:
            line = await operator.line(vhost, "administrator")
            await line.call(commands.Barrier())
            return line
        rehearsal = Rehearsal(operator.user, vhost)
        if vhost in operator.catalog.vhosts:
            operator.node.check_here(operator.placement(vhost).group, f"virtual host {vhost!r}")
            await operator.catch_up(vhost)
            await rehearsal.copy(operator.host(vhost))
        return rehearsal

    async def _create_admin(self) -> Admin:
        if not self.report.dry_run:
            return Admin(self._operator.node, self._operator.user)
        admin = DryRunAdmin(self._operator)
        await admin.create_vhost(self._filling.vhost)  # The import would have created it by this point.
        return admin

    async def _policy(self, line: Line, given: document.Policy, operator: bool = False) -> None:
        await line.call(commands.SetPolicy(policy_from(given, given.name, operator)))
        if idle := sorted(set(given.definition or {}) - POLICY_KEYS.keys()):
            where = f"{', '.join(idle)} of policy {given.name!r} in {line.access.vhost!r}"
            self.report.leave_out(where, "kept in the policy, where it affects only which queue types match")

    async def _parameter(self, line: Line, given: document.Parameter) -> None:
        value = encode_json(given.value)
        if given.component == "operator_policy":
            policy = document.parse(value, document.Policy, "its value")
            await self._policy(line, msgspec.structs.replace(policy, name=given.name), operator=True)
        elif given.component == "vhost-limits":
            for name, limit in document.parse(value, dict[str, int], "its value").items():
                if name == "max-queues":
                    await line.call(queue_limit_command(limit))
                elif name == "max-connections":
                    with self.report.record_failure(f"limit {name} of {line.access.vhost!r}"):
                        admin = await self._create_admin()
                        await admin.set_vhost_limit(line.access.vhost, name, limit)
                else:
                    self.report.leave_out(
                        f"limit {name} of {line.access.vhost!r}", "Leveret has no such limit"
                    )
        else:
            raise BrokerError(Code.INVALID, "Leveret has no such feature")
