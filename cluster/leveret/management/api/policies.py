"""Policies and operator policies."""

from leveret.broker.definitions import document
from leveret.broker.definitions.exporting import policy_of
from leveret.broker.definitions.filling import policy_from
from leveret.broker.policies import Policies
from leveret.management.call import Call, Routes, done, not_found
from leveret.management.listing import Row, rows_listing

routes = Routes()

_ALL = ("policies", "operator-policies")
_IN_VHOST = tuple(f"{kind}/{{vhost}}" for kind in _ALL)
_ONE = tuple(f"{path}/{{policy}}" for path in _IN_VHOST)


def _of_operator(call: Call) -> bool:
    return call.route.startswith("/api/operator-policies")


def _policies(call: Call) -> list[Row]:
    described = [
        policy_of(vhost, policy)
        for vhost in call.vhosts()
        for policy in Policies(call.operator, vhost).list(_of_operator(call))
    ]
    return [
        {
            "vhost": one.vhost,
            "name": one.name,
            "pattern": one.pattern,
            "apply-to": one.apply_to,
            "definition": one.definition,
            "priority": one.priority,
        }
        for one in described
    ]


@routes("GET", *_ALL, *_IN_VHOST)
async def list_policies(call: Call) -> object:
    return await rows_listing(call, _policies(call), across_vhosts=True)


@routes("GET", *_ONE)
async def get_policy(call: Call) -> object:
    for row in _policies(call):
        if row["name"] == call.path["policy"]:
            return row
    raise not_found(f"policy {call.path['policy']!r}")


@routes("PUT", *_ONE, role="policymaker")
async def put_policy(call: Call) -> object:
    policy = policy_from(
        await call.read_declaration(document.Policy), call.path["policy"], _of_operator(call)
    )
    return done(await Policies(call.operator, call.vhost).set(policy))


@routes("DELETE", *_ONE, role="policymaker")
async def delete_policy(call: Call) -> object:
    await Policies(call.operator, call.vhost).delete(call.path["policy"], _of_operator(call))
    return done()


@routes("GET", "parameters", "parameters/{component}", "global-parameters", role="policymaker")
async def list_parameters(call: Call) -> object:
    """RabbitMQ keeps shovels and federation here. Leveret has neither, so tools that list them find none."""
    return []
