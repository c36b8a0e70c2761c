"""The text with which the CLI and the HTTP API describe a virtual host that is not healthy."""

from collections.abc import Mapping


def format_problems(local_problem: str, stopped_replicas: Mapping[str, str]) -> str:
    """`stopped_replicas` has an error by node. `local_problem` may repeat one of them."""
    problems = [] if local_problem in ("", *stopped_replicas.values()) else [local_problem]
    return "; ".join([*problems, *(f"{node}: {error}" for node, error in stopped_replicas.items())])
