"""python -m chaos --seed N --duration SECONDS"""

import asyncio
import random
import shutil
import signal
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import typer
import uvloop

from chaos.bugs import BUGS
from chaos.faults import FAULTS
from chaos.report import text
from chaos.report.summary import Summary
from chaos.run import Options, Run

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
say = partial(typer.echo, err=True)


@app.command()
def main(
    seed: Annotated[int | None, typer.Option(min=0, help="Fixes the schedule. Random by default.")] = None,
    duration: Annotated[float, typer.Option(min=1, help="Seconds of faults in each run.")] = 60,
    runs: Annotated[int, typer.Option(min=1, help="Run this many consecutive seeds.")] = 1,
    jobs: Annotated[int, typer.Option(min=1, help="Runs at one time.")] = 1,
    nodes: Annotated[int, typer.Option(min=3, max=7, help="3, 5 or 7.")] = 3,
    compose: Annotated[bool, typer.Option("--compose", help="Use the containers of deploy/.")] = False,
    soak: Annotated[
        bool, typer.Option("--soak", help="Add churn, and require flat memory and disk.")
    ] = False,
    faults: Annotated[str, typer.Option(help="Only these, with commas between.")] = "",
    pace: Annotated[float, typer.Option(min=0.5, max=100, help="Multiplies the clients' rate.")] = 1,
    bug: Annotated[str | None, typer.Option(help=f"Plant one, to see it caught: {', '.join(BUGS)}.")] = None,
    out: Annotated[Path | None, typer.Option(help="Where reports go. A temporary folder by default.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each run.")] = False,
    list_faults: Annotated[bool, typer.Option("--list", help="Describe the faults, and exit.")] = False,
) -> None:
    """Start a cluster, break it while clients use it, and check what they saw. Exits 1 if a check fails."""
    if list_faults:
        for fault in FAULTS.load().values():
            typer.echo(f"{fault.name:20} {fault.description}")
        return
    seed = random.randrange(1_000_000) if seed is None else seed
    options = Options(
        seed, duration, nodes, compose, tuple(faults.replace(",", " ").split()), pace, bug, soak
    )
    _validate(options)
    out = out or Path(tempfile.mkdtemp(prefix="leveret-chaos-"))
    folders = {replace(options, seed=each): out / f"seed-{each}" for each in range(seed, seed + runs)}
    if taken := [folder for folder in folders.values() if folder.exists()]:
        raise typer.BadParameter(f"{taken[0]} holds an earlier run: remove it, or choose another --out")
    try:
        summaries = uvloop.run(_play_all(folders, jobs, as_json))
    except asyncio.CancelledError:
        raise typer.Exit(128 + signal.SIGTERM) from None
    if runs > 1:
        say("\n".join(text.pauses(summaries)))
        say(f"{sum(each.passed for each in summaries)} of {runs} runs passed. Reports are in {out}")
    raise typer.Exit(0 if all(each.passed for each in summaries) else 1)


def _validate(options: Options) -> None:
    if options.nodes % 2 == 0:
        raise typer.BadParameter("--nodes must be odd")
    if options.bug and options.bug not in BUGS:
        raise typer.BadParameter(f"there is no bug {options.bug!r}; there are {', '.join(BUGS)}")
    if options.compose and (options.bug or options.soak or options.nodes != 3):
        raise typer.BadParameter(
            "--compose runs the three nodes of the real image, so no --nodes, --bug or --soak"
        )
    try:
        options.deck()
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    if not shutil.which(program := "docker" if options.compose else "cc"):
        raise typer.BadParameter(f"this run needs the program `{program}`, which is not on the PATH")


async def _play_all(folders: dict[Options, Path], jobs: int, as_json: bool) -> list[Summary]:
    turns, this = asyncio.Semaphore(jobs), asyncio.current_task()
    assert this
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, this.cancel)  # So that the nodes end too.

    async def play(options: Options, folder: Path) -> Summary:
        label = f"seed {options.seed}: " * (len(folders) > 1)
        async with turns:
            say(options.command())
            # Slow work goes to a thread, because this loop also carries the other runs' proxies.
            run = await asyncio.to_thread(Run, options, folder, lambda line: say(label + line))
            summary = await run.play()
        say(label + text.headline(summary) if label and summary.passed else "\n".join(text.verdict(summary)))
        say(f"{label}Report: {folder / 'report.html'}")
        if as_json:
            typer.echo(msgspec.json.encode(summary))
        if summary.passed:
            for data in [*folder.glob("cluster/node*/data"), *folder.glob("backups")]:
                await asyncio.to_thread(shutil.rmtree, data)
        return summary

    async with asyncio.TaskGroup() as group:
        plays = [group.create_task(play(options, folder)) for options, folder in folders.items()]
    return [each.result() for each in plays]


app(prog_name="python -m chaos")
