import os
import queue
import random
import threading

import pytest

from leveret.storage.journal import BLOCK, LARGE_RING, LARGEST, SMALL_RING, Journal
from leveret.storage.lmdb_store import LmdbStore
from leveret.storage.store import Change, DamagedError


class Opened:
    def __init__(self, path):
        self.calls, self.failures = queue.SimpleQueue(), []
        self.store = LmdbStore(path, self.calls.put, self.failures.append)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.store.close()  # What was only jotted stays in the journal, as after a crash.

    def jot(self, key, value):
        done = threading.Event()
        return self.store.jot(Change("records.0", {key: value}), done.set) and self.wait(done)

    def write(self, key, value):
        done = threading.Event()
        self.store.write([Change("records.0", {key: value})], done.set)
        self.wait(done)

    def wait(self, done):
        while not done.is_set() and not self.failures:
            self.calls.get(timeout=60)()
        return done.is_set()

    def rows(self):
        return dict(self.store.scan("records.0", b"", None, 10_000, 1 << 30))


def jot_three(path):
    with Opened(path) as opened:
        assert all(opened.jot(key, b"value") for key in (b"a", b"b", b"c"))
        assert opened.rows() == {}


def overwrite(file, offset, content):
    with file.open("r+b") as opened:
        os.pwrite(opened.fileno(), content, offset)


@pytest.mark.parametrize("seed", range(3))
def test_jots_and_writes_come_back_in_order_over_many_laps_and_restarts(tmp_path, seed):
    rng, expected, blocks = random.Random(seed), {}, 0
    for _ in range(20):
        with Opened(tmp_path) as opened:
            assert opened.rows() == expected
            for _ in range(rng.randrange(SMALL_RING // 4)):
                key = bytes([rng.randrange(20)])
                value = expected[key] = rng.randbytes(rng.choice([0, 100, BLOCK, rng.randrange(30 * BLOCK)]))
                if rng.random() < 0.98 and opened.jot(key, value):
                    blocks += 1 + len(value) // BLOCK
                else:
                    opened.write(key, value)
    with Opened(tmp_path) as opened:
        assert opened.rows() == expected
    assert blocks > 2 * SMALL_RING


def test_no_block_is_used_again_before_lmdb_has_its_record(tmp_path):
    with Opened(tmp_path) as opened:
        assert not opened.jot(b"large", bytes(LARGEST * BLOCK))
        changes = [Change("records.0", {number.to_bytes(2): b""}) for number in range(SMALL_RING + 1)]
        assert [opened.store.jot(change, lambda: None) for change in changes] == [True] * SMALL_RING + [False]
        opened.write(b"key", b"value")
        assert opened.jot(b"again", b"")


def crowd(opened, expected):
    while not opened.store.crowded:
        key = len(expected).to_bytes(4)
        assert opened.jot(key, expected.setdefault(key, key))


@pytest.mark.parametrize("writes", [1, 2, 3])
def test_a_busy_ring_grows_and_a_restart_at_any_stage_loses_nothing(tmp_path, writes):
    expected = {}
    with Opened(tmp_path) as opened:
        crowd(opened, expected)
        for number in range(writes):
            opened.write(b"key", expected.setdefault(b"key", b"value"))
            opened.write(b"key", b"value")  # The writer extends the file between the two.
            for key in (b"after %d, %d" % (number, each) for each in range(100)):
                assert opened.jot(key, expected.setdefault(key, key))
    assert (tmp_path / "journal").stat().st_size == (LARGE_RING + LARGEST) * BLOCK
    with Opened(tmp_path) as opened:
        assert opened.rows() == expected
        crowd(opened, expected)
    assert (len(expected) > LARGE_RING) == (writes > 1)
    with Opened(tmp_path) as opened:
        assert opened.rows() == expected


def test_nothing_is_jotted_until_the_new_size_is_stored(tmp_path):
    with Opened(tmp_path) as opened:
        crowd(opened, {})
        opened.write(b"key", b"value")
        opened.write(b"key", b"value")
        assert opened.jot(b"in the small ring", b"")
        stored = threading.Event()
        opened.store.write([], stored.set)
        assert not opened.jot(b"too early", b"")
        opened.wait(stored)
        assert opened.jot(b"in the large ring", b"")


def test_a_ring_that_cannot_grow_stays_in_use(tmp_path, monkeypatch, caplog):
    def no_room(_):
        raise OSError("no space")

    monkeypatch.setattr(Journal, "prepare_to_grow", no_room)
    expected = {}
    with Opened(tmp_path) as opened:
        for _ in range(3):
            crowd(opened, expected)
            opened.write(b"key", expected.setdefault(b"key", b"value"))
        assert opened.rows() == expected
    assert caplog.text.count("stays small") == 1


def test_a_row_that_is_deleted_in_time_never_reaches_lmdb(tmp_path):
    with Opened(tmp_path) as opened:
        opened.write(b"old", b"value")
        assert opened.jot(b"dead", b"short-lived") and opened.jot(b"live", b"lasting")
        opened.store.write([Change("records.0", {b"dead": None, b"old": None})])
    stored = (tmp_path / "data.mdb").read_bytes()
    assert b"lasting" in stored and b"short-lived" not in stored
    with Opened(tmp_path) as opened:
        assert opened.rows() == {b"live": b"lasting"}


def test_a_quick_disk_is_waited_for_but_not_once_it_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(Journal, "write", lambda *_: None)
    with Opened(tmp_path) as opened:
        done = threading.Event()
        while not (opened.store.jot(Change("records.0", {os.urandom(8): b""}), done.set) and done.is_set()):
            opened.write(b"key", b"value")
            done.clear()
        resume, done = threading.Event(), threading.Event()
        monkeypatch.setattr(Journal, "write", lambda *_: resume.wait(60))
        assert opened.store.jot(Change("records.0", {b"late": b""}), done.set)
        assert not done.is_set()
        resume.set()
        assert opened.wait(done)


def test_torn_last_record_is_dropped(tmp_path):
    jot_three(tmp_path)
    overwrite(tmp_path / "journal", 2 * BLOCK + 25, bytes(10))
    (tmp_path / "journal.end").write_bytes(b"")
    with Opened(tmp_path) as opened:
        assert list(opened.rows()) == [b"a", b"b"]
        assert opened.jot(b"d", b"value")
    with Opened(tmp_path) as opened:
        assert list(opened.rows()) == [b"a", b"b", b"d"]


@pytest.mark.parametrize(("block", "end_survives"), [(0, False), (1, False), (1, True), (2, True)])
@pytest.mark.parametrize("offset", [7, 11, 15, 30])
def test_spoiled_record_is_damage(tmp_path, block, end_survives, offset):
    jot_three(tmp_path)
    overwrite(tmp_path / "journal", block * BLOCK + offset, b"\xff\xff")
    if not end_survives:
        (tmp_path / "journal.end").unlink()
    with pytest.raises(DamagedError, match=f"bad record at block {block}"):
        Opened(tmp_path)


@pytest.mark.parametrize("spoil", [os.unlink, lambda file: os.truncate(file, BLOCK)])
def test_lost_journal_is_damage(tmp_path, spoil):
    jot_three(tmp_path)
    spoil(tmp_path / "journal")
    with pytest.raises(DamagedError, match="missing, or has the wrong size"):
        Opened(tmp_path)


@pytest.mark.parametrize("key", [b"store/journal", b"raft/ballot"])
def test_spoiled_key_of_a_row_that_may_be_absent_is_damage(tmp_path, key):
    with Opened(tmp_path) as opened:
        opened.store.write([Change("meta", {b"raft/ballot": b"a vote"})])
    data = tmp_path / "data.mdb"
    data.write_bytes(data.read_bytes().replace(key, key[:-1] + b"?"))
    with pytest.raises(DamagedError, match="fails its checksum"):
        Opened(tmp_path)


def test_records_without_their_bookmark_are_damage(tmp_path):
    with Opened(tmp_path) as opened:
        opened.store.write([Change("meta", {}, clear=True)])
        assert opened.jot(b"key", b"value")
    with pytest.raises(DamagedError, match="bookmark is missing"):
        Opened(tmp_path)


def test_record_of_another_journal_is_not_replayed(tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    jot_three(theirs)
    Opened(ours).store.close()
    (theirs / "journal").replace(ours / "journal")
    with Opened(ours) as opened:
        assert opened.rows() == {}


def test_failed_sync_stops_the_store(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("no disk")

    with Opened(tmp_path) as opened:
        with monkeypatch.context() as patched:
            patched.setattr(Journal, "write", fail)
            assert not opened.jot(b"a", b"value")
        opened.store.jot(Change("records.0", {b"b": b"value"}), pytest.fail)
        opened.store.write([Change("records.0", {b"c": b"value"})], pytest.fail)
    while not opened.calls.empty():
        opened.calls.get()()
    assert [str(error) for error in opened.failures] == ["no disk"]
    with Opened(tmp_path) as opened:
        assert opened.rows() == {}


def test_jot_that_a_write_overtakes_does_not_undo_it(tmp_path, monkeypatch):
    resume, write = threading.Event(), Journal.write
    monkeypatch.setattr(Journal, "write", lambda *arguments: resume.wait(60) and write(*arguments))
    with Opened(tmp_path) as opened:
        assert opened.store.jot(Change("records.0", {b"key": b"old"}), lambda: None)
        opened.write(b"key", b"new")
        resume.set()
        assert opened.jot(b"later", b"value")
    with Opened(tmp_path) as opened:
        assert opened.rows() == {b"key": b"new", b"later": b"value"}
