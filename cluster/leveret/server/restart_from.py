"""Starts a new cluster from a backup, or from the one node that is left of the old. The node is stopped."""

import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from leveret.consensus import takeover
from leveret.machine.catalog import CATALOG_GROUP, Catalog
from leveret.machine.catalog_layout import placed_group
from leveret.machine.entries import TIME_BYTES
from leveret.machine.machine import load_clock
from leveret.machine.references import referred_record
from leveret.machine.rows import Rows
from leveret.node.group import StateTable
from leveret.storage import archive
from leveret.storage.directory import Directory, DirectoryError, Founding
from leveret.storage.lmdb_store import LmdbStore
from leveret.storage.store import Change, DamagedError

SUFFIX = ".backup"
CATALOG_FILE = "catalog" + SUFFIX  # Written last, so a backup that has it is whole.


def verify(backup: Path) -> list[archive.Header]:
    """Reads all of it, and checks that it has every message that a queue refers to."""
    if not (backup / CATALOG_FILE).exists():
        raise DamagedError(f"{backup} has no {CATALOG_FILE}: it is no backup, or was not finished")
    headers: list[archive.Header] = []
    expected: set[int] = set()
    paths = sorted(backup.glob("*" + SUFFIX))
    for path in paths:
        items = archive.read(path)
        header, missing = next(items), set[int]()
        if not isinstance(header, archive.Header):
            raise DamagedError(f"{path} has no header")
        if (header.group == CATALOG_GROUP) != (path.name == CATALOG_FILE):
            raise DamagedError(f"{path} is misnamed: the catalog, and only it, belongs in {CATALOG_FILE}")
        if any(header.group == earlier.group for earlier in headers):  # A restore would blend the two.
            raise DamagedError(f"{backup} has two files for virtual host {header.vhost!r}: remove one")
        if headers and header.backup_id != headers[0].backup_id:
            raise DamagedError(f"{path} and {paths[0]} come from different backups")
        for part in items:
            assert isinstance(part, archive.Part)
            missing.update(record for key, _ in part.state if (record := referred_record(key)) is not None)
            missing.difference_update(record for record, _ in part.records)
            if header.group == CATALOG_GROUP:
                expected.update(group for key, _ in part.state if (group := placed_group(key)) is not None)
        if missing:
            raise DamagedError(f"{path} lacks record {min(missing)}, which a queue refers to")
        headers.append(header)
    if absent := expected - {header.group for header in headers}:
        raise DamagedError(f"{backup} has no file for {len(absent)} of its virtual hosts: take it again")
    return headers


def restore(backup: Path, data_dir: Path, name: str) -> list[archive.Header]:
    headers = verify(backup)
    with closing(Directory(data_dir, name, has_peers=False)) as directory:
        if not directory.identity.empty:
            raise DirectoryError(f"{data_dir} belongs to a cluster: restore into an empty directory")
        member = directory.identity.member
        for header in headers:
            directory.prepare_group(header.group)
        for path in backup.glob("*" + SUFFIX):
            items = archive.read(path)
            first = next(items)
            assert isinstance(first, archive.Header)
            with open_store(directory.group_path(first.group)) as (_, write):
                for part in items:
                    assert isinstance(part, archive.Part)
                    write(takeover.restored_rows(part.state, part.records))
                write(takeover.restored_log(first.index, member))
        directory.refound(_founding(name, member), [header.group for header in headers], awaits_replicas=True)
    return headers


def survey(data_dir: Path, name: str) -> dict[str, int | None]:
    """For each virtual host, the time of the newest entry that a survivor has, in milliseconds."""
    with _survivor(data_dir, name) as directory:
        vhosts = read_catalog(directory.group_path(CATALOG_GROUP)).vhosts
        times: dict[str, int | None] = dict.fromkeys(sorted(vhosts))
        for vhost in vhosts.values():
            if vhost.group in directory.identity.groups:
                with open_store(directory.group_path(vhost.group)) as (store, _):
                    rows = Rows(StateTable(store, takeover.state_table(store)))
                    later = (int.from_bytes(payload[:TIME_BYTES]) for _, payload in takeover.proposals(store))
                    clock = load_clock(rows)
                    times[vhost.name] = clock.log_to_wall_time(max([clock.log_time, *later])) or None
        return times


def read_catalog(store_path: Path) -> Catalog:
    with open_store(store_path) as (store, _):
        catalog = Catalog(Rows(StateTable(store, takeover.state_table(store))), lambda record, slots: [])
        for index, payload in takeover.proposals(store):  # The checkpoint may lack the newest hosts.
            catalog.apply(index, payload)
    return catalog


def recover(data_dir: Path, name: str) -> None:
    with _survivor(data_dir, name) as directory:
        member, groups = directory.identity.member, list(directory.identity.groups)
        # The new cluster's id comes first: from then on the old members are shut out, whatever happens.
        directory.refound(_founding(name, member), groups)
        for group in groups:
            with open_store(directory.group_path(group)) as (store, write):
                write(takeover.take_over(store, member))


def _founding(name: str, member: str) -> Founding:
    return Founding(secrets.token_hex(8), {name: member}, "", "", True, inherits=True)


@contextmanager
def _survivor(data_dir: Path, name: str) -> Iterator[Directory]:
    if not data_dir.exists():
        raise DirectoryError(f"there is no data directory {data_dir}")
    with closing(Directory(data_dir, name, has_peers=False)) as directory:
        if CATALOG_GROUP not in directory.identity.groups:
            raise DirectoryError(f"{data_dir} holds no cluster's data")
        yield directory


@contextmanager
def open_store(path: Path) -> Iterator[tuple[LmdbStore, Callable[[Sequence[Change]], None]]]:
    """A store, and a write that waits."""
    finished, failures = threading.Semaphore(0), []

    def failed(error: Exception) -> None:
        failures.append(error)
        finished.release()

    def write(changes: Sequence[Change]) -> None:
        store.write(changes, finished.release)
        finished.acquire()
        if failures:
            raise failures[0]

    with closing(LmdbStore(path, lambda callback: callback(), failed)) as store:
        yield store, write
