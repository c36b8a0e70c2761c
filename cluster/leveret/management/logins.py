"""The console's logins. A token lives in the memory of the node that made it, and other nodes ask there."""

import hashlib
import secrets
import time
from typing import NamedTuple

from leveret.broker.inquiry import Inquiry
from leveret.machine.catalog_commands import Account
from leveret.model.errors import BrokerError, Code
from leveret.node.node import Node

LIFETIME = 8 * 3600
_PER_USER = 64
_IN_ALL = 10_000


class _IssuedToken(NamedTuple):
    user: str
    password_version: tuple[str, int]
    expires_at: float


class Tokens:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._issued: dict[bytes, _IssuedToken] = {}
        self._owners = Inquiry(node, "token's owner", (bytes, str), self._owner, patience=0.5)
        self._revoking = Inquiry(node, "revoke token", (bytes, bool), self._forget, patience=0.5)

    def issue(self, account: Account) -> str:
        theirs = [digest for digest, login in self._issued.items() if login.user == account.name]
        if len(theirs) >= _PER_USER or len(self._issued) >= _IN_ALL:
            del self._issued[next(iter(theirs or self._issued))]
        token = secrets.token_urlsafe()
        self._issued[_digest(token)] = _IssuedToken(
            account.name, _get_password_version(account), time.monotonic() + LIFETIME
        )
        return token

    async def user(self, token: str) -> str:
        digest = _digest(token)
        if user := self._owner(digest) or max((await self._owners.ask(digest)).values()):
            return user
        raise BrokerError(Code.LOGIN_REFUSED, "the login has ended: log in again")

    async def revoke(self, token: str) -> None:
        await self._revoking.ask(_digest(token))

    def _owner(self, digest: bytes) -> str:
        issued = self._issued.get(digest)
        if issued is None or time.monotonic() >= issued.expires_at:
            return ""
        account = self._node.account(issued.user)
        return issued.user if account and _get_password_version(account) == issued.password_version else ""

    def _forget(self, digest: bytes) -> bool:
        return self._issued.pop(digest, None) is not None


def _get_password_version(account: Account) -> tuple[str, int]:
    """Includes the time, so that restoring an earlier hash does not make its tokens valid again."""
    return account.password_hash, account.password_changed_at


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
