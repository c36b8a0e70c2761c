import shutil

import pytest

from leveret.storage.directory import FORMAT, Directory, DirectoryError, Founding

FOUNDING = Founding("c1", {"a": "a@1"}, "guest", "hash", True)


def files(path):
    return {each.relative_to(path): each.read_bytes() for each in path.rglob("*") if each.is_file()}


@pytest.fixture
def used(tmp_path):
    """The identity of a closed directory that holds one group."""
    directory = Directory(tmp_path, "a", has_peers=True)
    assert directory.identity.empty
    directory.join(FOUNDING)
    (directory.prepare_group(0) / "data.mdb").write_bytes(b"pages")
    directory.add_group(0, ["a@1"])
    directory.close()
    return directory.identity


def reopen(path, name="a", has_peers=True):
    directory = Directory(path, name, has_peers)
    directory.close()
    return directory.identity


def test_identity_survives_a_restart(tmp_path, used):
    assert reopen(tmp_path) == used


def test_second_node_is_locked_out(tmp_path):
    first = Directory(tmp_path, "a", has_peers=True)
    with pytest.raises(DirectoryError, match="another node is using"):
        reopen(tmp_path)
    first.close()


def test_data_of_another_node_is_refused(tmp_path, used):
    with pytest.raises(DirectoryError, match="holds the data of node 'a', not 'b'"):
        reopen(tmp_path, "b")


def test_newer_format_is_refused_untouched(tmp_path):
    (tmp_path / "identity.json").write_text('{"format": 99, "anything": []}')
    before = files(tmp_path)
    with pytest.raises(DirectoryError, match="has format 99"):
        reopen(tmp_path)
    assert files(tmp_path) == before


def test_older_format_is_raised_at_once(tmp_path, used):
    file = tmp_path / "identity.json"
    current = file.read_bytes()
    file.write_bytes(current.replace(b'"format":%d' % FORMAT, b'"format":1'))
    assert file.read_bytes() != current
    assert reopen(tmp_path) == used
    assert file.read_bytes() == current


def test_store_that_was_never_listed_is_removed(tmp_path, used):
    (tmp_path / "groups" / "7").mkdir()
    assert reopen(tmp_path) == used
    assert [path.name for path in (tmp_path / "groups").iterdir()] == ["0"]


def alter_identity(path):
    file = path / "identity.json"
    file.write_bytes(file.read_bytes().replace(b'"c1"', b'"c2"'))


DAMAGE = {
    "altered identity": alter_identity,
    "unreadable identity": lambda path: (path / "identity.json").write_bytes(b'{"format":1,"\xff'),
    "lost identity": lambda path: (path / "identity.json").unlink(),
    "lost store": lambda path: shutil.rmtree(path / "groups" / "0"),
    "emptied store": lambda path: (path / "groups" / "0" / "data.mdb").write_bytes(b""),
    "marked": lambda path: (path / "damaged").write_text("a row fails its checksum"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_data_is_set_aside_and_its_successor_founds_nothing(tmp_path, used, damage):
    DAMAGE[damage](tmp_path)
    before = files(tmp_path)
    successor = reopen(tmp_path)
    assert successor.member != used.member
    assert (successor.empty, successor.groups) == (False, {})
    [aside] = tmp_path.glob("damaged-*")
    assert {path: data for path, data in before.items() if path.name != "lock"}.items() <= files(
        aside
    ).items()
    assert reopen(tmp_path) == successor


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_node_without_peers_refuses_to_start(tmp_path, used, damage):
    DAMAGE[damage](tmp_path)
    before = files(tmp_path)
    with pytest.raises(DirectoryError, match=r"is damaged .* no peers to copy from"):
        reopen(tmp_path, has_peers=False)
    assert files(tmp_path) == before
