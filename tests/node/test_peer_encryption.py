"""What crosses the network between real nodes, and what they log when they cannot connect."""

import socket
import ssl
import struct
import threading
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

import pytest
from cryptography import x509

from leveret.server.authority import Authority
from leveret.server.config import ConfigError, load
from leveret.server.local import HOST
from tests.cluster import declare, drain, publish, wait_until

BODY = b"a confidential message body"
PROTOCOL_4_HANDSHAKE = struct.pack("<II", 48, 0xFFFF_FFFE) + b"leveret peers 4\n" + bytes(32)


class RecordingProxy:
    """Forwards connections to `target_port`, and records the bytes of each direction."""

    def __init__(self, target_port):
        self.recordings = []
        self._target_port = target_port
        self._listener = socket.create_server((HOST, 0))
        self.address = f"{HOST}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def close(self):
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._forward_connection, args=(client,), daemon=True).start()

    def _forward_connection(self, client):
        with client, suppress(OSError), socket.create_connection((HOST, self._target_port)) as server:
            threading.Thread(target=self._copy_bytes, args=(server, client), daemon=True).start()
            self._copy_bytes(client, server)

    def _copy_bytes(self, source, destination):
        self.recordings.append(recording := bytearray())
        with suppress(OSError):
            while data := source.recv(1 << 16):
                recording += data
                destination.sendall(data)
            destination.shutdown(socket.SHUT_WR)


def record_peer_traffic(cluster):
    """Start the two nodes, replicate BODY, and return all that they sent to each other."""
    with ExitStack() as proxies_to_close:
        proxies = [RecordingProxy(node.ports["peer"]) for node in cluster.nodes]
        for proxy, target, source in zip(proxies, cluster.nodes, reversed(cluster.nodes), strict=True):
            proxies_to_close.callback(proxy.close)
            source.settings["peers"][target.name] = proxy.address
        cluster.start()
        cluster.wait_ready()
        declare(cluster.nodes[0], "orders")
        publish(cluster.nodes[0], "orders", [BODY, BODY * 100_000])
        assert drain(cluster.nodes[1], "orders") == [BODY, BODY * 100_000]
    return b"".join(recording for proxy in proxies for recording in proxy.recordings)


@pytest.mark.parametrize("has_client_tls", [False, True])
def test_peer_traffic_is_encrypted_by_default(make_cluster, tmp_path, has_client_tls):
    settings = {}
    if has_client_tls:
        certificate = Authority(tmp_path).issue_node("node", [])
        settings = {
            "tls_cert_file": str(certificate),
            "tls_key_file": str(certificate.with_suffix(".key")),
            "tls_listeners": ["amqp"],
        }
    traffic = record_peer_traffic(make_cluster(2, start=False, **settings))
    assert len(traffic) > len(BODY) * 100_000
    assert [text for text in (BODY, b"$argon2", b"orders", b"node1") if text in traffic] == []


def test_peer_encryption_can_be_turned_off_on_loopback(make_cluster):
    assert BODY in record_peer_traffic(make_cluster(2, start=False, peer_encryption=False))


@pytest.mark.parametrize(
    ("variables", "expected_error"),
    [
        ({"HOST": "0.0.0.0"}, "but host is '0.0.0.0'"),
        ({"HOST": "::"}, "but host is '::'"),
        ({"PEERS": "a=localhost,b=[::1]:1,c=10.0.0.3"}, "but peers.c is '10.0.0.3'"),
        ({"PEERS": "a,b"}, "but peers.b is 'b'"),
        ({"TLS_CERT_FILE": "a", "TLS_KEY_FILE": "b", "TLS_CA_FILE": "c"}, "contradicts tls_cert_file"),
    ],
)
def test_peer_encryption_cannot_be_turned_off_beyond_loopback(variables, expected_error):
    variables = {"NAME": "a", "SECRET": "0123456789abcdef", "PEER_ENCRYPTION": "false"} | variables
    with pytest.raises(ConfigError, match=expected_error):
        load(None, {f"LEVERET_{key}": value for key, value in variables.items()})


@pytest.mark.parametrize(
    ("settings", "expected_reason"),
    [
        ({"secret_file": "", "secret": "another secret, long enough"}, "the nodes have different secrets"),
        ({"peer_encryption": False}, "only one of the nodes has peer_encryption = false"),
    ],
)
def test_both_nodes_log_why_they_cannot_connect(make_cluster, settings, expected_reason):
    cluster = make_cluster(2, start=False)
    cluster.nodes[1].settings |= settings
    cluster.start()
    wait_until(lambda: all(expected_reason in node.log() for node in cluster.nodes), "both log lines")
    assert not any("linked with" in node.log() for node in cluster.nodes)


def test_older_release_is_told_that_the_protocol_differs(single):
    (node,) = single.nodes
    with socket.create_connection((HOST, node.ports["peer"]), timeout=30) as connection:
        connection.sendall(PROTOCOL_4_HANDSHAKE)
        reply = connection.makefile("rb").read()
    assert reply.endswith(b"the nodes speak different versions of the peer protocol")
    wait_until(lambda: "different versions of the peer protocol" in node.log(), "the log line")


def test_peer_port_needs_the_derived_certificate_which_never_expires(single):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    address = (HOST, single.nodes[0].ports["peer"])
    with context.wrap_socket(socket.create_connection(address, timeout=30)) as connection:
        assert connection.version() == "TLSv1.3"
        certificate = x509.load_der_x509_certificate(connection.getpeercert(binary_form=True))
        with suppress(ssl.SSLError, ConnectionError):
            assert connection.recv(1) == b""
    assert certificate.not_valid_before_utc < datetime(1970, 1, 1, tzinfo=UTC)
    assert certificate.not_valid_after_utc.year == 9999
