import pytest
from msgspec import msgpack

from leveret.machine import catalog_commands as commands
from leveret.machine.catalog import Catalog
from leveret.machine.catalog_commands import ADMINISTRATOR, Account, Permissions
from leveret.machine.entries import TIME_BYTES, Upgrade
from leveret.machine.rows import Rows
from leveret.model.errors import Code


class Stored(dict):
    def scan(self, start, stop, rows, size):
        return sorted(row for row in self.items() if start <= row[0] < stop and row[1] is not None)[:rows]


@pytest.fixture
def catalog():
    """A founded catalog. Whatever the test does to it must survive a checkpoint."""
    catalog = Catalog(Rows(Stored()), None)
    do(catalog, commands.Found({"a": "a@1", "b": "b@1"}, Account("root", "hash", (ADMINISTRATOR,))))
    yield catalog
    loaded = Catalog(Rows(Stored(catalog.rows.freeze())), None)
    assert (loaded.roster, loaded.accounts, loaded.vhosts) == (
        catalog.roster,
        catalog.accounts,
        catalog.vhosts,
    )


def do(catalog, command):
    result = catalog.attempt(1, command)
    return getattr(result, "code", result)


def test_only_the_first_founding_counts(catalog):
    do(catalog, commands.Found({"z": "z@1"}, Account("guest", "hash", (ADMINISTRATOR,))))
    assert catalog.vhosts["/"].founders == ["a@1", "b@1"]
    assert {name: account.permissions for name, account in catalog.accounts.items()} == {
        "root": {"/": Permissions()}
    }


def test_replaced_member_never_returns(catalog):
    for member in ("b@2", "b@1"):
        do(catalog, commands.Admit("b", member))
    assert catalog.roster.members == {"a": "a@1", "b": "b@2"}
    assert catalog.vhosts["/"].founders == ["a@1", "b@1"]


def test_only_an_invited_node_is_admitted(catalog):
    do(catalog, commands.AddNode("c", "gamma"))
    for node in "cd":
        do(catalog, commands.Admit(node, f"{node}@1"))
    assert list(catalog.roster.members) == ["a", "b", "c"]


def test_virtual_host_made_again_has_a_new_log_and_no_old_permissions(catalog):
    assert [do(catalog, commands.CreateVhost("shop", "root")) for _ in range(2)] == [True, False]
    first = catalog.vhosts["shop"].group
    do(catalog, commands.PutUser("ann", "hash", ()))
    assert do(catalog, commands.SetPermissions("ann", "shop", Permissions()))
    do(catalog, commands.DeleteVhost("shop"))
    do(catalog, commands.CreateVhost("shop", "root"))
    assert catalog.vhosts["shop"].group > first
    assert catalog.accounts["ann"].permissions == {}


def test_last_administrator_stays(catalog):
    assert do(catalog, commands.DeleteUser("root")) == Code.CONFLICT
    assert do(catalog, commands.PutUser("root", "other", ())) == Code.CONFLICT
    assert catalog.accounts["root"].password_hash == "hash"
    do(catalog, commands.PutUser("ann", None, (ADMINISTRATOR,)))
    do(catalog, commands.DeleteUser("root"))
    assert list(catalog.accounts) == ["ann"]


@pytest.mark.parametrize(
    "command",
    [
        commands.DeleteUser("nobody"),
        commands.DeleteVhost("nowhere"),
        commands.SetPermissions("nobody", "/", None),
        commands.SetPermissions("root", "nowhere", Permissions()),
    ],
)
def test_unknown_name_is_not_found(catalog, command):
    assert do(catalog, command) == Code.NOT_FOUND


def test_a_new_cluster_skips_none_of_the_old_log_s_indexes(catalog):
    do(catalog, commands.SkipEntry("/", 1234))
    assert catalog.vhosts["/"].skipped == [1234]
    do(catalog, commands.Inherit("new cluster", "a", "a@1"))
    assert catalog.vhosts["/"].skipped == []


def upgrade_to_version_2(catalog):
    catalog.apply(1, bytes(TIME_BYTES) + msgpack.encode(Upgrade(2, [])))


def test_version_1_log_may_remove_the_last_password(catalog):
    assert do(catalog, commands.PutUser("root", "", None)) is False
    assert catalog.accounts["root"].password_hash == ""


def test_last_password_stays_unless_certificate_login_is_on(catalog):
    upgrade_to_version_2(catalog)
    assert do(catalog, commands.PutUser("root", "", None)) == Code.CONFLICT
    assert do(catalog, commands.PutUser("root", "", None, certificate_login=True)) is False
    assert do(catalog, commands.DeleteUser("root", certificate_login=True)) == Code.CONFLICT


def test_deletion_protection_survives_a_checkpoint():
    catalog = Catalog(Rows(Stored()), None)
    upgrade_to_version_2(catalog)
    do(catalog, commands.Found({"a": "a@1"}, Account("root", "hash", (ADMINISTRATOR,))))
    do(catalog, commands.UpdateVhostMetadata("/", protected_from_deletion=True))
    do(catalog, commands.UpdateVhostMetadata("/", description="orders"))
    loaded = Catalog(Rows(Stored(catalog.rows.freeze())), None)
    assert do(loaded, commands.DeleteVhost("/")) == Code.CONFLICT
