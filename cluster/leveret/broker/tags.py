"""Delivery tags as ranges, and the book of those that a client has been sent and has not settled."""

from collections.abc import Iterable, Sequence

from leveret.model.commands import TagRange
from leveret.model.errors import BrokerError, Code

Tags = Sequence[int]


def ranges_of(tags: Tags) -> list[TagRange]:
    """Ascending, with each tag once."""
    if isinstance(tags, range) and tags.step == 1:
        return [(tags[0], tags[-1])] if tags else []
    ordered = sorted(set(tags))
    if ordered and ordered[-1] - ordered[0] + 1 == len(ordered):
        return [(ordered[0], ordered[-1])]
    return merged((tag, tag) for tag in ordered)


def merged(ranges: Iterable[TagRange]) -> list[TagRange]:
    result: list[TagRange] = []
    for first, last in sorted(ranges):
        if not 0 < first <= last < 1 << 62:
            raise BrokerError(Code.INVALID, f"{first} to {last} is not a range of delivery tags")
        if result and first <= result[-1][1] + 1:
            result[-1] = result[-1][0], max(last, result[-1][1])
        else:
            result.append((first, last))
    return result


class Unsettled:
    def __init__(self) -> None:
        self._tags: set[int] = set()
        self._floor = 1  # No tag is lower.

    def __len__(self) -> int:
        return len(self._tags)

    def add(self, tags: Tags) -> None:
        if tags:
            self._floor = min(self._floor, min(tags)) if self._tags else min(tags)
            self._tags.update(tags)

    def take(self, tags: Tags) -> tuple[Tags, int | None]:
        """Remove the tags before the first that is unknown or repeated. Returns them, and that one."""
        wanted = set(tags)
        if len(wanted) == len(tags) and wanted <= self._tags:
            self._tags -= wanted
            return tags, None
        for place, tag in enumerate(tags):
            if tag not in self._tags:
                return tags[:place], tag
            self._tags.remove(tag)
        return tags, None

    def through(self, last: int) -> list[int]:
        """All up to `last`, which must itself be unsettled; 0 means all."""
        if last and last not in self._tags:
            raise unknown_tag(last)
        if not last or last - self._floor > 2 * len(self._tags):
            tags = sorted(tag for tag in self._tags if not last or tag <= last)
        else:
            tags = sorted(self._tags.intersection(range(self._floor, last + 1)))
        if tags:
            self._floor = tags[0]
        return tags


def unknown_tag(tag: int) -> BrokerError:
    return BrokerError(Code.CONFLICT, f"unknown delivery tag {tag}")


def up_to(ranges: list[TagRange], last_sent: int) -> tuple[list[TagRange], int]:
    """Of ascending ranges, the part that was sent, and how many tags lie beyond it."""
    if not ranges or ranges[-1][1] <= last_sent:
        return ranges, 0
    unsent = sum(last - max(first - 1, last_sent) for first, last in ranges if last > last_sent)
    return [(first, min(last, last_sent)) for first, last in ranges if first <= last_sent], unsent
