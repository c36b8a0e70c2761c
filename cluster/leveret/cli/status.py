"""`leveret status`."""

import time
from typing import TYPE_CHECKING, Any

import typer

from leveret.cli.options import JsonOption, UrlOption, connect
from leveret.cli.output import print_json, print_table, record
from leveret.model.errors import BrokerError, Code
from leveret.model.problems import format_problems

if TYPE_CHECKING:
    from leveret.client import Client

_AUDIT_PATIENCE = 60


def status(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """Show the nodes, and the leader of each virtual host, as one node sees them."""
    with connect(url) as client:
        view = record(client.status())
    if as_json:
        print_json(view)
        return
    typer.echo(f"Leveret {view['version']}, as {view['node']} sees it\n")
    print_table(view["nodes"], ("name", "up", "version", "addresses", "alarms"))
    typer.echo()
    vhosts = [
        vhost | {"vhost": vhost["name"], "problem": _format_problems(vhost)} for vhost in view["vhosts"]
    ]
    print_table(vhosts, ("vhost", "leader", "term", "members", "replicas", "unroutable", "problem"))
    if problems := _format_problems(view["catalog"]):
        typer.echo()
        print_table([{"catalog_problem": problems}], ("catalog_problem",))
    if blocked := [vhost for vhost in vhosts if vhost["blocked"]]:
        typer.echo("\nPublishers are blocked:")
        print_table(blocked, ("vhost", "blocked"))


def _format_problems(vhost: dict[str, Any]) -> str:
    return format_problems(vhost["problem"], vhost["stopped_replicas"])


def audit(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """Check that the replicas are equal, for each virtual host that the answering node holds."""
    with connect(url) as client:
        groups = _audited(client)
    rows = [
        {"vhost": one.name, "index": one.audited, "equal": len(set(one.digests.values())) == 1}
        for one in groups
    ]
    if as_json:
        print_json(rows)
    else:
        print_table(rows, ("vhost", "index", "equal"))
    if not all(row["equal"] for row in rows):
        raise BrokerError(Code.CONFLICT, "the replicas differ: the nodes' logs have their digests")


def _audited(client: "Client") -> list[Any]:
    before = {one.name: one.audited for one in client.status().vhosts}
    node, deadline = client.status(audit=True).node, time.monotonic() + _AUDIT_PATIENCE
    while True:
        view = client.status()
        held = [one for one in view.vhosts if node in one.members and one.name in before]
        silent = {
            member
            for one in held
            for member in one.members
            if one.audited <= before[one.name] or member not in one.digests
        }
        if not silent:
            return held
        if down := [one.name for one in view.nodes if one.name in silent and not one.up]:
            raise BrokerError(Code.UNAVAILABLE, f"an audit needs every replica: bring back {', '.join(down)}")
        if time.monotonic() > deadline:
            text = f"{', '.join(sorted(silent))} did not finish the audit within {_AUDIT_PATIENCE} s"
            raise BrokerError(Code.UNAVAILABLE, text)
        time.sleep(0.2)
