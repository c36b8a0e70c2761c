"""Clients behind proxies, on real nodes. The test plays the proxy, from a loopback address of its own."""

import http.client
import json
import socket
import ssl
import struct
from base64 import b64encode
from contextlib import closing

import aiohttp
import grpc
import pika
import pytest

from leveret.client import Client
from leveret.server.authority import Authority
from leveret.server.local import HOST, LocalCluster
from leveret.v1 import topology_pb2, topology_pb2_grpc
from tests.cluster import tracebacks, wait_until
from tests.management.api import Api
from tests.stomp.raw import frame, read_frame

TRUSTED_PROXY = "127.0.0.2"
CLIENT = "203.0.113.9"
FORWARDING_HEADERS = [
    ("x-forwarded-for", CLIENT),
    ("x-forwarded-for", HOST),
    ("forwarded", f"for={CLIENT}"),
    ("x-real-ip", CLIENT),
    ("x-forwarded-proto", "https"),
    ("cf-connecting-ip", CLIENT),
    ("via", "1.1 proxy"),
]


def encode_login(user):
    return "Basic " + b64encode(f"{user}:{user}".encode()).decode()


def create_v1_header(client_host):
    return f"PROXY TCP4 {client_host} {HOST} 4711 5672\r\n".encode()


def create_v2_header(client_host):
    addresses = socket.inet_aton(client_host) + socket.inet_aton(HOST) + struct.pack("!HH", 4711, 5672)
    no_op_tlv = b"\x04\x00\x02\x00\x00"
    return b"\r\n\r\n\0\r\nQUIT\n\x21\x11" + struct.pack("!H", 12 + len(no_op_tlv)) + addresses + no_op_tlv


def open_socket(node, listener, source_host):
    return socket.create_connection((HOST, node.ports[listener]), 30, (source_host, 0))


def get_http_status(node, user, headers=(), source_host=HOST, path="/api/whoami"):
    with closing(http.client.HTTPConnection(HOST, node.ports["http"], 30, (source_host, 0))) as connection:
        connection.request("GET", path, headers={"Authorization": encode_login(user), **dict(headers)})
        return connection.getresponse().status


def get_grpc_status(node, user, metadata):
    with node.channel() as channel:
        try:
            topology_pb2_grpc.TopologyStub(channel).DeclareQueue(
                topology_pb2.DeclareQueueRequest(name="proxied"),
                timeout=30,
                metadata=[("authorization", encode_login(user)), *metadata],
            )
        except grpc.RpcError as error:
            return error.code()
    return grpc.StatusCode.OK


def create_connect_frame(user):
    return frame("CONNECT", accept_version="1.2", login=user, passcode=user)


def connect_stomp(connection, user, prefix=b""):
    """Return the command of the reply."""
    connection.sendall(prefix + create_connect_frame(user))
    with connection.makefile("rb") as stream:
        return read_frame(stream).command


async def connect_websocket(session, node, user, headers):
    websocket = await session.ws_connect(f"ws://{node.address('http')}/ws", headers=headers)
    await websocket.send_bytes(create_connect_frame(user))
    return (await websocket.receive_str()).partition("\n")[0]


def add_user(node, name):
    api = Api(node.ports["http"])
    assert api.status("PUT", f"users/{name}", {"password": name, "tags": "administrator"}) == 201
    assert (
        api.status("PUT", f"permissions/%2F/{name}", dict.fromkeys(("configure", "write", "read"), ".*"))
        == 201
    )


def list_client_hosts(node):
    return {row["peer_host"] for row in Api(node.ports["http"]).send("GET", "connections").body}


@pytest.mark.parametrize("header", FORWARDING_HEADERS)
async def test_forwarded_request_is_not_loopback(single, header):
    (node,) = single.nodes
    assert get_http_status(node, "guest", [header]) == 401
    assert get_grpc_status(node, "guest", [header]) == grpc.StatusCode.UNAUTHENTICATED
    async with aiohttp.ClientSession() as session:
        assert await connect_websocket(session, node, "guest", [header]) == "ERROR"
        assert await connect_websocket(session, node, "guest", []) == "CONNECTED"


def test_default_request_of_nginx_is_not_loopback(single):
    request = f"GET /api/whoami HTTP/1.0\r\nHost: {HOST}\r\nAuthorization: {encode_login('guest')}\r\n"
    for last_header, expected_status in (("Connection: close\r\n", b"401"), ("", b"200")):
        with open_socket(single.nodes[0], "http", HOST) as connection:
            connection.sendall(f"{request}{last_header}\r\n".encode())
            assert connection.recv(4096).split()[1] == expected_status


def test_console_token_of_guest_does_not_pass_a_proxy(single):
    api = Api(single.nodes[0].ports["http"])
    authorization = ("Authorization", "Bearer " + api.send("POST", "login").body["token"])
    assert api.status("GET", "whoami", headers=[authorization]) == 200
    assert api.status("GET", "whoami", headers=[authorization, ("X-Forwarded-For", CLIENT)]) == 401


@pytest.fixture(scope="module")
def relaying_node(tmp_path_factory):
    """It has no replica of `/`, and only it declares the proxy."""
    cluster = LocalCluster(tmp_path_factory.mktemp("proxies"), 2, port_offset=None)
    node = cluster.nodes[1]
    node.settings |= {"trusted_proxies": [TRUSTED_PROXY], "proxy_protocol_listeners": ["stomp"]}
    with cluster:
        add_user(node, "ann")
        with Client(cluster.url()) as client:
            client.set_replicas("/", 1)
            wait_until(lambda: (vhost := client.nodes().vhosts[0]).nodes == ["node1"] and not vhost.leaving)
        wait_until(lambda: not (node.data_dir / "groups" / "1").exists(), "the replica's removal")
        yield node
        cluster.kill()
    assert not tracebacks(cluster)


@pytest.mark.parametrize(
    "headers",
    [
        {"X-Forwarded-For": HOST},
        {"Forwarded": 'for="[::1]:4711";proto=https'},
        {"X-Forwarded-For": f"{HOST}, {CLIENT}"},
        {"X-Forwarded-For": HOST, "X-Real-IP": CLIENT},
        {"X-Forwarded-For": "unknown"},
        {},
    ],
)
def test_no_header_makes_a_client_of_a_trusted_proxy_loopback(relaying_node, headers):
    assert get_http_status(relaying_node, "guest", headers, TRUSTED_PROXY, "/api/queues/%2F") == 401


def test_trusted_proxy_is_served_pages(relaying_node):
    assert get_http_status(relaying_node, "ann", source_host=TRUSTED_PROXY, path="/") == 200


def test_failed_login_is_attributed_to_the_stated_address(relaying_node):
    assert get_http_status(relaying_node, "nobody", {"X-Real-IP": CLIENT}, TRUSTED_PROXY) == 401
    assert f"refused the login of 'nobody' from {CLIENT}" in relaying_node.log()


async def test_websocket_client_is_listed_under_its_own_address(relaying_node):
    connector = aiohttp.TCPConnector(local_addr=(TRUSTED_PROXY, 0))
    async with aiohttp.ClientSession(connector=connector) as session:
        websocket = await session.ws_connect(
            f"ws://{relaying_node.address('http')}/ws", headers={"X-Forwarded-For": "203.0.113.7"}
        )
        await websocket.send_bytes(create_connect_frame("ann"))
        assert (await websocket.receive_str()).startswith("CONNECTED")
        assert "203.0.113.7" in list_client_hosts(relaying_node)


def test_forwarded_grpc_call_of_another_user_is_relayed(relaying_node):
    assert get_grpc_status(relaying_node, "ann", [("x-forwarded-for", CLIENT)]) == grpc.StatusCode.OK


@pytest.mark.parametrize("create_header", [create_v1_header, create_v2_header])
def test_proxy_header_states_the_address(relaying_node, create_header):
    for user, host, expected_reply in (
        ("guest", CLIENT, "ERROR"),
        ("guest", "127.0.0.9", "CONNECTED"),
        ("ann", CLIENT, "CONNECTED"),
    ):
        with open_socket(relaying_node, "stomp", TRUSTED_PROXY) as connection:
            assert connect_stomp(connection, user, create_header(host)) == expected_reply
            assert expected_reply == "ERROR" or host in list_client_hosts(relaying_node)


@pytest.mark.parametrize("header", [b"PROXY UNKNOWN\r\n", b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0"])
def test_proxy_header_without_an_address_is_not_loopback(relaying_node, header):
    for user, expected_reply in (("guest", "ERROR"), ("ann", "CONNECTED")):
        with open_socket(relaying_node, "stomp", TRUSTED_PROXY) as connection:
            assert connect_stomp(connection, user, header) == expected_reply


@pytest.mark.parametrize(
    "header",
    [
        b"",
        b"PROXY TCP4 host host 1 2\r\n",
        b"PROXY " + b"x" * 200,
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x01x",
    ],
)
def test_missing_or_malformed_proxy_header_closes_the_connection(relaying_node, header):
    warning = "must send a PROXY header"
    warning_count = relaying_node.log().count(warning)
    with (
        open_socket(relaying_node, "stomp", TRUSTED_PROXY) as connection,
        pytest.raises(ConnectionResetError),
    ):
        connection.sendall(header + create_connect_frame("ann"))
        connection.recv(1)
    assert relaying_node.log().count(warning) == warning_count + 1


def test_other_addresses_connect_directly_and_cannot_send_a_proxy_header(relaying_node):
    for header, expected_reply in ((b"", "CONNECTED"), (create_v1_header(HOST), "ERROR")):
        with open_socket(relaying_node, "stomp", HOST) as connection:
            assert connect_stomp(connection, "guest", header) == expected_reply


def test_client_of_a_trusted_tcp_proxy_is_not_loopback(make_cluster):
    cluster = make_cluster(1, start=False, trusted_proxies=["127.0.0.0/8"])
    cluster.start()
    cluster.wait_ready()
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        pika.BlockingConnection(pika.URLParameters(cluster.nodes[0].url("amqp")))


def test_proxy_header_precedes_tls(make_cluster, tmp_path):
    authority = Authority(tmp_path)
    certificate = authority.issue_node("node", [])
    (node,) = make_cluster(
        1,
        tls_cert_file=str(certificate),
        tls_key_file=str(certificate.with_suffix(".key")),
        tls_ca_file=str(authority.path),
        trusted_proxies=[TRUSTED_PROXY],
        proxy_protocol_listeners=["grpc", "amqp", "http", "stomp"],
    ).nodes
    context = ssl.create_default_context(cafile=authority.path)

    def open_tls_socket(listener, header):
        connection = open_socket(node, listener, TRUSTED_PROXY)
        connection.sendall(header, socket.MSG_MORE)  # In one segment with the ClientHello.
        return context.wrap_socket(connection, server_hostname=HOST)

    with open_tls_socket("stomp", create_v1_header(CLIENT)) as connection:
        assert connect_stomp(connection, "guest") == "ERROR"
    with (
        open_tls_socket("stomp", create_v2_header("127.0.0.9")) as connection,
        closing(http.client.HTTPConnection(HOST)) as api,
    ):
        assert connect_stomp(connection, "guest") == "CONNECTED"
        api.sock = open_tls_socket("http", create_v2_header(HOST))
        api.request("GET", "/api/connections", headers={"Authorization": encode_login("guest")})
        assert [(row["peer_host"], row["peer_port"]) for row in json.load(api.getresponse())] == [
            ("127.0.0.9", 4711)
        ]
