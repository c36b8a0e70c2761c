"""Path parameters. Typer's own `Path` type would turn `s3://bucket` into the local directory `s3:/bucket`."""

from pathlib import Path
from typing import Annotated

import typer

from leveret.model.paths import parse_local_path


def parse_path(text: str | Path) -> Path:
    try:
        return parse_local_path(str(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def parse_directory(text: str | Path) -> Path:
    path = parse_path(text)
    if path.exists() and not path.is_dir():
        raise typer.BadParameter(f"{str(text)!r} is a file, not a directory")
    return path


ConfigOption = Annotated[
    Path | None, typer.Option(metavar="FILE", parser=parse_path, help="The node's TOML file of settings.")
]
