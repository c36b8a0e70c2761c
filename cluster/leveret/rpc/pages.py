"""Lists in pages. A page starts after a key, so changes between pages neither skip nor repeat other items."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from leveret.model.limits import MiB

T = TypeVar("T")

PAGE_ITEMS = 1000
PAGE_BYTES = MiB
_PREFIX = ">"  # So that a token is not empty when its key is.


def following(items: Iterable[T], key: Callable[[T], str], token: str) -> list[T]:
    return sorted((item for item in items if _PREFIX + key(item) > token), key=key)


def page_of(
    items: Sequence[T], key: Callable[[T], str], describe: Callable[[T], Any]
) -> tuple[list[Any], str]:
    """The first items, described, and the token of the next page."""
    page, size = [], 0
    for item in items[:PAGE_ITEMS]:
        page.append(describe(item))
        size += page[-1].ByteSize()
        if size >= PAGE_BYTES:
            break
    return page, _PREFIX + key(items[len(page) - 1]) if len(page) < len(items) else ""
