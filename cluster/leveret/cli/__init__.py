"""The `leveret` command. Each subcommand imports what it needs when it runs, so that all start quickly."""


def main() -> None:
    from leveret.cli.app import run

    run()
