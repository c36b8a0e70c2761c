import os
import random
import shutil
import subprocess
import sys
import textwrap
import time

import lmdb
import pytest

from chaos import shim

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="the shim needs Linux and a C compiler"
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return shim.build(tmp_path_factory.mktemp("shim"))


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def disk(library, tmp_path, data):
    return shim.Shim(library, tmp_path / "shim", data)


@pytest.fixture
def run(disk, data):
    def run(program):
        command = [sys.executable, "-c", "import os, time\n" + textwrap.dedent(program)]
        environment = os.environ | disk.environment
        return subprocess.run(command, cwd=data, env=environment, capture_output=True, text=True)

    return run


def test_power_cut_keeps_what_was_synced_and_nothing_else(disk, data, run):
    run("""
        file = os.open("file", os.O_RDWR | os.O_CREAT)
        os.write(file, b"a" * 2048)
        os.fdatasync(file)
        os.pwrite(file, b"b" * 1024, 0)
        os.writev(file, [b"c" * 10, b"d" * 10])
        os.pwrite(os.open("file", os.O_WRONLY | os.O_DSYNC), b"e" * 512, 512)
        os.rename("file", "renamed")
        open("../outside", "w").write("kept")
    """)
    assert disk.cut_power() == 512 + 20
    assert (data / "renamed").read_bytes() == b"a" * 512 + b"e" * 512 + b"a" * 1024
    assert (data.parent / "outside").read_text() == "kept"


def test_power_cut_takes_the_unsynced_writes_of_an_earlier_process(disk, data, run):
    run("open('file', 'w').write('first')")
    disk.process_ended()
    run("open('file', 'a').write('second')")
    assert (data / "file").read_text() == "firstsecond"
    disk.cut_power()
    assert (data / "file").read_text() == ""


def test_power_cut_can_tear_a_write(disk, data, run):
    run("open('file', 'w').write('x' * 512 * 64)")
    rng = random.Random(1)
    disk.cut_power(lambda: rng.random() < 0.5)
    assert set((data / "file").read_bytes()) == {0, ord("x")}


@pytest.mark.parametrize(("sync", "kept"), [(True, b"new"), (False, b"old")])
def test_lmdb_commit_survives_a_power_cut_only_if_it_synced(disk, data, run, sync, kept):
    run(f"""
        import lmdb
        for value, sync in (b"old", True), (b"new", {sync}):
            with lmdb.open(".", sync=sync) as env, env.begin(write=True) as transaction:
                transaction.put(b"key", value * 5000)
    """)
    disk.cut_power()
    with lmdb.open(str(data)) as env, env.begin() as transaction:
        assert transaction.get(b"key") == kept * 5000


def test_disk_fills_up_and_says_so(disk, run):
    disk.control.free_bytes = 3 * 4096
    result = run("""
        import shutil
        with open("file", "wb", buffering=0) as file:
            file.write(bytes(8192))
            print(shutil.disk_usage(".").free)
            file.write(bytes(8192))
    """)
    assert result.stdout == "4096\n"
    assert "No space left on device" in result.stderr
    assert disk.control.refused_writes == 1


def test_sync_is_slow_then_fails_and_its_writes_stay_unsynced(disk, run):
    disk.control.sync_delay_us, disk.control.fail_syncs = 1000, True
    result = run("file = os.open('file', os.O_RDWR | os.O_CREAT); os.write(file, b'abc'); os.fsync(file)")
    assert "Input/output error" in result.stderr
    assert (disk.control.delayed_syncs, disk.control.failed_syncs, disk.cut_power()) == (1, 1, 3)


def test_only_the_wall_clock_jumps(disk, run):
    disk.control.clock_offset = -86400
    wall, monotonic = map(float, run("print(time.time(), time.monotonic())").stdout.split())
    assert wall == pytest.approx(time.time() - 86400, abs=600)
    assert monotonic == pytest.approx(time.monotonic(), abs=600)
