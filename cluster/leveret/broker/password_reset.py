"""The node's side of `leveret user reset-password`, which needs access to the data directory but no login."""

import asyncio
import logging

from leveret.broker.catalog_propagation import CatalogPropagation
from leveret.machine.catalog_commands import ADMINISTRATOR, PutUser
from leveret.model.errors import BrokerError, Code
from leveret.node.node import Node
from leveret.node.passwords import ARGON2, import_hash
from leveret.storage import password_reset_file
from leveret.storage.password_reset_file import PasswordResetRequest

log = logging.getLogger(__name__)

MAX_LISTED_ADMINISTRATORS = 20


class PasswordResetHandler:
    def __init__(self, node: Node, propagation: CatalogPropagation) -> None:
        self._node = node
        self._propagation = propagation
        self._task: asyncio.Task[None] | None = None
        self._last_warning = ""

    def poll_request_file(self) -> None:
        if (self._task is None or self._task.done()) and password_reset_file.has_request(
            self._node.data_directory
        ):
            self._task = asyncio.create_task(self._handle_request_file())

    async def _handle_request_file(self) -> None:
        try:
            with password_reset_file.take_request_file(self._node.data_directory) as file:
                try:
                    await self._reset_password(password_reset_file.read_request(file))
                except BrokerError as error:
                    log.warning("refused a password reset: %s", error)
                    password_reset_file.write_response(file, error)
                else:
                    password_reset_file.write_response(file, None)
        except OSError as error:
            if str(error) != self._last_warning:
                log.warning("cannot handle a password reset: %s", error)
            # A file that cannot be unlinked is found at every poll, and is logged once.
            is_still_present = password_reset_file.has_request(self._node.data_directory)
            self._last_warning = str(error) if is_still_present else ""

    async def _reset_password(self, request: PasswordResetRequest) -> None:
        await self._node.refresh_catalog()
        accounts = (await self._node.founded_catalog()).accounts
        if request.user not in accounts:
            names = sorted(name for name, account in accounts.items() if ADMINISTRATOR in account.tags)
            listed_names = ", ".join(map(repr, names[:MAX_LISTED_ADMINISTRATORS]))
            text = f"there is no user {request.user!r}: the administrators are {listed_names}"
            raise BrokerError(Code.NOT_FOUND, text)
        await self._node.change_catalog(
            PutUser(request.user, import_hash(ARGON2, request.password_hash), None)
        )
        log.warning("reset the password of %r through the data directory", request.user)
        await self._propagation.wait_for_peers()
