"""Sets aside the stores whose history has diverged, and reads the messages of stores that no node runs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from leveret.broker.deliveries import decorated
from leveret.consensus import takeover
from leveret.machine.catalog import CATALOG_GROUP
from leveret.machine.inspection import browse
from leveret.machine.queues.queue import STATES, Queue
from leveret.machine.rows import Rows
from leveret.machine.virtual_host import VirtualHost
from leveret.model.fields import Table, decode_table
from leveret.model.message import Message
from leveret.node.group import StateTable
from leveret.node.records import Records
from leveret.server.restart_from import open_store, read_catalog
from leveret.storage.directory import Directory, DirectoryError, has_stored_groups, lock_directory
from leveret.storage.files import create_timestamped_directory, sync_directory, synced

_MANIFEST_FILE = "diverged.json"


class StoredVhost(msgspec.Struct, frozen=True):
    name: str
    group: int
    skipped: list[int]
    first_index: int = 1  # The messages of earlier entries are in the cluster's history too.


class StoredQueue(NamedTuple):
    name: str
    durable: bool
    arguments: Table
    messages: Iterator[Message]


def set_aside_diverged(data_directory: Path, node_name: str) -> tuple[Path, list[StoredVhost]]:
    """Move the diverged stores to a new subdirectory. The node then copies those groups from its peers."""
    if not has_stored_groups(data_directory):
        raise DirectoryError(f"{data_directory} holds no cluster's data")
    with closing(Directory(data_directory, node_name, has_peers=False)) as directory:
        diverged = directory.identity.diverged_groups
        if not diverged:
            raise DirectoryError(f"no history in {data_directory} has diverged")
        known = {vhost.group: vhost for vhost in _read_placed_vhosts(data_directory)}
        vhosts = [
            # A virtual host that the cluster has deleted meanwhile is no longer in the catalog.
            msgspec.structs.replace(
                known.get(group) or StoredVhost(f"group-{group}", group, []), first_index=index
            )
            for group, index in sorted(diverged.items())
            if group != CATALOG_GROUP
        ]
        target = create_timestamped_directory(data_directory, "diverged")
        with synced(target / _MANIFEST_FILE) as file:
            file.write(msgspec.json.encode(vhosts))
        # The replicas start again empty under their old ids, so they must recover before they vote.
        directory.update_identity(may_lack_groups=True)
        (target / "groups").mkdir()
        for group in diverged:
            directory.group_path(group).rename(target / "groups" / str(group))
        for path in (target / "groups", target, data_directory):
            sync_directory(path)
        for group in diverged:
            directory.forget_group(group)
    return target, vhosts


@contextmanager
def open_stored_vhosts(source: Path) -> Iterator[list[StoredVhost]]:
    """Lock `source`, which is a data directory or a directory that was set aside, and list what it holds."""
    if not has_stored_groups(source):
        raise DirectoryError(f"{source} holds no stores: it has no subdirectory `groups`")
    with lock_directory(source):
        manifest = source / _MANIFEST_FILE
        if manifest.exists():
            yield msgspec.json.decode(manifest.read_bytes(), type=list[StoredVhost])
        else:
            yield _read_placed_vhosts(source)


def read_queues(source: Path, vhost: StoredVhost) -> Iterator[StoredQueue]:
    """The queues that are not exclusive, after every stored entry, committed or not, has been applied."""
    with open_store(_get_store_path(source, vhost.group)) as (store, _):
        records = Records(takeover.StoredPayloads(store))
        host = VirtualHost(Rows(StateTable(store, takeover.state_table(store))), records.messages)
        for index, payload in takeover.proposals(store):
            if index not in vhost.skipped:
                host.apply(index, payload)
        for queue in host.queues.by_id.values():
            if queue.row.owner is None:
                messages = _read_messages(host, queue, vhost.first_index)
                yield StoredQueue(
                    queue.row.name, queue.row.durable, decode_table(queue.row.arguments), messages
                )


def _read_messages(host: VirtualHost, queue: Queue, first_index: int) -> Iterator[Message]:
    states = ["retained"] if queue.settings.type == "stream" else [*STATES, "held"]
    for found in browse(host, queue, states, 0):
        if found.span.record >= first_index:
            stored = host.messages(found.span.record, [found.span.slots[found.place]])
            span = found.span.cut(found.place, found.place + 1)
            yield from decorated(span, stored, queue.row.name, False, found.state == "delayed")


def _read_placed_vhosts(source: Path) -> list[StoredVhost]:
    if not _get_store_path(source, CATALOG_GROUP).exists():
        raise DirectoryError(f"{source} has no catalog, which names the virtual hosts")
    return [
        StoredVhost(vhost.name, vhost.group, vhost.skipped)
        for vhost in read_catalog(_get_store_path(source, CATALOG_GROUP)).vhosts.values()
        if _get_store_path(source, vhost.group).exists()
    ]


def _get_store_path(source: Path, group: int) -> Path:
    return source / "groups" / str(group)
