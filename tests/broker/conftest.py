"""A virtual host of one replica on real LMDB, in the test's own event loop."""

import asyncio
import time

import pytest

from leveret.broker.connection import ClientInfo, Connection
from leveret.consensus import Tuning
from leveret.machine.virtual_host import VirtualHost
from leveret.model.message import Message
from leveret.model.properties import NO_PROPERTIES
from leveret.node.group import Group
from leveret.storage.lmdb_store import LmdbStore


class Anything:
    user = "tester"

    def check(self, *_):
        pass

    def has_tag(self, tag):
        return False

    def topics(self):
        return {}


class Inbox:
    """A front end that keeps what it is given."""

    def __init__(self):
        self.events = []

    def deliver(self, deliveries):
        self.events += enumerate(deliveries.messages, deliveries.first_tag)

    def cancelled(self, consumer, reason):
        self.events.append((consumer, reason))

    @property
    def bodies(self):
        return [message.body for _, message in self.events]


class Solo:
    monotonic = staticmethod(time.monotonic)
    wall = staticmethod(time.time)
    get_uptime = monotonic
    boot_id = "test"
    Inbox = Inbox

    def __init__(self, path):
        self.path = path
        self.failures = []
        loop = asyncio.get_running_loop()
        self.soon, self.after, self._threadsafe = loop.call_soon, loop.call_later, loop.call_soon_threadsafe

    def send(self, member, data):
        raise AssertionError("a group of one sends nothing")

    async def start(self):
        self.store = LmdbStore(self.path, self._threadsafe, self.failures.append)
        tuning = Tuning(tail_bytes=1 << 16, memory_bytes=1 << 16)
        self.group = Group(
            "solo", ["solo"], self.store, VirtualHost, self, self.failures.append, tuning=tuning
        )
        self.group.checkpoint_seconds = 0.02
        self._ticks = asyncio.create_task(self._tick())
        await self.until(lambda: self.group.lease.is_open)

    async def _tick(self):
        while True:
            self.group.tick()
            await asyncio.sleep(0.005)

    def stop(self):
        self._ticks.cancel()
        self.group.stop()
        self.store.close()

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.002)

    def connect(self):
        return Connection(self.group, Anything(), ClientInfo("test", "here"))

    def publish(self, connection, key, *bodies, exchange="", properties=NO_PROPERTIES, sequence=None):
        outcome = asyncio.get_running_loop().create_future()
        messages = [Message(exchange, key, properties, body) for body in bodies]
        connection.publish(messages, outcome.set_result, sequence)
        return outcome


@pytest.fixture
async def solo(tmp_path):
    solo = Solo(tmp_path)
    await solo.start()
    yield solo
    solo.stop()
    assert not solo.failures
