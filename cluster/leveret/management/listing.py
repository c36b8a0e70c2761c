"""Filters, sorts and pages a list as RabbitMQ does. Only the rows that are sent are described."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from leveret.broker.pacing import paced
from leveret.management.call import Call
from leveret.management.parts import other_parts
from leveret.model.errors import BrokerError, Code
from leveret.model.patterns import compile_pattern

T = TypeVar("T")
Row = dict[str, Any]

LARGEST_PAGE = 500


async def listing(
    call: Call,
    items: Sequence[T],
    describe: Callable[[T], Row | None],
    name_of: Callable[[T], str],
    quick_keys: Mapping[str, Callable[[T], Any]] | None = None,
    total: int = 0,
    across_vhosts: bool = False,
) -> object:
    """`describe` returns None for what has gone meanwhile. `quick_keys` sort without describing.

    With `across_vhosts`, the items are those of `call.vhosts()`, and other nodes add theirs.
    """
    total, items = max(total, len(items)), await _named(call, items, name_of)
    sort, reverse = call.option("sort", str, ""), call.option("sort_reverse", bool, False)
    window, count = _window(call), len(items)

    async def rows_in(window: slice) -> list[Row]:
        if key := {"name": name_of, **(quick_keys or {})}.get(sort):
            return await _described(sorted(items, key=key, reverse=reverse)[window], describe)
        if sort:
            return _sorted(await _described(items, describe), sort, reverse)[window]
        return await _described((items[::-1] if reverse else items)[window], describe)

    if call.only is not None:
        return {"total": total, "count": count, "rows": await rows_in(slice(window.stop))}
    if across_vhosts and (parts := await other_parts(call)):
        rows = await rows_in(slice(window.stop))
        for part in parts:
            total, count, rows = total + part["total"], count + part["count"], rows + part["rows"]
        rows.sort(key=lambda row: row["vhost" if "vhost" in row else "name"], reverse=reverse and not sort)
        rows = _sorted(rows, sort, reverse)[window]
    else:
        rows = await rows_in(window)
    return _paged([with_columns(call, row) for row in rows], window, count, total)


async def rows_listing(
    call: Call, rows: Sequence[Row], name: str = "name", across_vhosts: bool = False
) -> object:
    return await listing(call, rows, lambda row: row, lambda row: row[name], across_vhosts=across_vhosts)


async def _named(call: Call, items: Sequence[T], name_of: Callable[[T], str]) -> Sequence[T]:
    name = call.option("name", str, "")
    if name and call.option("use_regex", bool, False):
        matches = compile_pattern(f"(?i){name}")
        return [item async for item in paced(items) if matches(name_of(item))]
    name = name.casefold()
    return [item for item in items if name in name_of(item).casefold()] if name else items


def _window(call: Call) -> slice:
    if not call.option("page", str, ""):
        return slice(None)
    page, size = call.option("page", int, 1), call.option("page_size", int, 100)
    if page < 1 or not 0 < size <= LARGEST_PAGE:
        raise BrokerError(Code.INVALID, f"page begins at 1, and page_size is from 1 to {LARGEST_PAGE}")
    return slice((page - 1) * size, page * size)


def _paged(rows: list[Row], window: slice, count: int, total: int) -> object:
    if window.stop is None:
        return rows
    size = window.stop - window.start
    page, pages = window.stop // size, -(-count // size)
    if page > max(pages, 1):
        raise BrokerError(Code.INVALID, f"page {page} is out of range: there are {pages}")
    paging = {"page": page, "page_size": size, "page_count": pages, "filtered_count": count}
    return paging | {"total_count": total, "item_count": len(rows), "items": rows}


def _sorted(rows: list[Row], path: str, reverse: bool) -> list[Row]:
    return sorted(rows, key=lambda row: _order(row, path), reverse=reverse)


async def _described(items: Sequence[T], describe: Callable[[T], Row | None]) -> list[Row]:
    return [row async for item in paced(items) if (row := describe(item))]


def _order(value: Any, path: str) -> tuple[int, Any]:
    for part in path.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    if value is None:
        return 0, 0
    return (1, value) if isinstance(value, int | float) else (2, str(value))


def with_columns(call: Call, row: Row) -> Row:
    columns = call.query.get("columns")
    return _chosen(row, columns.split(",")) if columns else row


def _chosen(row: Row, columns: list[str]) -> Row:
    chosen = {}
    for name, value in row.items():
        if name in columns:
            chosen[name] = value
        elif isinstance(value, dict) and (
            inner := [column.partition(".")[2] for column in columns if column.startswith(f"{name}.")]
        ):
            chosen[name] = _chosen(value, inner)
    return chosen
