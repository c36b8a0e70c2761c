"""What the catalog holds, and the commands that change it. Tags and field order are format."""

from msgspec import Struct

ADMINISTRATOR = "administrator"
MAX_CONNECTIONS = "max-connections"
MAX_CHANNELS = "max-channels"


class Permissions(Struct, array_like=True, frozen=True):
    """For each right, a pattern of the queue and exchange names that it covers."""

    configure: str = ".*"
    write: str = ".*"
    read: str = ".*"


class TopicPermissions(Struct, array_like=True, frozen=True):
    """Patterns of the keys that a user may publish to one topic exchange, and bind to it with."""

    write: str = ".*"
    read: str = ".*"


class Account(Struct, array_like=True, frozen=True):
    name: str
    password_hash: str  # Empty for a user who cannot log in with a password.
    tags: tuple[str, ...]
    loopback_only: bool = False
    permissions: dict[str, Permissions] = {}  # By virtual host.
    topics: dict[str, dict[str, TopicPermissions]] = {}  # By virtual host, then exchange.
    limits: dict[str, int] = {}
    password_changed_at: int = 0  # Machine time. It distinguishes two periods with the same hash.


class VhostMetadata(Struct, array_like=True, frozen=True):
    description: str = ""
    tags: tuple[str, ...] = ()
    protected_from_deletion: bool = False


class Placement(Struct, array_like=True, frozen=True):
    """A virtual host, and where it lives."""

    name: str
    group: int  # Never reused.
    nodes: list[str]  # Those that are meant to vote.
    founders: list[str]  # The members with which its log began.
    replicas: int = 3  # How many nodes it should have.
    leaving: list[str] = []  # Those that keep a replica, without a vote, until their clients have left.
    seats: dict[str, int] = {}  # The version at which each node was given its replica; 0 for a founder.
    version: int = 0  # Rises with each change of its replicas.
    settled: bool = True  # Its log has committed the members of this version.
    skipped: list[int] = []  # Entries of its log that no replica could apply.


class _Command(Struct, array_like=True):
    pass


class Found(_Command, tag=1):
    """The first state. Any member may send it, and only the first counts."""

    members: dict[str, str]
    administrator: Account


class Admit(_Command, tag=2):
    """`member` now stands for `node`, whose earlier member, if any, is shut out for good."""

    node: str
    member: str


class Barrier(_Command, tag=3):
    """Once it is applied, the replica has every change that was confirmed before it was sent."""


class CreateVhost(_Command, tag=4):
    name: str
    creator: str  # Gets every right in it.
    down: list[str] = []  # The nodes to choose last.


class DeleteVhost(_Command, tag=5):
    name: str


class PutUser(_Command, tag=6):
    name: str
    password_hash: str | None  # None keeps it.
    tags: tuple[str, ...] | None
    certificate_login: bool = False  # If set, an administrator without a password can still log in.


class DeleteUser(_Command, tag=7):
    name: str
    certificate_login: bool = False  # As in `PutUser`.


class SetPermissions(_Command, tag=8):
    user: str
    vhost: str
    permissions: Permissions | None  # None takes the virtual host away from the user.


class AddNode(_Command, tag=20):
    """An invitation. The node becomes a member when it shows up."""

    node: str
    address: str
    instead_of: str = ""  # Is removed then.


class DrainNode(_Command, tag=21):
    node: str
    draining: bool  # False also calls off a removal.


class RemoveNode(_Command, tag=22):
    node: str


class Retire(_Command, tag=23):
    """A node that is being removed has no vote left."""

    node: str


class SetReplicas(_Command, tag=24):
    vhost: str
    count: int


class _Step(_Command):
    """Of a replica's move. It does nothing unless the placement still has this version."""

    group: int
    version: int


class Place(_Step, tag=25):
    nodes: list[str]


class Settled(_Step, tag=26):
    pass


class Release(_Step, tag=27):
    node: str


class Inherit(_Command, tag=30):
    """A new cluster of this one node takes over all that the old one had."""

    cluster: str
    node: str
    member: str
    invited: dict[str, str] = {}  # Its peers' addresses. One left out would take itself for removed.


class SkipEntry(_Command, tag=31):
    vhost: str
    index: int


class SetTopicPermissions(_Command, tag=40):
    user: str
    vhost: str
    exchange: str | None  # None clears every exchange's.
    permissions: TopicPermissions | None


class SetUserLimit(_Command, tag=41):
    user: str
    limit: str
    value: int | None  # None lifts it.


class SetVhostLimit(_Command, tag=42):
    vhost: str
    limit: str
    value: int | None


class UpdateVhostMetadata(_Command, tag=43):
    """A field that is None keeps its value."""

    vhost: str
    description: str | None = None
    tags: tuple[str, ...] | None = None
    protected_from_deletion: bool | None = None


LayoutCommand = (
    Inherit
    | SkipEntry
    | Admit
    | AddNode
    | DrainNode
    | RemoveNode
    | Retire
    | SetReplicas
    | Place
    | Settled
    | Release
)
CatalogCommand = (
    Found
    | LayoutCommand
    | Barrier
    | CreateVhost
    | DeleteVhost
    | PutUser
    | DeleteUser
    | SetPermissions
    | SetTopicPermissions
    | SetUserLimit
    | SetVhostLimit
    | UpdateVhostMetadata
)
