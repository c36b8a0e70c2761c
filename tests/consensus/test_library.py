import re
import socket
from pathlib import Path

import pysyncobj.syncobj
import pytest
from pysyncobj.version import VERSION

import leveret
from leveret.consensus import library

ADAPTER = Path(library.__file__)
PRIVATE_NAMES = sorted(
    {*re.findall(r"_SyncObj(__\w+)", ADAPTER.read_text()), "_poller", "_checkCommandsToApply"}
)


def test_the_version_is_the_audited_one():
    assert VERSION == "0.3.17"


@pytest.mark.parametrize("name", PRIVATE_NAMES)
def test_the_library_still_uses_each_private_name(name):
    # Setting or overriding a name that is gone would raise nothing.
    assert re.search(rf"self\.{name}\b", Path(pysyncobj.syncobj.__file__).read_text())


def test_the_states_have_the_numbers_that_the_adapter_assumes():
    states = pysyncobj.syncobj._RAFT_STATE
    assert (states.FOLLOWER, states.LEADER) == (library.FOLLOWER, library.LEADER)


def test_only_the_adapter_touches_the_library():
    sources = Path(leveret.__file__).parent.rglob("*.py")
    touching = re.compile(r"_SyncObj__|(from|import) pysyncobj")
    assert [path for path in sources if touching.search(path.read_text())] == [ADAPTER]


def test_importing_the_library_leaves_the_socket_module_working():
    assert socket.inet_ntop(socket.AF_INET, bytes([127, 0, 0, 1])) == "127.0.0.1"
