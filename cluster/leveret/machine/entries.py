"""A log entry: the leader's time, then one of these. Tags and field order are format."""

from typing import Generic, TypeVar

from msgspec import Struct

Commands = TypeVar("Commands")
Messages = TypeVar("Messages")

TIME_BYTES = 8


class _Entry(Struct, array_like=True):
    pass


class Batch(_Entry, Generic[Commands, Messages], tag=1):
    """All that one node gathered in one turn. Its record is where these messages are stored."""

    lease: int
    number: int
    commands: Commands
    sizes: list[int]  # Of the bodies.
    messages: Messages


class OpenLease(_Entry, tag=2):
    member: str
    token: int  # Tells this request from those of the member's earlier lives.
    version: int = 1  # The newest version of the machine that the member can run.


class EndLease(_Entry, tag=3):
    lease: int


class Tick(_Entry, tag=4):
    pass


class Audit(_Entry, tag=5):
    """Every replica digests its state as of this entry."""


class Digest(_Entry, tag=6):
    member: str
    index: int
    digest: str


class Upgrade(_Entry, tag=7):
    """The machine behaves as this version from here on. Every member has said that it can."""

    version: int
    # Checked again when it is applied, since one may have gone back to an older release. Empty for
    # `Machine.base_version`, which needs no check.
    members: list[str]


class SetWallClock(_Entry, tag=8):
    """The wall clock has moved against log time. Each offset is wall time minus log time."""

    offset_ms: int
    confirmed_offset_ms: int  # The same, or less while a forward jump may still prove to be a mistake.
