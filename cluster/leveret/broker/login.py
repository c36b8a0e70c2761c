"""Who a client is. A repeated login costs one keyed hash; guessing is slowed."""

import asyncio
import hmac
import logging
import secrets
import time
from base64 import b64decode
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from leveret.machine.catalog_commands import Account
from leveret.model.errors import BrokerError, Code
from leveret.node.passwords import encoded, verify_password
from leveret.node.sockets import is_loopback

log = logging.getLogger(__name__)

GUESS_INTERVAL = 0.25  # Seconds between attempts for one user from one host, after a wrong one.
LONGEST_WAIT = 5.0
GUEST = "guest"
MAX_CHECKS = 512  # Different passwords that wait for their hash.


class User(NamedTuple):
    name: str
    tags: tuple[str, ...]


class Logins:
    def __init__(
        self,
        find_account: Callable[[str], Account | None],
        refresh: Callable[[], Awaitable[None]],
        get_admin_user: Callable[[], str] = str,
    ) -> None:
        """`refresh` brings the accounts up to date with changes made through other nodes, if it can.

        `get_admin_user` returns the setting `admin_user`, which is empty by default.
        """
        self._get_admin_user = get_admin_user
        self._find_account = find_account
        self._refresh = refresh
        self._key = secrets.token_bytes()
        self._known: dict[str, tuple[str, bytes]] = {}  # A user's hash, and a mark of the password that fits.
        self._checks: dict[tuple[str, str, bytes], asyncio.Task[bool]] = {}
        self._next_guess: dict[tuple[str, str], float] = {}

    async def login(self, name: str, password: str, host: str) -> User:
        self.check_host(name, host)  # First, so that the response time reveals nothing about the password.
        mark = hmac.digest(self._key, encoded(password), "sha256")
        check = self._checks.get((name, host, mark))
        # After a wrong guess even the right password waits: a quick answer would give it away.
        if check is None and (self._turn(name, host) or not self._fits(name, mark)):
            check = self._start_check(name, password, host, mark)
        accepted = check is None or await asyncio.shield(check)
        account = self._find_account(name)
        # The password may have changed while it was verified, so it is compared with the current hash.
        if not accepted or account is None or not self._fits(name, mark):
            raise BrokerError(Code.LOGIN_REFUSED, f"wrong user name or password for {name[:80]!r}")
        return User(name, account.tags)

    def is_loopback_only(self, name: str) -> bool:
        """Decided by name, so it holds however the account was created."""
        account = self._find_account(name)
        return bool(account and account.loopback_only) or (name == GUEST and self._get_admin_user() != GUEST)

    def check_host(self, name: str, host: str) -> None:
        if self.is_loopback_only(name) and not is_loopback(host):
            log.warning("refused the login of %r from %s, which is not loopback", name, host)
            raise BrokerError(Code.LOGIN_REFUSED, f"{name} may log in from loopback only")

    async def login_certified(self, name: str, host: str) -> User:
        self.check_host(name, host)
        if self._find_account(name) is None:
            await self._refresh()
        account = self._find_account(name)
        if account is None:
            log.warning("refused the certificate of %r from %s", name[:80], host)
            raise BrokerError(Code.LOGIN_REFUSED, f"the certificate's name, {name[:80]!r}, is no user here")
        return User(name, account.tags)

    def _turn(self, name: str, host: str) -> float:
        """Seconds until this host may try this user again."""
        due = self._next_guess.get((name, host))
        return max(0.0, due - time.monotonic()) if due else 0.0

    def _fits(self, name: str, mark: bytes) -> bool:
        account = self._find_account(name)
        password_hash, known = self._known.get(name, (None, b""))
        return bool(account and account.password_hash == password_hash and hmac.compare_digest(known, mark))

    def _start_check(self, name: str, password: str, host: str, mark: bytes) -> asyncio.Task[bool]:
        wait, now = self._turn(name, host), time.monotonic()
        if wait > LONGEST_WAIT or len(self._checks) >= MAX_CHECKS:
            raise BrokerError(
                Code.UNAVAILABLE, "too many logins have failed or are waiting: try again shortly"
            )
        if not self._fits(name, mark):
            self._next_guess = {who: due for who, due in self._next_guess.items() if due > now}
            self._next_guess[name, host] = now + wait + GUESS_INTERVAL
        check = self._checks[name, host, mark] = asyncio.create_task(
            self._check(name, password, host, mark, wait)
        )
        check.add_done_callback(lambda _: self._checks.pop((name, host, mark)))
        return check

    async def _check(self, name: str, password: str, host: str, mark: bytes, wait: float) -> bool:
        await asyncio.sleep(wait)
        if self._fits(name, mark):
            return True
        await self._refresh()
        account = self._find_account(name)
        password_hash = account.password_hash if account else ""
        if await verify_password(password_hash, password):
            self._known[name] = (password_hash, mark)
            if self._turn(name, host) <= GUESS_INTERVAL:  # No other guess is waiting.
                self._next_guess.pop((name, host), None)
            return True
        log.warning("refused the login of %r from %s", name[:80], host)
        await asyncio.sleep(GUESS_INTERVAL)
        return False


def basic_credentials(authorization: str) -> tuple[str, str] | None:
    """The user and password in an HTTP or gRPC header. None if it is not one of the Basic scheme."""
    scheme, _, token = authorization.partition(" ")
    try:
        name, password = b64decode(token.strip(), validate=True).decode().split(":", 1)
    except ValueError:
        return None
    return (name, password) if scheme.lower() == "basic" else None
