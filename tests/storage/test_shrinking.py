import os
import threading

from leveret.storage import lmdb_store
from leveret.storage.lmdb_store import LmdbStore
from leveret.storage.store import Change
from tests.cluster import wait_until


def test_a_drained_store_gives_its_space_back_and_keeps_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(lmdb_store, "_WORTH_SHRINKING", 1 << 20)
    failures, done = [], threading.Semaphore(0)

    def write(rows):
        store.write([Change("records.0", rows)], done.release)
        assert done.acquire(timeout=60)

    store = LmdbStore(tmp_path, lambda callback: callback(), failures.append)
    rows = {bytes([number]): os.urandom(100_000) for number in range(200)}
    write(rows)
    store.shrink_if_mostly_spare()
    write(dict.fromkeys(list(rows)[1:]))
    assert (tmp_path / "data.mdb").stat().st_size > 20_000_000
    before = store.view()

    store.shrink_if_mostly_spare()
    wait_until(lambda: (tmp_path / "data.mdb").stat().st_size < 1_000_000)
    write({b"later": b"row"})
    assert before.scan("records.0", b"", None, 10) == [(b"\0", rows[b"\0"])]
    before.close()
    store.close()

    store = LmdbStore(tmp_path, lambda callback: callback(), failures.append)
    assert store.scan("records.0", b"", None, 10) == [(b"\0", rows[b"\0"]), (b"later", b"row")]
    store.close()
    assert not failures
