"""`leveret policy` and `leveret definitions`."""

import sys
from typing import Annotated, Any

import typer

from leveret.cli.confirmation import YesOption, should_prompt
from leveret.cli.options import (
    ArgumentsOption,
    JsonOption,
    UrlOption,
    administer,
    parse_url,
    settings_of,
    table_of,
)
from leveret.cli.output import print_json, print_records, print_table, record
from leveret.model.spelling import POLICY_DEFINITION_KEYS

policy = typer.Typer(help="Set arguments on every queue whose name matches.", no_args_is_help=True)
definitions = typer.Typer(help="Export and import RabbitMQ's definitions JSON.", no_args_is_help=True)

OperatorOption = Annotated[
    bool, typer.Option("--operator", help="An operator policy, which caps the others.")
]
VhostOption = Annotated[
    str | None, typer.Option(help="Only this virtual host's queues, exchanges and policies.")
]


@policy.command("list")
def list_policies(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """List the policies of the URL's virtual host."""
    columns = ("name", "pattern", "apply_to", "priority", "operator", "arguments")
    print_records(administer(url, "ListPolicies", name=parse_url(url).vhost).policies, columns, as_json)


@policy.command("set")
def set_policy(
    name: str,
    pattern: str,
    argument: ArgumentsOption = None,
    apply_to: str = "all",
    priority: Annotated[int, typer.Option(min=-(2**31), max=2**31 - 1)] = 0,
    operator: OperatorOption = False,
    yes: YesOption = False,
    url: UrlOption = None,
) -> None:
    """Create or replace a policy. Its keys are queue arguments without `x-`, such as -a max-length=1000."""
    if prefixed := [key for key in table_of(argument) if key.startswith("x-")]:
        raise typer.BadParameter(f"in a policy, {prefixed[0]} is written {prefixed[0][2:]}")
    chosen = {"pattern": pattern, "apply_to": apply_to, "priority": priority, "operator": operator}
    arguments = settings_of(argument, POLICY_DEFINITION_KEYS)
    if should_prompt(yes):
        from leveret.broker.policies import make_policy
        from leveret.cli.settings_change import confirm_policy_changes
        from leveret.model.fields import typed_table

        new_policy = make_policy(name, pattern, typed_table(arguments), apply_to, priority, operator)
        confirm_policy_changes(parse_url(url), {(name, operator): new_policy})
    administer(url, "SetPolicy", vhost=parse_url(url).vhost, name=name, arguments=arguments, **chosen)


@policy.command("delete")
def delete_policy(
    name: str, operator: OperatorOption = False, yes: YesOption = False, url: UrlOption = None
) -> None:
    """Delete a policy."""
    if should_prompt(yes):
        from leveret.cli.settings_change import confirm_policy_changes

        confirm_policy_changes(parse_url(url), {(name, operator): None})
    administer(url, "DeletePolicy", vhost=parse_url(url).vhost, name=name, operator=operator)


@definitions.command("export")
def export_definitions(vhost: VhostOption = None, url: UrlOption = None) -> None:
    """Print the definitions, password hashes included."""
    sys.stdout.buffer.write(administer(url, "ExportDefinitions", name=vhost).json + b"\n")


@definitions.command("import")
def import_definitions(
    file: Annotated[typer.FileBinaryRead, typer.Argument(help="Or - for standard input.")],
    vhost: VhostOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Change nothing, and report the same.")] = False,
    yes: YesOption = False,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add what a file defines. The exit status is 1 if any of it is not carried over."""
    options = {"vhost": vhost, "default_vhost": parse_url(url).vhost, "dry_run": dry_run}
    data = file.read()
    if should_prompt(yes) and not dry_run:
        from leveret.cli.settings_change import confirm_import

        confirm_import(parse_url(url), data, vhost)
    report = record(administer(url, "ImportDefinitions", json=data, **options))
    if as_json:
        print_json(report)
    else:
        _print_import_report(report, dry_run)
    if report["not_imported"]:
        verb = "would not be" if dry_run else "were not"
        typer.echo(f"leveret: {len(report['not_imported'])} of the definitions {verb} carried over", err=True)
        raise typer.Exit(1)


def _print_import_report(report: dict[str, Any], dry_run: bool) -> None:
    print_table(
        [{"kind": kind, "count": count} for kind, count in sorted(report["imported"].items())],
        ("kind", "count"),
    )
    if report["not_imported"]:
        typer.echo()
        print_table([{"not_carried_over": line} for line in report["not_imported"]], ("not_carried_over",))
    if report["replaced_users"]:
        typer.echo(f"\nThese users get the file's password and tags: {', '.join(report['replaced_users'])}")
    if dry_run:
        typer.echo("\nThis was a dry run: nothing has changed.")
