"""Tables for people, and JSON for programs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import typer


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, default=_jsonable))


def _jsonable(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def print_table(rows: Iterable[Mapping[str, object]], columns: Sequence[str]) -> None:
    lines = [[name.upper().replace("_", " ") for name in columns]]
    lines += [[_cell(row[name]) for name in columns] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        typer.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def _cell(value: object) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case dict():
            return " ".join(f"{_cell(name)}={_cell(each)}" for name, each in value.items()) or "-"
        case list():
            return ",".join(map(_cell, value)) or "-"
    text = str(value)
    # A name is any client's text, and must not steer the terminal.
    return (text if text.isprintable() else repr(text)) or "-"


def record(message: Any) -> dict[str, Any]:
    """A message of the API as plain values. Protobuf's own JSON would turn counts into strings."""
    from leveret.model.fields import plain_table
    from leveret.v1.values import read_table

    def plain(value: Any) -> Any:
        if hasattr(value, "DESCRIPTOR"):
            return record(value)
        if isinstance(value, Mapping):
            return {name: plain(value[name]) for name in sorted(value)}
        return value if isinstance(value, str | bytes | int | float) else [plain(item) for item in value]

    return {
        name: plain_table(read_table(getattr(message, name)))
        if name in ("arguments", "effective_settings")
        else plain(getattr(message, name))
        for name in (field.name for field in message.DESCRIPTOR.fields)
    }


def print_records(messages: Iterable[Any], columns: Sequence[str], as_json: bool) -> None:
    records = [record(message) for message in messages]
    if as_json:
        print_json(records)
    else:
        print_table(records, columns)
