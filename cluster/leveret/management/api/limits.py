"""Limits of virtual hosts and users. As in RabbitMQ, a negative limit is none."""

from msgspec import Struct

from leveret.broker.definitions.exporting import limits_of
from leveret.broker.policies import Policies
from leveret.management.api.users import accounts
from leveret.management.call import Call, Routes, done
from leveret.management.listing import rows_listing

routes = Routes()

_OF_VHOST = "vhost-limits/{vhost}/{limit}"
_OF_USER = "user-limits/{user}/{limit}"


class Limit(Struct):
    value: int


async def _given(call: Call) -> int | None:
    return (await call.body(Limit)).value if call.request.method == "PUT" else None


@routes("GET", "vhost-limits", "vhost-limits/{vhost}")
async def vhost_limits(call: Call) -> object:
    rows = [
        {"vhost": name, "value": limits}
        for name in call.vhosts()
        if (limits := limits_of(call.operator, name))
    ]
    return await rows_listing(call, rows, "vhost", across_vhosts=True)


@routes("PUT", _OF_VHOST, role="administrator")
@routes("DELETE", _OF_VHOST, role="administrator")
async def limit_vhost(call: Call) -> object:
    if call.path["limit"] == "max-queues":
        await Policies(call.operator, call.vhost).limit_queues(await _given(call))
    else:
        await call.admin.set_vhost_limit(call.vhost, call.path["limit"], await _given(call))
    return done()


@routes("GET", "user-limits", "user-limits/{user}", role="administrator")
async def user_limits(call: Call) -> object:
    return [{"user": account.name, "value": account.limits} for account in accounts(call) if account.limits]


@routes("PUT", _OF_USER, role="administrator")
@routes("DELETE", _OF_USER, role="administrator")
async def limit_user(call: Call) -> object:
    await call.admin.set_user_limit(call.path["user"], call.path["limit"], await _given(call))
    return done()
