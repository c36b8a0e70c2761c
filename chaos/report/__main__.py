"""Prints the table of pauses of finished runs: python -m chaos.report REPORT.json..."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from chaos.report import text
from chaos.report.summary import Summary


def print_pauses(
    reports: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False, help="report.json files.")],
) -> None:
    """Print one Markdown table of the pauses in all the reports."""
    summaries = [msgspec.json.decode(report.read_bytes(), type=Summary) for report in reports]
    typer.echo("\n".join(text.pauses(summaries)))


typer.run(print_pauses)
