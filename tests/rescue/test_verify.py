import pytest

from leveret.server.restart_from import verify
from leveret.storage import archive
from leveret.storage.store import DamagedError


@pytest.mark.parametrize(
    ("groups", "complaint"),
    [
        ({"catalog": 0, "vhost-0": 1, "vhost-0 (1)": 1}, "two files for virtual host"),
        ({"catalog": 0, "catalog (1)": 0}, "misnamed"),
        ({"catalog": 1}, "misnamed"),
    ],
)
def test_files_that_were_copied_over_each_other_are_refused(tmp_path, groups, complaint):
    for index, (name, group) in enumerate(groups.items()):
        pieces = archive.write([archive.Header(group, "/" * group, index, 0)])
        (tmp_path / f"{name}.backup").write_bytes(b"".join(pieces))
    with pytest.raises(DamagedError, match=complaint):
        verify(tmp_path)
