"""The catalog: the cluster's members, its users, and where each virtual host lives."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from leveret.machine.catalog_commands import (
    ADMINISTRATOR,
    Account,
    CatalogCommand,
    CreateVhost,
    DeleteUser,
    DeleteVhost,
    Found,
    LayoutCommand,
    Permissions,
    Placement,
    PutUser,
    SetPermissions,
    SetTopicPermissions,
    SetUserLimit,
    SetVhostLimit,
    UpdateVhostMetadata,
    VhostMetadata,
)
from leveret.machine.catalog_layout import CATALOG_GROUP as CATALOG_GROUP
from leveret.machine.catalog_layout import Layout
from leveret.machine.machine import Machine, Messages
from leveret.machine.rows import Kind, Rows, Table, codec
from leveret.model.errors import BrokerError, Code

DEFAULT_VHOST = "/"
MAX_VHOSTS = 120  # Each maps its store into the node's address space, which has room for 127.
MAX_USERS = 100_000
MAX_TOPIC_EXCHANGES = 1000  # For one user in one virtual host.

T = TypeVar("T")


class Catalog(Machine):
    """All of it stays in memory. An `Account` or `Placement` is replaced, never changed."""

    commands = CatalogCommand

    def __init__(self, rows: Rows, messages: Messages) -> None:
        super().__init__(rows, messages)
        self._account_rows = Table[Account](rows, Kind.CATALOG, codec(Account), owner=1)
        self.layout = Layout(rows)
        self.roster = self.layout.roster
        self.accounts = {account.name: account for _, account in self._account_rows.items()}
        self.vhosts = self.layout.vhosts
        self._limit_rows = Table[dict[str, int]](rows, Kind.CATALOG, codec(dict[str, int]), owner=40)
        self.vhost_limits = {name.decode(): limits for name, limits in self._limit_rows.items()}
        self._metadata_rows = Table[VhostMetadata](rows, Kind.CATALOG, codec(VhostMetadata), owner=41)
        self.vhost_metadata = {name.decode(): metadata for name, metadata in self._metadata_rows.items()}

    def execute(self, lease: int, command: CatalogCommand) -> bool:
        """True if the command created something."""
        match command:
            case Found():
                self._found(command)
            case _ if isinstance(command, LayoutCommand):
                self.layout.execute(command)
            case CreateVhost():
                return self._create_vhost(command.name, command.creator, command.down)
            case DeleteVhost():
                self._delete_vhost(self.vhost(command.name))
            case PutUser():
                return self._put_user(command)
            case DeleteUser():
                self._check_administrator_remains(self.account(command.name), None, command.certificate_login)
                del self.accounts[command.name]
                self._account_rows.remove(command.name.encode())
            case SetPermissions():
                account = self.account(command.user)
                self._permit(account, self.vhost(command.vhost).name, command.permissions)
                return command.permissions is not None and command.vhost not in account.permissions
            case SetTopicPermissions():
                return self._permit_topics(command)
            case SetUserLimit():
                account = self.account(command.user)
                self._put_account(
                    replace(account, limits=_with(account.limits, command.limit, command.value))
                )
            case SetVhostLimit():
                limits = self.vhost_limits.get(self.vhost(command.vhost).name, {})
                self._limit_vhost(command.vhost, _with(limits, command.limit, command.value))
            case UpdateVhostMetadata():
                self._update_vhost_metadata(command)
        return False

    def account(self, name: str) -> Account:
        if name not in self.accounts:
            raise BrokerError(Code.NOT_FOUND, f"there is no user {name!r}")
        return self.accounts[name]

    def vhost(self, name: str) -> Placement:
        return self.layout.vhost(name)

    def get_vhost_metadata(self, name: str) -> VhostMetadata:
        return self.vhost_metadata.get(name, VhostMetadata())

    def _found(self, command: Found) -> None:
        if not self.roster.members:
            self.layout.found(command.members)
            self._put_account(command.administrator)
            self._create_vhost(DEFAULT_VHOST, command.administrator.name)

    def _create_vhost(self, name: str, creator: str, down: Sequence[str] = ()) -> bool:
        if name in self.vhosts:
            return False
        if len(self.vhosts) >= MAX_VHOSTS:
            raise BrokerError(Code.LIMIT, f"a cluster holds at most {MAX_VHOSTS} virtual hosts")
        self.layout.create(name, down)
        if account := self.accounts.get(creator):
            self._permit(account, name, Permissions())
        return True

    def _delete_vhost(self, vhost: Placement) -> None:
        if self.get_vhost_metadata(vhost.name).protected_from_deletion:
            raise BrokerError(
                Code.CONFLICT,
                f"virtual host {vhost.name!r} is protected from deletion: "
                "run `leveret vhost unprotect` to allow it",
            )
        self.layout.delete(vhost)
        if self.vhost_metadata.pop(vhost.name, None):
            self._metadata_rows.remove(vhost.name.encode())
        self._limit_vhost(vhost.name, {})
        for account in list(self.accounts.values()):
            if vhost.name in account.permissions or vhost.name in account.topics:
                self._permit(
                    replace(account, topics=_with(account.topics, vhost.name, None)), vhost.name, None
                )

    def _update_vhost_metadata(self, command: UpdateVhostMetadata) -> None:
        name = self.vhost(command.vhost).name
        changes = {
            field: value
            for field in VhostMetadata.__struct_fields__
            if (value := getattr(command, field)) is not None
        }
        self.vhost_metadata[name] = metadata = replace(self.get_vhost_metadata(name), **changes)
        self._metadata_rows.put(name.encode(), metadata)

    def _limit_vhost(self, name: str, limits: dict[str, int]) -> None:
        if limits:
            self.vhost_limits[name] = limits
            self._limit_rows.put(name.encode(), limits)
        elif self.vhost_limits.pop(name, None):
            self._limit_rows.remove(name.encode())

    def _put_user(self, command: PutUser) -> bool:
        existing = self.accounts.get(command.name)
        if existing is None and len(self.accounts) >= MAX_USERS:
            raise BrokerError(Code.LIMIT, f"a cluster holds at most {MAX_USERS} users")
        account = existing or Account(command.name, "", ())
        if command.tags is not None:
            account = replace(account, tags=command.tags)
        if command.password_hash is not None:
            account = replace(account, password_hash=command.password_hash)
        if self.version >= 2 and (existing is None or existing.password_hash != account.password_hash):
            account = replace(account, password_changed_at=self.now)
        if existing:
            self._check_administrator_remains(existing, account, command.certificate_login)
        self._put_account(account)
        return existing is None

    def _check_administrator_remains(
        self, before: Account, after: Account | None, certificate_login: bool
    ) -> None:
        """Refuse to replace `before` with `after`, or to delete it, if no administrator could then log in."""

        def removes_last(predicate: Callable[[Account], bool]) -> bool:
            if not predicate(before) or (after and predicate(after)):
                return False
            return not any(predicate(other) for other in self.accounts.values() if other is not before)

        if removes_last(lambda account: ADMINISTRATOR in account.tags):
            raise BrokerError(Code.CONFLICT, f"{before.name!r} is the last administrator: make another first")
        if self.version >= 2 and not certificate_login and removes_last(_is_administrator_with_password):
            raise BrokerError(
                Code.CONFLICT,
                f"{before.name!r} is the last administrator with a password, so nobody could log in to "
                "administer the cluster: give another administrator a password first",
            )

    def _permit(self, account: Account, vhost: str, permissions: Permissions | None) -> None:
        self._put_account(replace(account, permissions=_with(account.permissions, vhost, permissions)))

    def _permit_topics(self, command: SetTopicPermissions) -> bool:
        account = self.account(command.user)
        before = account.topics.get(self.vhost(command.vhost).name, {})
        after = {} if command.exchange is None else _with(before, command.exchange, command.permissions)
        if len(after) > MAX_TOPIC_EXCHANGES:
            text = (
                f"a user has topic permissions for {MAX_TOPIC_EXCHANGES} exchanges of a virtual host at most"
            )
            raise BrokerError(Code.LIMIT, text)
        self._put_account(replace(account, topics=_with(account.topics, command.vhost, after or None)))
        return len(after) > len(before)

    def _put_account(self, account: Account) -> None:
        self.accounts[account.name] = account
        self._account_rows.put(account.name.encode(), account)


def _is_administrator_with_password(account: Account) -> bool:
    return ADMINISTRATOR in account.tags and bool(account.password_hash)


def _with(table: Mapping[str, T], name: str, value: T | None) -> dict[str, T]:
    """A copy with that entry set, or without it for None."""
    others = {other: each for other, each in table.items() if other != name}
    return others if value is None else others | {name: value}
