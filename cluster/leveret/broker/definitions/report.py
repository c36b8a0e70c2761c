"""What an import took, and what it left out."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from msgspec import Struct

from leveret.model.errors import BrokerError, Code

T = TypeVar("T")

_AT_ONCE = 200


class Report(Struct):
    dry_run: bool
    imported: dict[str, int] = {}  # By kind, with those that were there already.
    not_imported: list[str] = []  # One sentence each.
    replaced_users: list[str] = []  # They were there already, and get the file's password and tags.

    def add(self, other: "Report") -> None:
        self.imported = dict(Counter(self.imported) + Counter(other.imported))
        self.not_imported += other.not_imported

    def leave_out(self, what: str, why: str) -> None:
        self.not_imported.append(f"{what}: {why}")

    @contextmanager
    def record_failure(self, description: str) -> Iterator[None]:
        """A refusal goes into the report, and the import continues. An unavailable cluster stops it."""
        try:
            yield
        except BrokerError as error:
            if error.code == Code.UNAVAILABLE:
                text = f"the import stopped at {description}, and can be run again: {error}"
                raise BrokerError(error.code, text) from None
            self.leave_out(description, error.text)

    async def each(
        self,
        kind: str,
        items: Sequence[T],
        act: Callable[[T], Awaitable[object]],
        describe: Callable[[T], str],
    ) -> None:
        async def attempt(item: T) -> BrokerError | None:
            try:
                await act(item)
            except BrokerError as error:
                return error
            return None

        for start in range(0, len(items), _AT_ONCE):
            some = items[start : start + _AT_ONCE]
            first_line = len(self.not_imported)
            errors = await asyncio.gather(*map(attempt, some))
            # `act` adds lines in order of completion, which differs between a dry run and an import.
            self.not_imported[first_line:] = sorted(self.not_imported[first_line:])
            for item, error in zip(some, errors, strict=True):
                if error is None:
                    self.imported[kind] = self.imported.get(kind, 0) + 1
                else:
                    with self.record_failure(describe(item)):
                        raise error
