import errno
import resource
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from leveret.node.alarms import Alarms


def test_disk_alarm_ends_when_room_is_freed_outside_or_inside_the_stores(tmp_path, monkeypatch):
    disk = SimpleNamespace(free=0, spare=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk)
    alarms = Alarms(tmp_path, 1000, 0, lambda: disk.spare)

    def raised(free, spare=0):
        disk.free, disk.spare = free, spare
        alarms.measure()
        return "disk" in alarms.raised

    assert [raised(free) for free in (1000, 999, 1050, 1101)] == [False, True, True, False]
    assert [raised(900, spare) for spare in (0, 5000)] == [True, False]
    assert raised(400, spare=5000)


def test_memory_alarm_follows_the_real_process(tmp_path):
    tight, ample = Alarms(tmp_path, 0, 1 << 20, int), Alarms(tmp_path, 0, None, int)
    tight.measure()
    ample.measure()
    assert tight.raised == {"memory": "uses more than 1 MiB of memory (memory_limit)"}
    assert ample.raised == {}


def test_memory_alarm_stays_raised_when_no_descriptor_is_free(tmp_path):
    alarms = Alarms(tmp_path, 0, 1 << 20, int)
    alarms.measure()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        alarms.measure()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert list(alarms.raised) == ["memory"]


@pytest.mark.parametrize(("free_bytes", "expected"), [(10, ["disk"]), (5000, [])])
def test_disk_alarm_keeps_its_state_when_the_measurement_fails(tmp_path, monkeypatch, free_bytes, expected):
    def raise_io_error(path):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free_bytes))
    alarms = Alarms(tmp_path, 1000, 0, int)
    alarms.measure()
    monkeypatch.setattr(shutil, "disk_usage", raise_io_error)
    alarms.measure()
    assert (list(alarms.raised), alarms.disk_free) == (expected, free_bytes)


@pytest.fixture
def write_kernel_file(tmp_path, monkeypatch):
    """Redirects the reads of /proc/self/cgroup and /sys/fs/cgroup to files that the test writes."""

    def redirect_path(path):
        is_redirected = str(path).startswith(("/proc/self/cgroup", "/sys/fs/cgroup"))
        return tmp_path / path.relative_to("/") if is_redirected else path

    def write_file(name, text):
        path = redirect_path(Path(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")

    read_text, exists = Path.read_text, Path.exists
    monkeypatch.setattr(Path, "read_text", lambda path, **options: read_text(redirect_path(path), **options))
    monkeypatch.setattr(Path, "exists", lambda path: exists(redirect_path(path)))
    return write_file


V1_MEMBERSHIP = "5:cpu,cpuacct:/other\n4:memory:/slice/unit\n0::/slice/unit"
V1_UNLIMITED = 9223372036854771712


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/slice/unit", {"slice/unit/memory.max": 100_000_000}),
        ("0::/slice/unit", {"slice/memory.max": 100_000_000, "slice/unit/memory.max": "max"}),
        ("0::/slice/unit", {"slice/memory.max": 100_000_000, "slice/unit/memory.max": 200_000_000}),
        ("0::/", {"memory.max": 100_000_000}),
        (
            V1_MEMBERSHIP,
            {
                "memory/slice/memory.limit_in_bytes": 100_000_000,
                "memory/slice/unit/memory.limit_in_bytes": V1_UNLIMITED,
                "memory/other/memory.limit_in_bytes": 1000,
            },
        ),
        (V1_MEMBERSHIP, {"memory/memory.limit_in_bytes": 100_000_000}),
        (V1_MEMBERSHIP, {"memory/memory.stat": "rss 5\nhierarchical_memory_limit 100000000"}),
    ],
    ids=[
        "v2-own",
        "v2-parent",
        "v2-smallest",
        "v2-container",
        "v1-parent",
        "v1-container",
        "v1-hidden-parent",
    ],
)
def test_default_memory_limit_follows_the_cgroup_hierarchy(tmp_path, write_kernel_file, membership, files):
    write_kernel_file("/proc/self/cgroup", membership)
    for name, text in files.items():
        write_kernel_file(f"/sys/fs/cgroup/{name}", text)
    assert Alarms(tmp_path, 0, None, int).memory_limit == 60_000_000


def test_default_memory_limit_follows_a_resized_cgroup(tmp_path, write_kernel_file):
    write_kernel_file("/proc/self/cgroup", "0::/")
    write_kernel_file("/sys/fs/cgroup/memory.max", 100_000_000)
    alarms = Alarms(tmp_path, 0, None, int)
    write_kernel_file("/sys/fs/cgroup/memory.max", 200_000_000)
    for _ in range(40):
        alarms.measure()
    assert alarms.memory_limit == 120_000_000
