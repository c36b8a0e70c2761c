"""What one user may do in one virtual host. Every protocol's checks end here."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Literal

from leveret.machine.catalog_commands import Account, TopicPermissions
from leveret.model.errors import BrokerError, Code
from leveret.model.patterns import compile_pattern, escape_pattern

Right = Literal["configure", "write", "read"]
Resource = Literal["queue", "exchange"]

_REMEMBERED = 256
_NO_TOPICS: Mapping[str, TopicPermissions] = {}


class Access:
    def __init__(self, user: str, vhost: str, find_account: Callable[[str], Account | None]) -> None:
        self.user = user
        self.vhost = vhost
        self._find_account = find_account
        self._account: Account | None = None
        self._allowed: set[tuple[Right, Resource, str]] = set()

    def check(self, right: Right, kind: Resource, name: str) -> None:
        account = self._find_account(self.user)
        if account is self._account and (right, kind, name) in self._allowed:
            return
        # Any change makes a new account, so a right that is taken away ends on open connections too.
        if account is not self._account or len(self._allowed) >= _REMEMBERED:
            self._account = account
            self._allowed.clear()
        permissions = account.permissions.get(self.vhost) if account else None
        subject = name or ("amq.default" if kind == "exchange" else "")
        if permissions is None or not _covers(getattr(permissions, right), subject):
            raise BrokerError(
                Code.FORBIDDEN,
                f"user {self.user!r} has no {right} permission for {kind} {subject!r} "
                f"in virtual host {self.vhost!r}",
            )
        self._allowed.add((right, kind, name))

    def has_tag(self, tag: str) -> bool:
        account = self._find_account(self.user)
        return account is not None and tag in account.tags

    def get_tags(self) -> tuple[str, ...]:
        account = self._find_account(self.user)
        return account.tags if account else ()

    def topics(self) -> Mapping[str, TopicPermissions]:
        """By exchange. Any other exchange leaves the user's keys free."""
        account = self._find_account(self.user)
        return account.topics.get(self.vhost, _NO_TOPICS) if account else _NO_TOPICS

    def check_topic(self, right: Literal["write", "read"], exchange: str, keys: Iterable[str]) -> None:
        if (permissions := self.topics().get(exchange)) is None:
            return
        pattern = expand(getattr(permissions, right), self.user, self.vhost) or "^$"
        for key in keys:
            if not _covers(pattern, key):
                raise BrokerError(
                    Code.FORBIDDEN,
                    f"user {self.user!r} has no {right} permission for topic {key!r} of exchange "
                    f"{exchange!r} in virtual host {self.vhost!r}",
                )


@lru_cache(maxsize=1024)
def expand(pattern: str, user: str, vhost: str) -> str:
    """The names go in as plain text: the user "a.b" gains nothing of "axb"."""
    names = {"{username}": user, "{vhost}": vhost}
    return re.sub(r"\{(username|vhost)\}", lambda found: escape_pattern(names[found[0]]), pattern)


def _covers(pattern: str, name: str) -> bool:
    # As in RabbitMQ, a pattern may match anywhere in the name, and an empty one grants nothing.
    return bool(pattern) and compile_pattern(pattern)(name)
