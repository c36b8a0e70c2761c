from contextlib import closing

from leveret.machine.catalog_commands import Inherit
from leveret.machine.catalog_layout import Layout
from leveret.machine.rows import Rows
from leveret.node.addresses import Addresses
from leveret.node.peers import NO_TLS, Peers
from leveret.storage.directory import AddressBook, Directory, Founding
from tests.machine.test_catalog import Stored


async def test_a_restored_node_never_tells_its_peers_that_they_are_removed(tmp_path, monkeypatch):
    layout, configured = Layout(Rows(Stored())), {"b": ("127.0.0.1", 1), "c": ("127.0.0.1", 2)}
    layout.found({"old": "old@1"})
    with closing(Directory(tmp_path, "a", has_peers=False)) as directory:
        member = directory.identity.member
        directory.refound(Founding("new", {"a": member}, "", "", True, inherits=True), [])
        peers = Peers("a", member, configured, "secret", NO_TLS)
        monkeypatch.setattr(peers, "set_addresses", lambda addresses: None)  # So that it dials nobody.
        addresses = Addresses(directory, peers, configured)

        addresses.follow(layout.roster)
        assert not addresses.removed
        assert not peers.state.book.edition

        layout.execute(Inherit("new", "a", member, addresses.configured()))
        addresses.follow(layout.roster)
        assert list(peers.state.book.addresses) == ["a", "b", "c"]


async def test_a_node_is_removed_only_after_it_has_been_listed(tmp_path, monkeypatch):
    configured = {"a": ("127.0.0.1", 1), "b": ("127.0.0.1", 2)}
    with closing(Directory(tmp_path, "c", has_peers=True)) as directory:
        peers = Peers("c", directory.identity.member, configured, "secret", NO_TLS)
        monkeypatch.setattr(peers, "set_addresses", lambda addresses: None)  # So that it dials nobody.
        addresses = Addresses(directory, peers, configured)
        for edition, (names, removed) in enumerate([("ab", False), ("abc", False), ("ab", True)], 2):
            peers.newest_book = AddressBook(edition, dict.fromkeys(names, ""))
            addresses.follow(None)
            assert addresses.removed == removed
