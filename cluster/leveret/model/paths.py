"""Parses a path that a user wrote, so that a URL or a remote location never becomes a local file name."""

import os
import re
from pathlib import Path

# As for scp and rsync, a colon before the first slash makes a location remote. The colons of a time of day,
# as in `backup-2030-01-31T09:00:00`, are an exception.
_TIME_OF_DAY = re.compile(r"(?<=\d\d):(?=[0-5]\d(?!\d))")
_VARIABLE = re.compile(r"\$\{?[A-Za-z_]\w*\}?|%[A-Za-z_]\w*%")


def parse_local_path(text: str, base_directory: Path = Path()) -> Path:
    """Expand a leading `~`, and resolve a relative path against `base_directory`.

    Raises ValueError if `text` does not clearly name a local path. A leading `./` makes any name literal.
    """
    first_component = text.partition("/")[0]
    literal_hint = f"write ./{text} for a local path of that name"
    if not text or "\0" in text:
        raise ValueError(f"{text!r} is not a path")
    if ":" in _TIME_OF_DAY.sub("", first_component) or text.startswith("\\\\"):
        raise ValueError(
            f"{text!r} is a URL or a remote location, and only a local path is supported: "
            f"use a local or mounted directory, or {literal_hint}"
        )
    if text == "-":
        raise ValueError(f"standard input and output ('-') are not supported here: {literal_hint}")
    if variable := _VARIABLE.match(first_component):
        raise ValueError(
            f"{text!r} starts with the unexpanded variable {variable[0]}: give its value, or {literal_hint}"
        )
    if not first_component.startswith("~"):
        return base_directory / text
    expanded = os.path.expanduser(text)
    if expanded == text:
        raise ValueError(f"{text!r} starts with {first_component}, which is no known home directory")
    if os.path.lexists(base_directory / text):
        raise ValueError(
            f"{text!r} is ambiguous, because {(base_directory / text).absolute()} exists: "
            f"write ./{text} for that path, or {expanded} for the one in the home directory"
        )
    return Path(expanded)
