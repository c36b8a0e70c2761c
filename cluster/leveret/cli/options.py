"""The options that several commands share."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from leveret.model import spelling
from leveret.model.errors import BrokerError
from leveret.model.spelling import KeySet

if TYPE_CHECKING:
    from leveret.client import Client
    from leveret.client.url import Url

UrlOption = Annotated[
    str | None,
    typer.Option(
        "--url",
        envvar="LEVERET_URL",
        metavar="URL",
        help="grpc://USER:PASSWORD@HOST:PORT,HOST:PORT/VHOST, or grpcs://...?ca=FILE for TLS. "
        "By default, guest at 127.0.0.1:7672.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
HeadersOption = Annotated[
    list[str] | None,
    typer.Option("--header", metavar="NAME=VALUE", help="VALUE is JSON, or else text. Repeatable."),
]
ArgumentsOption = Annotated[
    list[str] | None,
    typer.Option("--argument", "-a", metavar="NAME=VALUE", help="VALUE is JSON, or else text. Repeatable."),
]


POSITIONS = "first, an offset, an age such as 1h, or a time such as 2030-01-31T09:00Z."


def position_of(text: str) -> int | str | datetime:
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    return text


def connect(url: str | None) -> "Client":
    from leveret.client import Client

    try:
        return Client(url)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--url") from None


def administer(url: str | None, method: str, /, **fields: Any) -> Any:
    with connect(url) as client:
        return client.administer(method, **fields)


def parse_url(url: str | None) -> "Url":
    from leveret.client.url import DEFAULT_URL, Url

    try:
        return Url.parse(url or DEFAULT_URL)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--url") from None


def table_of(pairs: list[str] | None) -> dict[str, Any]:
    table = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not (name and equals):
            raise typer.BadParameter(f"{pair!r} must be NAME=VALUE")
        try:
            table[name] = json.loads(text)
        except (ValueError, RecursionError):
            table[name] = text
    return table


def settings_of(pairs: list[str] | None, known: KeySet | Collection[str]) -> dict[str, Any]:
    """Arguments, checked for spelling. A null passes, because it removes one."""
    table = table_of(pairs)
    check_spelling((name for name, value in table.items() if value is not None), known)
    return table


def check_spelling(names: Iterable[str], known: KeySet | Collection[str]) -> None:
    """The broker's check, as a usage error, and a warning for any other name that has no effect."""
    keys = known if isinstance(known, KeySet) else KeySet(known, min_similarity=0.85)
    for name in names:
        try:
            spelling.check_spelling([name], keys)
        except BrokerError as error:
            raise typer.BadParameter(error.text) from None
        if name not in keys.supported:
            typer.echo(f"leveret: warning: {name!r} has no effect in Leveret", err=True)
