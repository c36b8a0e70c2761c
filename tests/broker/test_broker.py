"""Whole nodes in this process, on real stores and sockets, used as a front end uses them."""

import asyncio
import mmap
import shutil
from types import SimpleNamespace

import pytest

from leveret.broker.broker import Broker
from leveret.broker.connection import ClientInfo
from leveret.machine.catalog_commands import Permissions
from leveret.model.errors import BrokerError, Code
from leveret.node.formation import FirstUser
from leveret.node.node import Node, NodeSettings
from leveret.server.local import HOST, free_ports
from leveret.storage.bootstrap import allow_bootstrap
from leveret.storage.directory import Directory
from leveret.storage.store import Change, DamagedError

CLIENT = ClientInfo("test", "a test")
ELSEWHERE = "192.0.2.1"


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


class Member:
    def __init__(self, path, ports, first_user):
        self.path, self.ports, self.first_user, self.failures = path, ports, first_user, []

    async def start(self):
        name = self.path.name
        peers = {other: (HOST, port) for other, port in self.ports.items() if other != name}
        settings = NodeSettings(
            HOST, self.ports[name], peers, "x" * 16, self.first_user, {"peer": ""}, 1000, 0
        )
        self.directory = Directory(self.path, name, bool(peers))
        if not peers:
            allow_bootstrap(self.path)
        self.node = Node(self.directory, settings, self.failures.append)
        self.broker = Broker(self.node, max_message_size=1000, max_connections=3)
        await self.node.start()

    def stop(self):
        self.node.close()
        self.directory.close()

    async def connect(self, user="guest", password="guest", vhost="/"):
        return await self.broker.connect(await self.broker.login(user, password, HOST), vhost, CLIENT)

    async def admin(self, user="guest", password="guest"):
        return self.broker.admin(await self.broker.login(user, password, HOST))


@pytest.fixture
async def start(tmp_path):
    members = []

    async def start(count, *first_user):
        ports = {f"n{i}": port for i, port in enumerate(free_ports(count))}
        members.extend(Member(tmp_path / name, ports, FirstUser(*first_user)) for name in ports)
        for member in members:
            await member.start()
        await until(lambda: all(member.broker.ready for member in members))
        return members

    yield start
    for member in members:
        member.stop()
    assert [member.failures for member in members if member.failures] == []


async def refusal(attempt):
    with pytest.raises(BrokerError) as refused:
        await attempt
    return refused.value.code


async def test_default_guest_is_for_loopback(start):
    [one] = await start(1)
    assert (await one.broker.login("guest", "guest", HOST)).tags == ("administrator",)
    assert await refusal(one.broker.login("guest", "guest", ELSEWHERE)) == Code.LOGIN_REFUSED


async def test_first_administrator_replaces_guest(start):
    [one] = await start(1, "root", "sesame", False)
    assert (await one.broker.login("root", "sesame", ELSEWHERE)).name == "root"
    assert await refusal(one.connect()) == Code.LOGIN_REFUSED
    assert not any(b"sesame" in file.read_bytes() for file in one.path.rglob("*") if file.is_file())


async def test_what_is_made_through_one_node_works_at_once_through_another(start):
    a, b, c = await start(3)
    admin = await a.admin()
    assert await admin.create_vhost("商店/1")
    assert await admin.put_user("ann", "sesame")
    assert await refusal(b.connect("ann", "sesame", "商店/1")) == Code.FORBIDDEN
    await admin.set_permissions("ann", "商店/1", Permissions())
    connection = await c.connect("ann", "sesame", "商店/1")
    assert await refusal(c.connect(vhost="nowhere")) == Code.NOT_FOUND
    assert await refusal((await b.admin("ann", "sesame")).create_vhost("mine")) == Code.FORBIDDEN

    await admin.set_permissions("ann", "商店/1", None)
    await until(lambda: connection.error)
    assert connection.error.code == Code.FORBIDDEN


async def test_deleted_virtual_host_leaves_every_disk_even_one_that_was_away(start):
    a, b, c = members = await start(3)
    admin = await a.admin()
    await admin.create_vhost("shop")
    connection = await b.connect(vhost="shop")
    await c.connect(vhost="shop")
    c.stop()
    await admin.delete_vhost("shop")
    await until(lambda: connection.error)
    assert "virtual host" in connection.error.text
    await c.start()
    await until(lambda: not any((member.path / "groups" / "2").exists() for member in members))
    assert [vhost.name for vhost in (await c.broker.status()).vhosts] == ["/"]


async def test_error_in_one_virtual_host_leaves_the_others_serving(start):
    [one] = await start(1)
    await (await one.admin()).create_vhost("shop")
    connection = await one.connect(vhost="shop")
    group = connection.line.group
    group.machine.apply = lambda index, payload: 1 / 0
    group.audit()
    await until(lambda: connection.error)
    assert await refusal(one.connect(vhost="shop")) == Code.UNAVAILABLE
    assert (await one.connect()).error is None
    assert one.broker.ready
    assert ["ZeroDivisionError" in vhost.problem for vhost in (await one.broker.status()).vhosts] == [
        False,
        True,
    ]


async def test_error_that_damage_caused_is_reported_as_damage(start):
    [one] = await start(1)
    group = (await one.connect()).line.group
    store, written = one.node.groups._stores[1], asyncio.Event()
    store.write([Change("state.1", {b"a key of its own": b"row"})], written.set)
    await written.wait()
    with (one.path / "groups" / "1" / "data.mdb").open("r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
        while (at := pages.find(b"a key of its own")) >= 0:
            pages[at] ^= 1
    group.fail(KeyError("a row that should be there"))
    await until(lambda: one.failures)
    assert isinstance(one.failures.pop(), DamagedError)


async def test_alarm_on_one_node_blocks_its_virtual_host_on_all_until_it_ends(start, monkeypatch):
    a, _, c = await start(3)
    before = await a.connect()
    full = {c.path}
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: SimpleNamespace(free=0 if path in full else 1 << 30)
    )
    await until(lambda: before.blocked)
    assert before.blocked.startswith("n2 has less than") and "disk_free_limit" in before.blocked
    during = await a.connect()
    assert during.blocked == before.blocked == a.broker.blocking.get_reason([a.node.catalog.vhost("/").group])
    full.clear()
    await until(lambda: not before.blocked and not during.blocked)


async def test_connections_are_limited(start):
    [one] = await start(1)
    connections = [await one.connect() for _ in range(3)]
    assert await refusal(one.connect()) == Code.LIMIT
    await connections[0].close()
    await one.connect()


async def test_audit_shows_that_replicas_are_equal(start):
    a, b, _ = await start(3)
    (await a.admin()).audit()
    groups = b.node.groups.running.values()
    await until(lambda: all(any(len(d) == 3 for d in group.audits.digests.values()) for group in groups))
    status = await b.broker.status()
    for group in (status.catalog, *status.vhosts):
        [digests] = group.digests.values()
        assert sorted(digests) == group.members == ["n0", "n1", "n2"]
        assert len(set(digests.values())) == 1
