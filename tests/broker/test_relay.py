"""Every protocol, through a node that has no replica of the virtual host."""

import io
import socket
from contextlib import closing
from itertools import islice

import aiohttp
import pika
import pytest

from leveret.client import BrokerError, Client, Code, Message
from leveret.server.local import LocalCluster
from tests.broker import test_tls as tls
from tests.cluster import declare, drain, publish, tracebacks, wait_until
from tests.management.api import Api
from tests.stomp.raw import frame, read_frame

BODIES = [bytes([n]) * 300_000 for n in range(20)]  # Many times a tunnel's window.


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A node without a replica, and the node that has the only one."""
    with LocalCluster(tmp_path_factory.mktemp("relay"), 2, port_offset=None) as cluster:
        with Client(cluster.url()) as client:
            client.set_replicas("/", 1)
            wait_until(lambda: (v := client.nodes().vhosts[0]).nodes == ["node1"] and not v.leaving)
        holder, edge = cluster.nodes
        wait_until(lambda: not (edge.data_dir / "groups" / "1").exists(), "the replica to go")
        yield edge, holder
        cluster.kill()
    assert not tracebacks(cluster)


def test_grpc_streams_calls_and_errors(pair):
    edge, holder = pair
    with Client(edge.url()) as client:
        client.declare_queue("grpc")
        client.send(*(Message("grpc", body) for body in BODIES))
        client.flush()
        with client.consume("grpc") as consumer:
            deliveries = list(islice(consumer, len(BODIES)))
            assert [delivery.body for delivery in deliveries] == BODIES
            consumer.ack(*deliveries[1:])
            consumer.flush()
        with pytest.raises(BrokerError, match="nowhere") as refusal:
            client.get_queue("nowhere")
        assert refusal.value.code == Code.NOT_FOUND
        [vhost] = client.status().vhosts
        assert (vhost.leader, vhost.members, vhost.problem) == ("node1", ["node1"], "")
    assert wait_until(lambda: drain(holder, "grpc")) == BODIES[:1]


def test_amqp_connection_keeps_its_user_and_ends_with_its_client(pair):
    edge, holder = pair
    with closing(pika.BlockingConnection(pika.URLParameters(edge.url("amqp")))) as connection:
        channel = connection.channel()
        channel.queue_declare("amqp", exclusive=True)
        channel.confirm_delivery()
        for body in BODIES:
            channel.basic_publish("", "amqp", body, pika.BasicProperties(user_id="guest"))
        deliveries = channel.consume("amqp", inactivity_timeout=30)
        assert [next(deliveries)[2] for _ in BODIES] == BODIES
    assert "amqp" not in [queue["name"] for queue in Api(holder.ports["http"]).get("queues")]


def stomp(node, *frames):
    client = socket.create_connection(("127.0.0.1", node.ports["stomp"]), timeout=30)
    client.sendall(b"".join([frame("CONNECT", accept_version="1.2"), *frames]))
    stream = client.makefile("rb")
    assert read_frame(stream).command == "CONNECTED"
    return client, stream


def test_stomp_frames_sent_behind_connect_count_once_and_the_address_is_the_clients(pair):
    edge, holder = pair
    client, stream = stomp(edge, frame("SEND", body=b"early", destination="/queue/stomp", receipt="1"))
    with client, stream:
        assert read_frame(stream).command == "RECEIPT"
        [seen] = [
            each
            for each in Api(holder.ports["http"]).get("connections")
            if each["protocol"].startswith("STOMP")
        ]
        assert seen["node"].endswith("node1")
        assert seen["name"] == f"127.0.0.1:{client.getsockname()[1]} -> {edge.address('stomp')}"
    wait_until(
        lambda: not Api(holder.ports["http"]).get("connections"), "the connection to end with its client"
    )
    assert drain(holder, "stomp") == [b"early"]


def test_grpc_request_over_the_limit_fails_alone(pair):
    edge, _ = pair
    with Client(edge.url()) as client:
        client.declare_queue("limit")
        _, large, _ = [client.send(Message("limit", body)) for body in (b"a", bytes(18 << 20), b"b")]
        with pytest.raises(BrokerError, match="too large"):
            client.wait(large)
    assert drain(edge, "limit") == [b"a", b"b"]


def test_client_that_does_not_read_holds_up_no_other(pair):
    edge, _ = pair
    declare(edge, "unread")
    for _ in range(8):
        publish(edge, "unread", BODIES)
    client, stream = stomp(edge, frame("SUBSCRIBE", id="1", destination="/amq/queue/unread", ack="client"))
    with client, stream:
        declare(edge, "other")
        publish(edge, "other", [b"passes"])
        assert drain(edge, "other") == [b"passes"]
        assert [read_frame(stream).body for _ in range(8 * len(BODIES))] == 8 * BODIES


async def test_stomp_over_websocket(pair):
    edge, holder = pair
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(f"http://{edge.address('http')}/ws") as ws,
    ):
        for request, answer in (
            (frame("CONNECT", accept_version="1.2"), "CONNECTED"),
            (frame("SEND", body=b"web", destination="/queue/web", receipt="1"), "RECEIPT"),
        ):
            await ws.send_bytes(request)
            assert read_frame(io.BytesIO((await ws.receive_str(timeout=30)).encode())).command == answer
    assert drain(holder, "web") == [b"web"]


def test_http_request_about_the_virtual_host(pair):
    edge, _ = pair
    api = Api(edge.ports["http"])
    api.put("queues/%2F/http", durable=True)
    message = {"properties": {}, "routing_key": "http", "payload": "hello", "payload_encoding": "string"}
    assert api.ok("POST", "exchanges/%2F/amq.default/publish", message) == {"routed": True}
    assert api.get("queues/%2F/http")["messages"] == 1
    assert api.status("GET", "queues/%2F/nowhere") == 404


def test_client_is_closed_when_the_serving_node_dies(pair):
    edge, holder = pair
    client, stream = stomp(edge)
    with client, stream:
        holder.kill()
        assert read_frame(stream) is None
    holder.start()
    holder.wait_ready()


def test_certificate_names_the_user_on_the_serving_node(make_cluster, tmp_path):
    files = tls.make(tmp_path / "tls", *tls.NODES, "--client", "guest")
    settings = {"tls_client_certificates": tls.LISTENERS, "tls_certificate_login": True}
    _, edge = tls.start(make_cluster(2, start=False, **settings), files).nodes
    guest = tls.context(files, files / "client-guest")
    certificate = f"ca={files}/ca.pem&cert={files}/client-guest.pem&key={files}/client-guest.key"
    with Client(f"grpcs://{edge.address()}?{certificate}") as client:
        client.set_replicas("/", 1)
        wait_until(lambda: not (edge.data_dir / "groups" / "1").exists(), "the replica to go")
        with tls.amqp(edge, guest, pika.credentials.ExternalCredentials()) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            channel.queue_declare("orders", durable=True)
            channel.basic_publish("", "orders", b"".join(BODIES), pika.BasicProperties(user_id="guest"))
        assert tls.http(edge, guest, "queues/%2F/orders")["messages"] == 1
        assert tls.stomp(edge, guest).startswith(b"CONNECTED")
        assert [delivery.body for delivery in client.pull("orders")] == [b"".join(BODIES)]
