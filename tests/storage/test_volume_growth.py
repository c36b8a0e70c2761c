import queue
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from types import SimpleNamespace

from leveret.storage.lmdb_store import LmdbStore
from leveret.storage.store import Change

MIB = 1 << 20


def test_store_grows_past_the_size_that_its_volume_had_at_the_start(tmp_path, monkeypatch):
    volume = SimpleNamespace(total=2 * MIB, free=MIB)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: volume)
    outcomes = queue.SimpleQueue()
    with closing(LmdbStore(tmp_path, lambda callback: callback(), outcomes.put)) as store:
        volume.total = volume.free = 1000 * MIB
        store.write([Change("records.0", {b"key": bytes(8 * MIB)})], lambda: outcomes.put("written"))
        assert outcomes.get(timeout=60) == "written"
        assert store.get("records.0", b"key") == bytes(8 * MIB)


def test_stores_of_the_maximum_number_of_virtual_hosts_fit_in_the_address_space(tmp_path):
    with ExitStack() as stores:
        for number in range(121):
            stores.enter_context(
                closing(LmdbStore(tmp_path / str(number), lambda callback: callback(), print))
            )


OPEN_WITH_LIMITED_ADDRESS_SPACE = """
import resource, shutil, sys, types
from pathlib import Path
from leveret.storage.lmdb_store import LmdbStore
resource.setrlimit(resource.RLIMIT_AS, (64 << 30, 64 << 30))
shutil.disk_usage = lambda path: types.SimpleNamespace(total=1 << 30)
LmdbStore(Path(sys.argv[1]), lambda callback: callback(), print).close()
"""


def test_store_opens_in_a_limited_address_space(tmp_path):
    subprocess.run([sys.executable, "-c", OPEN_WITH_LIMITED_ADDRESS_SPACE, tmp_path], check=True)
