"""A node's data directory: who the node is, which groups it holds, and what happens to it when damaged.

lock             held while a node uses the directory
identity.json    the format version and an `Identity`, with a checksum
groups/<id>/     one store for each group
damaged          why the directory must not be used again; acted on at the next start
damaged-<time>/  what was set aside
diverged-<time>/ stores whose history differs from the cluster's, set aside by an operator
unlisted-<time>/ a store that an older copy of identity.json does not list
peer-progress    how far the peers' replicas had come
"""

import fcntl
import logging
import secrets
import shutil
from pathlib import Path
from typing import TextIO, TypeVar

import msgspec
import xxhash

from leveret.storage import descriptors
from leveret.storage.files import create_timestamped_directory, sync_directory, synced
from leveret.storage.stamp import delete_stamps, has_committed_entries
from leveret.storage.store import DamagedError

log = logging.getLogger(__name__)

# Format 1 had no journals, and a store makes its own when it opens. Format 2 had only small ones, and no
# command for several requests.
FORMAT = 3

_Value = TypeVar("_Value")


class DirectoryError(Exception):
    """The directory cannot be used. It has not been changed."""


class Founding(msgspec.Struct, frozen=True):
    """How a cluster began. The founder decides it, and every node passes it on."""

    cluster: str
    members: dict[str, str]  # By node name.
    user: str
    password_hash: str
    loopback_only: bool
    inherits: bool = False  # It began from a backup or a survivor, and has its users from there.


class AddressBook(msgspec.Struct, frozen=True):
    """The cluster's nodes, as the catalog once listed them."""

    edition: int = 0
    addresses: dict[str, str] = {}


class Identity(msgspec.Struct, frozen=True):
    name: str
    member: str
    founding: Founding | None = None
    empty: bool = True  # Never belonged to a cluster, and so may help to form one.
    groups: dict[int, list[str]] = {}  # The founders of each group whose store must be here.
    seats: dict[int, str] = {}  # The Raft member of each group where that is not `member`.
    book: AddressBook = AddressBook()
    held: dict[int, list[int]] = {}  # By group, the entries that may be skipped and so must not be applied.
    has_stamps: bool = False  # Every store has a stamp, so one without is a copy.
    recovering_groups: list[int] = []  # Their stores may be older copies.
    may_lack_groups: bool = False  # A replica that is missing here may have existed, and have voted.
    awaits_replicas: bool = False  # Restored from a backup, and not yet copied to another node.
    started_at: dict[int, int] = {}  # By group, the catalog's index when the store was created.
    diverged_groups: dict[int, int] = {}  # The first index at which each log may differ from its leader's.


class _Envelope(msgspec.Struct):
    format: int
    checksum: str = ""
    identity: msgspec.Raw = msgspec.Raw()


class Directory:
    identity: Identity

    def __init__(self, path: Path, name: str, has_peers: bool) -> None:
        """Lock the directory. If it is damaged and peers can heal it, set it aside and start anew."""
        self.path = path
        self._identity_path = path / "identity.json"
        self._marker = path / "damaged"
        self._groups = path / "groups"
        older = self._checked_format() < FORMAT
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = lock_directory(path)
        try:
            self._open(name, has_peers)
            if older:  # Before any store opens, so that the release that wrote it refuses it from now on.
                self._save(self.identity)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._lock.close()

    def join(self, founding: Founding) -> None:
        self._save(msgspec.structs.replace(self.identity, founding=founding, empty=False))

    def refound(self, founding: Founding, groups: list[int], awaits_replicas: bool = False) -> None:
        """This node, with these groups' stores, is the whole of a new cluster."""
        name, member = self.identity.name, self.identity.member
        for group in groups:  # There is no other member to recover from, even if these stores are copies.
            delete_stamps(self.group_path(group))
        self._save(
            Identity(
                name,
                member,
                founding,
                False,
                {group: [member] for group in groups},
                awaits_replicas=awaits_replicas,
            )
        )

    def group_path(self, group: int) -> Path:
        return self._groups / str(group)

    @descriptors.reserve()
    def prepare_group(self, group: int) -> Path:
        """An empty folder for a new group's store. Call `add_group` before the store is first written."""
        path = self.group_path(group)
        if path.exists():  # Left by a crash before `add_group`.
            shutil.rmtree(path)
        path.mkdir(parents=True)
        return path

    def add_group(self, group: int, founders: list[str], member: str = "", catalog_index: int = 0) -> None:
        identity = self.identity
        seats = identity.seats | ({} if member in ("", identity.member) else {group: member})
        self.update_identity(
            groups=identity.groups | {group: founders},
            seats=seats,
            started_at=identity.started_at | {group: catalog_index},
        )

    def update_identity(self, **changes: object) -> None:
        self._save(msgspec.structs.replace(self.identity, **changes))

    def keep_book(self, book: AddressBook) -> None:
        self._save(msgspec.structs.replace(self.identity, book=book))

    def keep_held(self, group: int, entries: list[int]) -> None:
        self._save(msgspec.structs.replace(self.identity, held=self.identity.held | {group: entries}))

    def forget_group(self, group: int) -> None:
        """After this the group's folder may be deleted; if it is not, the next start does it."""
        delete_stamps(self.group_path(group))
        identity = self.identity
        self.update_identity(
            groups=_omit_key(identity.groups, group),
            seats=_omit_key(identity.seats, group),
            started_at=_omit_key(identity.started_at, group),
            diverged_groups=_omit_key(identity.diverged_groups, group),
            recovering_groups=[each for each in identity.recovering_groups if each != group],
        )

    def mark_damaged(self, reason: str) -> None:
        _write(self._marker, reason.encode(errors="replace"))

    def _open(self, name: str, has_peers: bool) -> None:
        found = None
        try:
            found = self._read()
            if found and found.name != name:
                raise DirectoryError(f"{self.path} holds the data of node {found.name!r}, not {name!r}")
            self._check_complete(found)
        except DamagedError as error:
            if not has_peers:
                raise DirectoryError(unhealable(self.path, str(error))) from None
            self._set_aside(
                str(error), Identity(name, _new_member(name), found.founding if found else None, empty=False)
            )
            return
        if found is None:
            self._save(Identity(name, _new_member(name)))
            sync_directory(self.path.resolve().parent)
            return
        self.identity = found
        for path in self._groups.glob("[0-9]*"):
            if path.name.isdigit() and int(path.name) not in found.groups:
                if has_committed_entries(path):
                    self._keep_unlisted_store(path)
                else:
                    shutil.rmtree(path)

    def _keep_unlisted_store(self, path: Path) -> None:
        """The store was in use and has not been deleted, so identity.json is an older copy."""
        self.update_identity(may_lack_groups=True)
        target = create_timestamped_directory(self.path, "unlisted")
        path.rename(target / path.name)
        log.warning(
            "identity.json is older than the store of group %s, which is kept in %s", path.name, target
        )

    def _checked_format(self) -> int:
        try:
            version = msgspec.json.decode(self._identity_path.read_bytes(), type=_Envelope).format
        except (FileNotFoundError, ValueError):
            return FORMAT  # New or damaged, which `_open` deals with under the lock.
        if version > FORMAT:
            raise DirectoryError(
                f"{self.path} has format {version}, and this version of Leveret reads up to {FORMAT}: "
                "run the newer version that wrote it"
            )
        return version

    def _read(self) -> Identity | None:
        try:
            envelope = msgspec.json.decode(self._identity_path.read_bytes(), type=_Envelope)
            if xxhash.xxh3_64_hexdigest(bytes(envelope.identity)) != envelope.checksum:
                raise DamagedError("identity.json fails its checksum")
            return msgspec.json.decode(envelope.identity, type=Identity)
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise DamagedError(f"identity.json cannot be read: {error}") from None

    def _check_complete(self, found: Identity | None) -> None:
        if self._marker.exists():
            raise DamagedError(self._marker.read_text(errors="replace"))
        if found is None and self._groups.exists():
            raise DamagedError("identity.json is missing")
        for group in found.groups if found else ():
            # LMDB would take a missing or empty file for a new store, and the member would forget its votes.
            file = self.group_path(group) / "data.mdb"
            if not file.exists() or not file.stat().st_size:
                raise DamagedError(f"the store of group {group} is missing")

    def _set_aside(self, reason: str, successor: Identity) -> None:
        self.mark_damaged(reason)  # It moves last, so a crash on the way starts this again.
        aside = create_timestamped_directory(self.path, "damaged")
        for path in (self._groups, self._identity_path):
            if path.exists():
                path.rename(aside / path.name)
        self._save(successor)
        self._marker.rename(aside / self._marker.name)
        sync_directory(aside)
        sync_directory(self.path)
        log.error(
            "the data is damaged (%s): it is set aside in %s, and this node rejoins as a new member and "
            "copies from its peers; keep that directory until the node is ready",
            reason,
            aside,
        )

    def _save(self, identity: Identity) -> None:
        body = msgspec.json.encode(identity)
        envelope = _Envelope(FORMAT, xxhash.xxh3_64_hexdigest(body), msgspec.Raw(body))
        _write(self._identity_path, msgspec.json.encode(envelope))
        self.identity = identity


def unhealable(path: Path, reason: str) -> str:
    return (
        f"the data in {path} is damaged ({reason}), and this node has no peers to copy from. "
        "Nothing was deleted: restore the directory from a backup, or move it away to start empty"
    )


def lock_directory(path: Path) -> TextIO:
    """The lock lasts until the returned file is closed."""
    file = (path / "lock").open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise DirectoryError(f"another node is using the data directory {path}") from None
    return file


def has_stored_groups(path: Path) -> bool:
    """Whether the data directory at `path` has held a replica. It needs no lock."""
    return (path / "groups").exists()


def node_of(member: str) -> str:
    return member.partition("@")[0]


def _omit_key(mapping: dict[int, _Value], key: int) -> dict[int, _Value]:
    return {each: value for each, value in mapping.items() if each != key}


def _new_member(name: str) -> str:
    return f"{name}@{secrets.token_hex(6)}"


@descriptors.reserve()
def _write(path: Path, content: bytes) -> None:
    temporary = path.with_suffix(".new")
    with synced(temporary) as file:
        file.write(content)
    temporary.replace(path)
    sync_directory(path.parent)
