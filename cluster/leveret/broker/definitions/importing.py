"""Reads definitions into the cluster. It adds and updates, never deletes, and names all it leaves out.

A dry run executes this same code, with a `DryRunAdmin` in place of the `Admin`.
"""

import logging

from msgspec import Raw, structs

from leveret.broker.admin import Admin
from leveret.broker.definitions import document
from leveret.broker.definitions.document import INSIDE_VHOST, Document
from leveret.broker.definitions.dry_run_admin import DryRunAdmin
from leveret.broker.definitions.filling import Filling, fill
from leveret.broker.definitions.report import Report
from leveret.broker.definitions.users import (
    has_usable_password,
    put_user_definition,
    restores_default_password,
)
from leveret.broker.operator import Operator
from leveret.broker.policies import default_type_command
from leveret.machine.catalog import DEFAULT_VHOST
from leveret.machine.catalog_commands import ADMINISTRATOR, Permissions, TopicPermissions
from leveret.model.commands import SetDefaultType
from leveret.model.errors import BrokerError, Code

log = logging.getLogger(__name__)

_BOOKKEEPING = ("internal_cluster_id", "imported_definition_hash_value")
_CLUSTER_SECTIONS = ("vhosts", "users", "permissions", "topic_permissions", "global_parameters")


async def import_definitions(
    operator: Operator,
    admin: Admin,
    data: bytes,
    vhost: str | None = None,
    dry_run: bool = False,
    default_vhost: str = DEFAULT_VHOST,
) -> Report:
    """With `vhost`, the file's queues, exchanges, bindings and policies all go there, and nothing else.

    `default_vhost` receives the export of one virtual host, and each object that names none.
    """
    operator.require("administrator")
    if len(data) > document.MAX_BYTES:
        raise BrokerError(Code.INVALID, f"definitions may have {document.MAX_BYTES} bytes at most")
    definitions = document.parse(data, Document, "the definitions")
    await operator.catch_up()
    if dry_run:
        admin = DryRunAdmin(operator, admin.certificate_login)
    if vhost is None:
        vhost = select_target_vhost(definitions, default_vhost)
    work = _Import(operator, admin, definitions, dry_run)
    for section in _find_unknown_sections(data):
        work.report.leave_out(f"section {section!r:.80}", "a definitions file has no such section")
    await (work.everything(default_vhost) if vhost is None else work.into(operator.placement(vhost).name))
    if not dry_run:
        log.info("%r imported definitions: %s", operator.user, work.report.imported)
    return work.report


def select_target_vhost(definitions: Document, default_vhost: str) -> str | None:
    """Where the export of one virtual host goes. None for any other file."""
    if any(getattr(definitions, section) for section in _CLUSTER_SECTIONS):
        return None
    names = {item.vhost for section in INSIDE_VHOST for item in getattr(definitions, section) if item.vhost}
    if not names:  # RabbitMQ's format.
        return default_vhost
    if definitions.leveret_version and len(names) == 1:  # Leveret's export names the source in each object.
        return names.pop() if default_vhost == DEFAULT_VHOST else default_vhost
    return None


def _find_unknown_sections(data: bytes) -> list[str]:
    """The top-level keys that hold a list of objects which no code reads, such as a misspelt one."""
    sections = document.parse(data, dict[str, Raw], "the definitions")
    return [
        name
        for name, value in sections.items()
        if name not in Document.__struct_fields__ and bytes(value).startswith(b"[") and b"{" in bytes(value)
    ]


def _is_generated_parameter(parameter: document.Parameter) -> bool:
    """Whether RabbitMQ created this global parameter itself, so that omitting it loses no setting."""
    if parameter.name == "cluster_name":
        return str(parameter.value).startswith("rabbit@")
    return parameter.name in _BOOKKEEPING or (parameter.name == "cluster_tags" and not parameter.value)


class _Import:
    def __init__(self, operator: Operator, admin: Admin, definitions: Document, dry_run: bool) -> None:
        self.report = Report(dry_run)
        self._operator = operator
        self._admin = admin
        self._definitions = definitions
        self._existing_users = set(operator.catalog.accounts)
        self._vhosts = set(operator.catalog.vhosts)
        self._unguarded: set[tuple[str, str]] = set()  # Users and virtual hosts.
        self._default_types: dict[str, SetDefaultType] = {}

    async def everything(self, default_vhost: str) -> None:
        given = self._definitions
        await self.report.each("vhosts", given.vhosts, self._vhost, lambda one: f"virtual host {one.name!r}")
        await self.report.each("users", given.users, self._user, lambda one: f"user {one.name!r}")
        self.report.replaced_users.sort()  # Users are imported concurrently, and finish in any order.
        for parameter in given.global_parameters:
            if not _is_generated_parameter(parameter):
                self.report.leave_out(
                    f"global parameter {parameter.name!r}", "Leveret has no global parameters"
                )
        await self.report.each(  # Before the permissions that they narrow.
            "topic_permissions",
            given.topic_permissions,
            self._topic_permission,
            lambda one: f"topic permissions of {one.user!r} for {one.exchange!r} in {one.vhost!r}",
        )
        await self.report.each(
            "permissions",
            given.permissions,
            self._permission,
            lambda one: f"permissions of {one.user!r} in {one.vhost!r}",
        )
        parts = {vhost.name: Document() for vhost in given.vhosts if vhost.name in self._vhosts}
        for kind in INSIDE_VHOST:
            for one in getattr(given, kind):
                getattr(parts.setdefault(one.vhost or default_vhost, Document()), kind).append(one)
        limits = {vhost.name: vhost.limits for vhost in given.vhosts}
        for vhost, part in parts.items():
            if vhost in self._vhosts:
                await self._fill(vhost, part, limits.get(vhost))
            else:
                self.report.leave_out(f"everything in {vhost!r}", "there is no such virtual host")

    async def into(self, vhost: str) -> None:
        for kind in _CLUSTER_SECTIONS:
            if getattr(self._definitions, kind):
                self.report.leave_out(kind, "an import into one virtual host takes only what lives inside it")
        if metadata := self._definitions.metadata:
            # The file may describe another virtual host, so it does not lift the protection of this one.
            protected = metadata.protected_from_deletion or None
            with self.report.record_failure(f"metadata of {vhost!r}"):
                await self._apply_metadata(
                    vhost, structs.replace(metadata, protected_from_deletion=protected)
                )
        await self._fill(vhost, self._definitions, self._definitions.limits)

    async def _vhost(self, vhost: document.Vhost) -> None:
        await self._admin.create_vhost(vhost.name)
        self._vhosts.add(vhost.name)
        overrides = {
            field: value
            for field in ("description", "tags", "default_queue_type")
            if (value := getattr(vhost, field))
        }
        metadata = structs.replace(vhost.metadata or document.VhostMetadata(), **overrides)
        await self._apply_metadata(vhost.name, metadata)

    async def _apply_metadata(self, vhost: str, metadata: document.VhostMetadata) -> None:
        if (protected := metadata.protected_from_deletion) is not None:
            # A command of its own, so that an invalid field beside it does not leave the host unprotected.
            await self._admin.update_vhost_metadata(vhost, protected_from_deletion=protected)
        if command := default_type_command(metadata.default_queue_type):
            self._default_types[vhost] = command
        if metadata.description or metadata.tags:
            await self._admin.update_vhost_metadata(
                vhost, metadata.description, document.split_tags(metadata.tags)
            )

    async def _user(self, user: document.User) -> None:
        if user.name == self._operator.user:
            await self._check_importer_keeps_access(user)
        stored = self._operator.catalog.accounts.get(user.name)
        if stored and await restores_default_password(user, stored.password_hash):
            raise BrokerError(Code.CONFLICT, "it would replace the password of guest with the default one")
        await put_user_definition(self._admin, user.name, user)
        if user.name in self._existing_users:
            self.report.replaced_users.append(user.name)
        for name, limit in dict(user.limits or {}).items():
            with self.report.record_failure(f"limit {name} of user {user.name!r}"):
                await self._admin.set_user_limit(user.name, name, limit)

    async def _check_importer_keeps_access(self, user: document.User) -> None:
        tags = document.split_tags(user.tags)
        if tags is not None and ADMINISTRATOR not in tags:
            raise BrokerError(Code.CONFLICT, "it would take the tag administrator from whoever is importing")
        if self._operator.catalog.account(user.name).password_hash and not await has_usable_password(user):
            raise BrokerError(Code.CONFLICT, "it would remove the password of the user who is importing")

    async def _topic_permission(self, given: document.TopicPermission) -> None:
        if not given.exchange:
            raise BrokerError(Code.INVALID, "they restrict nothing, since the default exchange has no topics")
        granted = TopicPermissions(given.write, given.read)
        try:
            await self._admin.set_topic_permissions(given.user, given.vhost, given.exchange, granted)
        except BrokerError:
            self._unguarded.add((given.user, given.vhost))
            raise

    async def _permission(self, given: document.Permission) -> None:
        if (given.user, given.vhost) in self._unguarded:
            raise BrokerError(Code.CONFLICT, "without its topic permissions, they would allow too much")
        granted = Permissions(given.configure, given.write, given.read)
        await self._admin.set_permissions(given.user, given.vhost, granted)

    async def _fill(self, vhost: str, part: Document, limits: object) -> None:
        """`limits` is the virtual host's own field, which an export repeats as a parameter."""
        has_parameter = any(parameter.component == "vhost-limits" for parameter in part.parameters)
        if limits and isinstance(limits, dict) and not has_parameter:
            part.parameters.append(document.Parameter("limits", limits, "vhost-limits"))
        default_type = self._default_types.get(vhost)
        if default_type or any(getattr(part, section) for section in INSIDE_VHOST):
            self.report.add(
                await fill(self._operator, Filling(vhost, part, default_type, self.report.dry_run))
            )
