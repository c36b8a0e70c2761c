"""Links between `Peers` in one process, over real sockets."""

import asyncio
import random
import struct
from functools import cache

import pytest
import uvloop

from leveret.node import link, peers
from leveret.node.requests import NoReplyError
from leveret.server.local import HOST, free_ports
from leveret.server.peer_tls import create_peer_tls
from leveret.storage.directory import Founding

SECRET = "a secret that is long enough"
get_peer_tls = cache(create_peer_tls)


class Station:
    def __init__(self, name, ports, secret, tls):
        self.received = []
        others = {other: (HOST, port) for other, port in ports.items() if other != name}
        self.peers = peers.Peers(name, f"{name}@1", others, secret, tls)
        self.peers.announce(peers=sorted(ports))

    def peer_changed(self, peer, before):
        pass

    def receive(self, member, group, data):
        self.received.append((member, group, data))

    def sees(self, name):
        return name in self.peers.linked and self.peers.linked[name].state.peers


class Network:
    def __init__(self, is_encrypted):
        self.is_encrypted = is_encrypted
        self.ports = dict(zip("ab", free_ports(2), strict=True))
        self.stations = []

    async def start(self, name, secret=SECRET):
        tls = get_peer_tls(secret) if self.is_encrypted else peers.NO_TLS
        self.stations.append(station := Station(name, self.ports, secret, tls))
        await station.peers.start(HOST, self.ports[name], station)
        return station

    async def pair(self):
        a, b = await self.start("a"), await self.start("b")
        await until(lambda: a.sees("b") and b.sees("a"))
        await until(lambda: not a.peers._unproved and not b.peers._unproved and a.sees("b") and b.sees("a"))
        return a, b


@pytest.fixture(params=["tls", "plaintext"])
def run(request):
    """Runs a story on uvloop, as a node does."""

    async def tell(story):
        network = Network(request.param == "tls")
        try:
            await story(network)
        finally:
            for station in network.stations:
                station.peers.close()

    return lambda story: uvloop.run(tell(story))


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def test_frames_of_every_size_arrive_whole_and_in_order(run):
    async def story(network):
        a, b = await network.pair()
        rng = random.Random(1)
        sizes = [rng.choice([0, 1, 7, 1000, 70_000, 900_000, 1 << 20]) for _ in range(120)] + [
            20 << 20,
            3,
            9 << 20,
        ]
        frames = [("a@1", group, rng.randbytes(size)) for group, size in enumerate(sizes)]
        for _, group, data in frames:
            a.peers.send(group, "b@1", data)
        await until(lambda: len(b.received) == len(frames))
        assert b.received == frames

    run(story)


def test_restarted_node_is_linked_again(run):
    async def story(network):
        a, b = await network.pair()
        b.peers.close()
        await until(lambda: not a.sees("b"))
        b = await network.start("b")
        await until(lambda: a.sees("b") and b.sees("a"))

    run(story)


@pytest.mark.parametrize("run", ["plaintext"], indirect=True)
def test_wrong_secret_gets_no_link_and_both_logs_say_why(run, caplog):
    async def story(network):
        a, b = await network.start("a"), await network.start("b", "another secret, just as long")
        await until(lambda: all(f"no link with {name}: it refused" in caplog.text for name in "ab"))
        assert "different secrets" in caplog.text
        assert not a.peers.linked and not b.peers.linked

    run(story)


def test_node_of_another_cluster_is_refused(run, caplog):
    async def story(network):
        a, b = await network.start("a"), await network.start("b")
        for station, cluster in ((a, "one"), (b, "two")):
            station.peers.announce(founding=Founding(cluster, {}, "", "", True))
        await until(lambda: "belongs to cluster" in caplog.text)
        assert not a.sees("b") and not b.sees("a")

    run(story)


@pytest.mark.parametrize("run", ["plaintext"], indirect=True)
@pytest.mark.parametrize(
    "sent", [b"", b"GET / HTTP/1.1\r\n\r\n", struct.pack("<II", 1 << 20, 1), struct.pack("<II", 2, 1) + b"hi"]
)
def test_stranger_gets_a_nonce_and_is_dropped(run, monkeypatch, sent):
    monkeypatch.setattr(peers, "PING_INTERVAL", 0.02)

    async def story(network):
        a = await network.start("a")
        reader, writer = await asyncio.open_connection(HOST, network.ports["a"])
        assert link.MAGIC in await reader.readexactly(8 + len(link.MAGIC) + 32)
        writer.write(sent)
        assert await reader.read() == b""
        assert a.received == []
        writer.close()

    run(story)


@pytest.mark.parametrize("run", ["tls"], indirect=True)
def test_oldest_idle_connection_is_closed_and_peers_still_connect(run, monkeypatch):
    monkeypatch.setattr(peers, "TLS_HANDSHAKE_TIMEOUT_SECONDS", 600)

    async def check_idle_connections(network):
        a = await network.start("a")
        streams = [
            await asyncio.open_connection(HOST, network.ports["a"]) for _ in range(peers.MAX_UNPROVED + 1)
        ]
        assert await streams[0][0].read() == b""
        a.peers.set_addresses({"b": None})
        await network.start("b")
        await until(lambda: a.sees("b"))
        for _, writer in streams:
            writer.close()

    run(check_idle_connections)


def test_link_is_dropped_when_the_peer_does_not_read(run, monkeypatch, caplog):
    monkeypatch.setattr(link, "MAX_UNSENT", 1 << 20)

    async def story(network):
        a, _ = await network.pair()
        for _ in range(64):  # The other end shares this loop, so it cannot read meanwhile.
            a.peers.send(1, "b@1", bytes(1 << 20))
        await until(lambda: "it does not read" in caplog.text)

    run(story)


def test_silent_link_is_dropped_and_dialled_again(run, caplog):
    async def story(network):
        a, b = await network.pair()
        b.peers.linked["a"].link.send = lambda channel, payload: None
        await until(lambda: "lost the link with b: it was silent" in caplog.text)
        await until(lambda: a.sees("b") and b.sees("a"))

    run(story)


def test_request_gets_a_reply_or_a_reason(run):
    async def story(network):
        a, b = await network.pair()
        b.peers.requests.handlers["shout"] = bytes.upper
        assert await a.peers.requests.ask("b", "shout", b"hello", timeout=30) == b"HELLO"
        with pytest.raises(NoReplyError, match="does not know the request 'sing'"):
            await a.peers.requests.ask("b", "sing", timeout=30)
        b.peers.close()
        with pytest.raises(NoReplyError, match="link with b"):
            await a.peers.requests.ask("b", "shout", timeout=30)

    run(story)
