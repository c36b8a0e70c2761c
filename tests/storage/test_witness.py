import mmap
import threading

import pytest

from leveret.storage.lmdb_store import LmdbStore
from leveret.storage.store import Change, DamagedError
from leveret.storage.witness import Witness


def commit(path, times):
    store = LmdbStore(path, lambda callback: callback(), pytest.fail)
    for _ in range(times):
        done = threading.Event()
        store.write([Change("meta", {b"key": b"the same value"})], done.set)
        assert done.wait(60)
    store.close()


@pytest.mark.parametrize("commits", [1, 2, 3, 4])
def test_every_flipped_bit_that_lmdb_would_act_on_is_found(tmp_path, commits):
    commit(tmp_path, commits)
    witness = Witness(tmp_path)
    older, newer = (0, mmap.PAGESIZE) if commits % 2 else (mmap.PAGESIZE, 0)
    with (tmp_path / "data.mdb").open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        for offset in (
            *range(newer, newer + 152),
            *(older + at for at in (*range(32), *range(40, 44), *range(144, 152))),
        ):
            for bit in range(8):
                content[offset] ^= 1 << bit
                with pytest.raises(DamagedError):
                    witness.check()
                content[offset] ^= 1 << bit
    witness.check()
    witness.close()


def test_witness_that_a_crash_left_behind_raises_no_alarm(tmp_path):
    notes = []
    for _ in range(30):
        commit(tmp_path, 1)
        notes.append((tmp_path / "witness").read_bytes())
        witness = Witness(tmp_path)
        for note in notes:
            (tmp_path / "witness").write_bytes(note)
            witness.check()
        witness.close()
