"""Logging in, users and their permissions."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import asdict

from leveret.broker.definitions import document
from leveret.broker.definitions.dry_run_admin import DryRunAdmin
from leveret.broker.definitions.exporting import permissions_of, topic_permissions_of, user_of
from leveret.broker.definitions.users import put_user_definition
from leveret.machine.catalog_commands import Account, Permissions, TopicPermissions
from leveret.management.call import Call, Routes, done, not_found
from leveret.management.guard import credentials
from leveret.management.listing import Row, listing, rows_listing, with_columns
from leveret.management.logins import LIFETIME
from leveret.model.errors import BrokerError, Code

routes = Routes()

_USER = "users/{user}"
_PERMISSION = "permissions/{vhost}/{user}"
_TOPICS = "topic-permissions/{vhost}/{user}"


class Names(Struct):
    users: list[str]


@routes("POST", "login")
async def log_in(call: Call) -> object:
    if credentials(call.request)[0] == "bearer":
        raise BrokerError(Code.LOGIN_REFUSED, "a new token takes the password")
    account = call.operator.catalog.account(call.user.name)
    return {"token": call.tokens.issue(account), "expires_in": LIFETIME}


@routes("DELETE", "login")
async def log_out(call: Call) -> object:
    await call.tokens.revoke(credentials(call.request)[1])
    return done()


@routes("GET", "whoami")
async def whoami(call: Call) -> object:
    return {"name": call.user.name, "tags": call.user.tags}


def accounts(call: Call) -> list[Account]:
    catalog = call.operator.catalog
    if "user" in call.path:
        return [catalog.account(call.path["user"])]
    return [account for _, account in sorted(catalog.accounts.items())]


def _user(account: Account) -> Row:
    row = asdict(user_of(account))
    del row["password"]
    return row | {
        "has_password": bool(account.password_hash),
        "permissions": permissions_of(account),
        "topic_permissions": topic_permissions_of(account),
    }


@routes("GET", "users", role="administrator")
async def list_users(call: Call) -> object:
    return await listing(call, accounts(call), _user, lambda account: account.name)


@routes("GET", "users/without-permissions", role="administrator")
async def users_without_permissions(call: Call) -> object:
    return [_user(account) for account in accounts(call) if not account.permissions]


@routes("GET", _USER, role="administrator")
async def get_user(call: Call) -> object:
    return with_columns(call, _user(*accounts(call)))


@routes("PUT", _USER, role="administrator")
async def put_user(call: Call) -> object:
    given = await call.body(document.User)
    return done(await put_user_definition(call.admin, call.path["user"], given))


@routes("DELETE", _USER, role="administrator")
async def delete_user(call: Call) -> object:
    await call.admin.delete_user(call.path["user"])
    return done()


@routes("POST", "users/bulk-delete", role="administrator")
async def delete_users(call: Call) -> object:
    names = (await call.body(Names)).users
    await call.operator.catch_up()
    # The caller goes last, or could not delete the others.
    names = sorted(set(names) & call.operator.catalog.accounts.keys(), key=call.user.name.__eq__)
    # The dry run comes first, so that a refusal deletes no user.
    for admin in (DryRunAdmin(call.operator, call.broker.certificate_login), call.admin):
        for name in names:
            await admin.delete_user(name)
    return done()


def _permissions(call: Call, of: Callable[[Account], Sequence[Struct]] = permissions_of) -> list[Row]:
    vhosts = set(call.vhosts() if "vhost" in call.path else call.operator.visible_vhosts())
    rows = [asdict(one) for account in accounts(call) for one in of(account)]
    return [row for row in rows if row["vhost"] in vhosts]


@routes("GET", "permissions", f"{_USER}/permissions", "vhosts/{vhost}/permissions", role="administrator")
async def list_permissions(call: Call) -> object:
    return await rows_listing(call, _permissions(call), "user")


@routes("GET", _PERMISSION, role="administrator")
async def get_permission(call: Call) -> object:
    for row in _permissions(call):
        return row
    raise not_found(f"permission for {call.path['user']!r} in {call.vhost!r}")


@routes("PUT", _PERMISSION, role="administrator")
async def put_permission(call: Call) -> object:
    given = await call.body(document.Permission)
    granted = Permissions(given.configure, given.write, given.read)
    try:
        return done(await call.admin.set_permissions(call.path["user"], call.vhost, granted))
    except BrokerError as error:  # RabbitMQ calls a missing user or virtual host a bad request.
        raise BrokerError(Code.INVALID if error.code == Code.NOT_FOUND else error.code, error.text) from None


@routes("DELETE", _PERMISSION, role="administrator")
async def delete_permission(call: Call) -> object:
    await call.operator.catch_up()
    await get_permission(call)
    await call.admin.set_permissions(call.path["user"], call.vhost, None)
    return done()


@routes(
    "GET",
    "topic-permissions",
    f"{_USER}/topic-permissions",
    "vhosts/{vhost}/topic-permissions",
    role="administrator",
)
@routes("GET", _TOPICS, role="administrator")
async def list_topic_permissions(call: Call) -> object:
    return await rows_listing(call, _permissions(call, topic_permissions_of), "user")


@routes("PUT", _TOPICS, role="administrator")
async def put_topic_permission(call: Call) -> object:
    given = await call.body(document.TopicPermission)
    granted = TopicPermissions(given.write, given.read)
    return done(
        await call.admin.set_topic_permissions(call.path["user"], call.vhost, given.exchange, granted)
    )


@routes("DELETE", _TOPICS, f"{_TOPICS}/{{exchange}}", role="administrator")
async def delete_topic_permissions(call: Call) -> object:
    await call.admin.set_topic_permissions(call.path["user"], call.vhost, call.path.get("exchange"), None)
    return done()
