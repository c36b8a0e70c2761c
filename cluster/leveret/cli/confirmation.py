"""The prompt that precedes a destructive command on a terminal. A script is never prompted."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from leveret.v1.topology_pb2 import Queue

YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation on a terminal.")]

QUEUED_STATES = ("ready", "waiting", "delayed", "parked")
MESSAGE_STATES = (*QUEUED_STATES, "held", "retained")


def get_queue_length(queue: "Queue") -> int:
    """The number of messages that count towards a length limit."""
    return queue.ready + queue.waiting


def should_prompt(yes: bool) -> bool:
    """False with `--yes`, and in a script: standard input is redirected, or all output is captured."""
    return not yes and os.isatty(0) and (os.isatty(2) or os.isatty(1))


def require_confirmation(consequence: str) -> None:
    """Prints `consequence`, and exits with status 1 unless the user answers yes."""
    typer.confirm(f"{consequence}. Continue?", abort=True, err=os.isatty(2))


def describe_messages(queues: Iterable["Queue"], states: Iterable[str] = MESSAGE_STATES) -> str:
    """The queues' messages in `states`, as "5 messages (3 ready, 2 parked)". Empty if there are none."""
    queues = list(queues)
    counts = {state: count for state in states if (count := sum(getattr(one, state) for one in queues))}
    if not counts:
        return ""
    # A queue that retains counts a message as retained while it is also ready, waiting or held.
    total = sum(counts.values())
    if "retained" in counts:
        total -= sum(min(one.retained, one.ready + one.waiting + one.held) for one in queues)
    breakdown = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    return f"{format_message_count(total)} ({breakdown})"


def format_message_count(count: int) -> str:
    return "1 message" if count == 1 else f"{count:,} messages"
