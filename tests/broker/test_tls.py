"""Real nodes and clients, with the certificates that `leveret tls` makes."""

import json
import shutil
import socket
import ssl
from codecs import BOM_UTF8
from urllib.error import HTTPError
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

import aiohttp
import pika
import pytest
from typer.testing import CliRunner

from leveret.broker.tls import Certificates, TlsError
from leveret.cli.app import app
from leveret.client import Client
from leveret.model.errors import BrokerError, Code
from leveret.server import config
from leveret.server.local import HOST
from tests.cluster import wait_until

LISTENERS = ["grpc", "amqp", "http", "stomp"]
NODES = ["--node", "node1=mq.example.com,10.0.0.1", "--node", "node2", "--node", "node3"]


def make(directory, *arguments):
    result = CliRunner().invoke(app, ["tls", str(directory), *arguments])
    assert result.exit_code == 0, result.output
    return directory


def start(cluster, directory):
    for node in cluster.nodes:
        node.settings |= {
            "tls_cert_file": f"{directory}/{node.name}.pem",
            "tls_key_file": f"{directory}/{node.name}.key",
            "tls_ca_file": f"{directory}/ca.pem",
        }
    cluster.start()
    cluster.wait_ready()
    return cluster


def context(directory, client=None):
    made = ssl.create_default_context(cafile=directory / "ca.pem")
    made.verify_flags |= ssl.VERIFY_X509_STRICT
    made.set_alpn_protocols(["http/1.1", "h2"])
    if client:
        made.load_cert_chain(f"{client}.pem", f"{client}.key")
    return made


def dial(node, listener, tls):
    plain = socket.create_connection((HOST, node.ports[listener]), timeout=30)
    return tls.wrap_socket(plain, server_hostname=HOST)


def amqp(node, tls, credentials, vhost="/"):
    options = pika.SSLOptions(tls, HOST)
    return pika.BlockingConnection(
        pika.ConnectionParameters(HOST, node.ports["amqp"], vhost, credentials, ssl_options=options)
    )


def http(node, tls, path):
    request = f"https://{node.address('http')}/api/{path}"
    with build_opener(ProxyHandler({}), HTTPSHandler(context=tls)).open(request, timeout=30) as response:
        return json.load(response)


def stomp(node, tls, headers=b""):
    with dial(node, "stomp", tls) as link:
        link.sendall(b"CONNECT\naccept-version:1.2\n" + headers + b"\n\0")
        return link.recv(4096)


def grpcs(node, directory, client=None, login="", timeout=1):
    certificate = f"&cert={client}.pem&key={client}.key" if client else ""
    return Client(f"grpcs://{login}{node.address()}?ca={directory}/ca.pem{certificate}", timeout=timeout)


def admits(node, listener, tls):
    tls.maximum_version = ssl.TLSVersion.TLSv1_2  # In 1.3 a client hears of its refusal after the handshake.
    try:
        dial(node, listener, tls).close()
    except (ssl.SSLError, ConnectionError):
        return False
    return True


async def test_cluster_with_client_certificates_serves_every_protocol(make_cluster, tmp_path):
    ours = make(tmp_path / "ours", *NODES, "--client", "guest", "--client", "nobody")
    foreign = make(tmp_path / "foreign", "--client", "guest") / "client-guest"
    settings = {"tls_client_certificates": LISTENERS, "tls_certificate_login": True}
    one, two, three = start(make_cluster(start=False, **settings), ours).nodes
    guest, body = context(ours, ours / "client-guest"), bytes(range(256)) * 20_000

    with amqp(one, guest, pika.credentials.ExternalCredentials()) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("orders", durable=True)
        channel.basic_publish("", "orders", body, pika.BasicProperties(user_id="guest"))
    with grpcs(two, ours, ours / "client-guest", timeout=60) as client:
        assert [delivery.body for delivery in client.pull("orders")] == [body]
    assert http(three, guest, "whoami")["name"] == "guest"
    assert stomp(three, guest).startswith(b"CONNECTED")
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(f"wss://{one.address('http')}/ws", ssl=guest) as websocket,
    ):
        await websocket.send_str("CONNECT\naccept-version:1.2\n\n\0")
        assert (await websocket.receive_str()).startswith("CONNECTED")

    nobody = context(ours, ours / "client-nobody")
    assert b"is no user here" in stomp(one, nobody)
    assert stomp(one, nobody, b"login:guest\npasscode:guest\n").startswith(b"CONNECTED")
    assert stomp(one, guest, b"login:guest\npasscode:wrong\n").startswith(b"ERROR")
    for listener in (*LISTENERS, "peer"):
        clients = (ours / "client-guest", foreign, None)
        assert [admits(one, listener, context(ours, each)) for each in clients] == [True, False, False]


def test_relayed_client_keeps_its_certificate(make_cluster, tmp_path):
    ours = make(tmp_path, *NODES, "--client", "guest")
    settings = {"tls_client_certificates": LISTENERS, "tls_certificate_login": True}
    cluster = start(make_cluster(2, start=False, **settings), ours)
    guest, body = context(ours, ours / "client-guest"), bytes(range(256)) * 20_000
    with grpcs(cluster.nodes[0], ours, ours / "client-guest", timeout=60) as client:
        client.set_replicas("/", 1)
        wait_until(lambda: not client.nodes().pending and not client.nodes().vhosts[0].leaving, "the move")
        (holder,) = client.nodes().vhosts[0].nodes
    (relay,) = (node for node in cluster.nodes if node.name != holder)

    with amqp(relay, guest, pika.credentials.ExternalCredentials()) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("orders", durable=True)
        channel.basic_publish("", "orders", body)
        assert channel.basic_get("orders")[2] == body
    with grpcs(relay, ours, ours / "client-guest", timeout=60) as client:
        assert client.get_queue("orders").ready == 1
    assert http(relay, guest, "queues/%2F/orders")["name"] == "orders"
    assert stomp(relay, guest).startswith(b"CONNECTED")


def test_new_authority_is_taken_up_without_a_restart_and_bad_files_are_not(make_cluster, tmp_path):
    old, new = (make(tmp_path / name, "--node", "node1", "--client", "guest") for name in ("old", "new"))
    live = shutil.copytree(old, tmp_path / "live")
    (node,) = start(make_cluster(1, start=False, tls_client_certificates=LISTENERS), live).nodes
    before, after = (context(each, each / "client-guest") for each in (old, new))
    with pytest.raises(HTTPError, match="401"):  # A certificate is no login unless that is turned on.
        http(node, before, "whoami")

    with amqp(node, before, pika.PlainCredentials("guest", "guest")) as connection:
        shutil.copy(new / "node1.pem", live)
        wait_until(lambda: "is not the unencrypted PEM key" in node.log(), "a complaint")
        assert all(admits(node, listener, before) for listener in LISTENERS)

        for name in ("ca.pem", "node1.pem", "node1.key"):  # As an editor on Windows saves them.
            (live / name).write_bytes(BOM_UTF8 + (new / name).read_bytes().replace(b"\n", b"\r\n"))
        for listener in (*LISTENERS, "peer"):
            wait_until(lambda listener=listener: admits(node, listener, after), "the new certificate")
            assert not admits(node, listener, context(new, old / "client-guest"))
        connection.channel().queue_declare("still-open")

    with (
        grpcs(node, old, new / "client-guest", "guest:guest@") as client,
        pytest.raises(BrokerError) as refusal,
    ):
        client.status()
    assert refusal.value.code == Code.UNAVAILABLE
    assert "certificate" in refusal.value.text.lower()


def test_peer_with_a_certificate_of_another_authority_is_not_linked(make_cluster, tmp_path):
    ours, foreign = (make(tmp_path / name, *NODES) for name in ("ours", "foreign"))
    cluster = make_cluster(2, start=False, tls_listeners=["peer"], tls_ca_file=f"{ours}/ca.pem")
    for node, directory in zip(cluster.nodes, (ours, foreign), strict=True):
        node.settings |= {
            f"tls_{key}_file": f"{directory}/{node.name}.{end}"
            for key, end in (("cert", "pem"), ("key", "key"))
        }
    cluster.start()
    wait_until(lambda: "certificate verify failed" in cluster.nodes[0].log(), "the refusal")
    assert "linked with" not in cluster.nodes[0].log()

    for name in ("node2.pem", "node2.key"):
        shutil.copy(ours / name, foreign)
    cluster.wait_ready()


def test_renewal_keeps_the_authority_and_keys_are_private(tmp_path):
    first = {file.name: file.read_bytes() for file in make(tmp_path).iterdir()}
    second = {file.name: file.read_bytes() for file in make(tmp_path).iterdir()}
    assert {name for name in first if first[name] == second[name]} == {"ca.pem", "ca.key"}
    assert {file.stat().st_mode & 0o777 for file in tmp_path.glob("*.key")} == {0o600}


@pytest.mark.parametrize(
    "arguments", [("--node", "ca"), ("--node", "a=b:1"), ("--client", "../x"), ("--client", "x" * 65)]
)
def test_bad_name_makes_no_certificate(tmp_path, arguments):
    assert CliRunner().invoke(app, ["tls", str(tmp_path), *arguments]).exit_code == 2
    assert {file.name for file in tmp_path.iterdir()} == {"ca.pem", "ca.key"}


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (("absent", "node1.key", "ca.pem"), "cannot read tls_cert_file"),
        (("node1.key", "node1.key", "ca.pem"), "tls_cert_file .* no PEM"),
        (("node1.pem", "ca.key", "ca.pem"), "tls_key_file"),
        (("node1.pem", "node1.key", "ca.key"), "tls_ca_file"),
    ],
)
def test_wrong_file_is_named(tmp_path, files, named):
    make(tmp_path)
    with pytest.raises(TlsError, match=named):
        Certificates(*(str(tmp_path / file) for file in files))


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"KEY_FILE": ""}, "needs both"),
        ({"CLIENT_CERTIFICATES": "amqp"}, "set tls_ca_file"),
        ({"CLIENT_CERTIFICATES": "amqp", "LISTENERS": "grpc,peer"}, "not in tls_listeners"),
        ({"CERTIFICATE_LOGIN": "true"}, "tls_client_certificates"),
        ({"LISTENERS": "mqtt"}, "LEVERET_TLS_LISTENERS"),
    ],
)
def test_settings_that_would_protect_nothing_are_refused(settings, named):
    settings = {"CERT_FILE": "a", "KEY_FILE": "b"} | settings
    with pytest.raises(config.ConfigError, match=named):
        config.load(None, {f"LEVERET_TLS_{key}": value for key, value in settings.items()})
