"""Which nodes this one links with. The configuration gives the first, and the catalog all later changes.

A node that was away may need a new peer in order to read the catalog at all. So the list also passes
from node to node, and each keeps the newest on its disk.
"""

import logging
import re
from collections.abc import Mapping

from leveret.machine.catalog_commands import AddNode
from leveret.machine.catalog_layout import MAX_NODES, Roster
from leveret.node.peers import Peers
from leveret.storage.directory import AddressBook, Directory, node_of

log = logging.getLogger(__name__)

PEER_PORT = 25672
NODE_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}\Z"

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[^:\s/\[\]]+))(?::(?P<port>[0-9]{1,5}))?")


def parse_address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text)
    if not match or not 0 < (port := int(match["port"] or PEER_PORT)) < 65536:
        raise ValueError(f"{text!r} is not an address such as host, host:25672 or [::1]:25672")
    return match["ipv6"] or match["host"], port


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Addresses:
    def __init__(self, directory: Directory, peers: Peers, configured: Mapping[str, tuple[str, int]]) -> None:
        self._directory = directory
        self._peers = peers
        self._configured = configured

    @property
    def removed(self) -> bool:
        book = self._directory.identity.book
        return bool(book.edition) and self._peers.name not in book.addresses

    def is_of_old_cluster(self, roster: Roster) -> bool:
        """The catalog came from a backup or a survivor, and does not yet describe this cluster."""
        founding = self._directory.identity.founding
        return bool(founding and founding.inherits and roster.inherited_by != founding.cluster)

    def configured(self) -> dict[str, str]:
        return {name: format_address(*address) for name, address in sorted(self._configured.items())}

    def invitation(self, roster: Roster) -> AddNode | None:
        """For a node that has been written into the configuration, unless it was once removed."""
        new = self._configured.keys() - roster.addresses.keys() - set(map(node_of, roster.retired))
        if new and len(roster.addresses) < MAX_NODES:
            return AddNode(min(new), self.configured()[min(new)])
        return None

    def follow(self, roster: Roster | None) -> None:
        newest = self._peers.newest_book
        if roster and roster.edition > newest.edition and not self.is_of_old_cluster(roster):
            newest = AddressBook(roster.edition, dict(roster.addresses))
        kept = self._directory.identity.book
        # Nodes are invited one at a time, so a newcomer may hear of a list from before its own turn.
        if newest.edition > kept.edition and (kept.edition or self._peers.name in newest.addresses):
            self._directory.keep_book(newest)
        if self._directory.identity.book != self._peers.state.book:
            self._use(self._directory.identity.book)

    def _use(self, book: AddressBook) -> None:
        peers = self._peers
        peers.announce(
            book=book, peers=sorted(book.addresses)
        )  # A removed node hears it before its link goes.
        if self.removed:
            log.warning("%s has been removed from the cluster: stop it", peers.name)
        # The configuration wins, since each node may have its own way to reach another.
        peers.set_addresses(
            {
                name: self._configured.get(name) or (parse_address(text) if text else None)
                for name, text in book.addresses.items()
                if name != peers.name and not self.removed
            }
        )
