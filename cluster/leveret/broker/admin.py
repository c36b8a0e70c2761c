"""Changes to virtual hosts, users and permissions, made in one user's name."""

import logging
from collections.abc import Sequence

from leveret.broker.access import expand
from leveret.broker.catalog_propagation import CatalogPropagation
from leveret.machine import catalog_commands as commands
from leveret.machine.catalog_commands import (
    ADMINISTRATOR,
    MAX_CHANNELS,
    MAX_CONNECTIONS,
    Permissions,
    TopicPermissions,
)
from leveret.model.errors import BrokerError, Code
from leveret.model.names import check_named
from leveret.model.patterns import compile_pattern
from leveret.node.node import Node
from leveret.node.passwords import hash_password, is_hash_of

log = logging.getLogger(__name__)

MAX_TAGS = 64
MAX_DESCRIPTION_LENGTH = 4096
LARGEST_LIMIT = 2**31 - 1


class Admin:
    """Each method that can create something returns whether it did."""

    def __init__(
        self,
        node: Node,
        user: str,
        certificate_login: bool = False,
        propagation: CatalogPropagation | None = None,
    ) -> None:
        self.certificate_login = certificate_login
        self._node = node
        self._user = user
        self._propagation = propagation

    async def create_vhost(self, name: str) -> bool:
        """Its creator gets every permission in it."""
        check_named("virtual host name", name)
        return await self._change(
            commands.CreateVhost(name, self._user, self._node.down), f"created virtual host {name!r}"
        )

    async def delete_vhost(self, name: str) -> None:
        check_named("virtual host name", name)
        await self._change(commands.DeleteVhost(name), f"deleted virtual host {name!r}")

    async def update_vhost_metadata(
        self,
        name: str,
        description: str | None = None,
        tags: Sequence[str] | None = None,
        protected_from_deletion: bool | None = None,
    ) -> None:
        """A parameter that is None keeps its value."""
        check_named("virtual host name", name)
        if description and len(description) > MAX_DESCRIPTION_LENGTH:
            text = f"description has {len(description)} characters; the limit is {MAX_DESCRIPTION_LENGTH}"
            raise BrokerError(Code.INVALID, text)
        command = commands.UpdateVhostMetadata(
            name, description, _validate_tags(tags), protected_from_deletion
        )
        action = f"updated the metadata of virtual host {name!r}"
        if protected_from_deletion is not None:
            action += f" (protected_from_deletion={protected_from_deletion})"
        await self._change(command, action)

    async def put_user(
        self,
        name: str,
        password: str | None = None,
        tags: Sequence[str] | None = None,
        password_hash: str | None = None,
    ) -> bool:
        """Create or change a user. None leaves that part as it is; an empty password lets nobody in.

        `password_hash`, from `import_hash`, stands in for the password.
        """
        self.check_administrator()
        check_named("user name", name)
        tags = _validate_tags(tags)
        if password is not None:
            password_hash = password and await hash_password(password)
        elif password_hash and await is_hash_of("", password_hash):
            password_hash = ""  # It can never log in, so it must not count as an administrator's password.
        command = commands.PutUser(name, password_hash, tags, self.certificate_login)
        created = await self._change(command, f"set user {name!r}")
        if not created:
            await self._wait_for_peers()
        return created

    async def delete_user(self, name: str) -> None:
        check_named("user name", name)
        await self._change(commands.DeleteUser(name, self.certificate_login), f"deleted user {name!r}")
        await self._wait_for_peers()

    async def set_permissions(self, user: str, vhost: str, permissions: Permissions | None) -> bool:
        """None takes the virtual host away from the user."""
        self.check_administrator()
        check_named("user name", user)
        check_named("virtual host name", vhost)
        if permissions is not None:
            for pattern in (permissions.configure, permissions.write, permissions.read):
                compile_pattern(pattern)
        command = commands.SetPermissions(user, vhost, permissions)
        return await self._change(command, f"set the permissions of {user!r} in {vhost!r}")

    async def set_topic_permissions(
        self, user: str, vhost: str, exchange: str | None, permissions: TopicPermissions | None
    ) -> bool:
        """No permissions lift the exchange's restriction; with no exchange either, every exchange's."""
        self.check_administrator()
        check_named("user name", user)
        check_named("virtual host name", vhost)
        if exchange is not None or permissions is not None:
            check_named("exchange name", exchange or "")
        if permissions is not None:
            for pattern in (permissions.write, permissions.read):
                compile_pattern(expand(pattern, user, vhost))
        command = commands.SetTopicPermissions(user, vhost, exchange, permissions)
        return await self._change(command, f"set the topic permissions of {user!r} in {vhost!r}")

    async def set_user_limit(self, user: str, limit: str, value: int | None) -> None:
        """None lifts a limit, and so does a negative value, as in RabbitMQ."""
        check_named("user name", user)
        value = _limit_value(limit, value, (MAX_CONNECTIONS, MAX_CHANNELS))
        await self._change(commands.SetUserLimit(user, limit, value), f"set {limit} of {user!r} to {value}")

    async def set_vhost_limit(self, vhost: str, limit: str, value: int | None) -> None:
        check_named("virtual host name", vhost)
        value = _limit_value(limit, value, (MAX_CONNECTIONS,))
        await self._change(
            commands.SetVhostLimit(vhost, limit, value), f"set {limit} of {vhost!r} to {value}"
        )

    def audit(self) -> None:
        """Have every replica of every group digest its state. The digests then appear in the status."""
        self.check_administrator()
        for group in list(self._node.groups.running.values()):
            group.audit()

    def check_administrator(self) -> None:
        account = self._node.account(self._user)
        if account is None or ADMINISTRATOR not in account.tags:
            raise BrokerError(Code.FORBIDDEN, f"user {self._user!r} does not have the tag {ADMINISTRATOR!r}")

    async def _wait_for_peers(self) -> None:
        if self._propagation:
            await self._propagation.wait_for_peers()

    async def _change(self, command: commands.CatalogCommand, deed: str) -> bool:
        self.check_administrator()
        created = await self._node.change_catalog(command)
        log.info("%r %s", self._user, deed)
        return created


def _validate_tags(tags: Sequence[str] | None) -> tuple[str, ...] | None:
    if tags is None:
        return None
    check_named("tag name", *tags)
    if len(tags) > MAX_TAGS:
        raise BrokerError(Code.INVALID, f"there are {len(tags)} tags, and the limit is {MAX_TAGS}")
    return tuple(tags)


def _limit_value(limit: str, value: int | None, known: Sequence[str]) -> int | None:
    if limit not in known:
        raise BrokerError(Code.INVALID, f"unknown limit {limit[:80]!r}: use {' or '.join(known)}")
    if value is not None and value > LARGEST_LIMIT:
        raise BrokerError(Code.INVALID, f"{limit} may be {LARGEST_LIMIT} at most")
    return None if value is None or value < 0 else value
