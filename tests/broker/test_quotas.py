"""Limits, and rights that end, on connections to different nodes."""

import subprocess
import sys
import uuid

import grpc
import pika
import pytest

from tests.broker.tenants import PASSWORD, RefusedError, Tenant
from tests.cluster import wait_until
from tests.stomp.raw import frame, read_frame

ALL = {"configure": ".*", "write": ".*", "read": ".*"}


class Team:
    """A virtual host with the queue q, and its user, who has the same name, on each node."""

    def __init__(self, cluster):
        self.name = uuid.uuid4().hex
        self.admins = [Tenant(node, "guest", self.name) for node in cluster.nodes]
        self.users = [Tenant(node, self.name, self.name) for node in cluster.nodes]
        self.change("CreateVhost", name=self.name)
        self.change("SetUser", name=self.name, password=PASSWORD)
        self.change("SetPermission", user=self.name, vhost=self.name, **ALL)
        self.change("DeclareQueue", name="q")

    def change(self, method, /, **fields):
        self.admins[0].grpc(method, **fields)
        for admin in self.admins:
            admin.grpc("ListVhosts")  # This brings the node's catalog up to date.

    def queue(self):
        return self.admins[0].grpc("GetQueue", name="q")


@pytest.fixture
def team(trio):
    yield (team := Team(trio))
    team.admins[0].grpc("DeleteVhost", name=team.name)


def stomp_greeting(user):
    with user.stomp_connection() as raw:
        return read_frame(raw.stream)


@pytest.mark.parametrize("owner", ["user", "vhost"])
def test_connection_limit_counts_all_nodes_and_protocols(team, owner):
    one, two, three = team.users
    limit = {owner: team.name, "name": "max-connections"}
    team.change("SetLimit", value=2, **limit)
    with one.amqp_connection():
        stream = two.open("Consume", subscribe={"queue": "q"})
        stream.read()
        assert b"has reached its max-connections, 2" in stomp_greeting(three).body
        with pytest.raises(pika.exceptions.ProbableAccessDeniedError, match="max-connections"):
            one.amqp_connection()
        with pytest.raises(grpc.RpcError, match="max-connections"):
            three.grpc("Consume", subscribe={"queue": "q"})
        three.grpc("GetQueue", name="q")  # A single request takes no place.

        stream.cancel()
        wait_until(lambda: stomp_greeting(three).command == "CONNECTED", "the freed place")
        team.change("SetLimit", value=0, **limit)
        with pytest.raises(grpc.RpcError, match="max-connections"):
            three.grpc("GetQueue", name="q")
        team.change("SetLimit", **limit)
        assert stomp_greeting(three).command == "CONNECTED"


def test_channel_limit_counts_all_of_a_users_connections(team):
    team.change("SetLimit", user=team.name, name="max-channels", value=2)
    with team.users[0].amqp_connection() as first:
        first.channel()
        first.channel().close()
        second = team.users[1].amqp_connection()
        second.channel()
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match=r"530.*max-channels, 2"):
            second.channel()


@pytest.mark.parametrize("loss", ["read", "vhost", "user"])
def test_consumers_end_with_their_right_and_their_messages_return(team, loss):
    one, two, three = team.users
    channel = one.amqp_connection().channel()
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume("q", lambda *_: None)
    stream = two.open("Consume", subscribe={"queue": "q", "prefetch": 1})
    with three.stomp_connection() as raw:
        raw.socket.sendall(frame("SUBSCRIBE", destination="/queue/q", id="1", ack="client", prefetch_count=1))
        team.change("Publish", messages=[{"routing_key": "q"}] * 3)
        wait_until(lambda: team.queue().held == 3, "the deliveries")
        names = {"user": team.name, "vhost": team.name}
        team.change("SetPermission", read="^q$", **names)
        assert team.queue().consumers == 3

        if loss == "user":
            team.change("DeleteUser", name=team.name)
        else:
            team.change("SetPermission" if loss == "read" else "DeletePermission", write=".*", **names)
        reason = "no read permission" if loss == "read" else "no access"
        assert reason in list(iter(lambda: read_frame(raw.stream), None))[-1].body.decode()
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match=reason):
        channel.start_consuming()
    with pytest.raises(grpc.RpcError, match=reason):
        list(stream.call)
    stream.cancel()
    wait_until(lambda: (team.queue().consumers, team.queue().ready) == (0, 3), "the messages")


def test_topic_permission_reaches_an_open_channel_and_only_topic_exchanges(team):
    user, names = team.users[1], {"user": team.name, "vhost": team.name}
    with user.amqp_connection() as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.basic_publish("amq.topic", "others.news", b"")
        for exchange in ("amq.topic", "amq.direct"):
            team.change("SetTopicPermission", exchange=exchange, write=r"^{username}\.", **names)
        channel.basic_publish("amq.topic", f"{team.name}.news", b"")
        channel.basic_publish("amq.direct", "others.news", b"")
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match=r"403.*others\.news"):
            channel.basic_publish("amq.topic", "others.news", b"")

    team.change("Bind", source="amq.topic", queue="q", routing_key="#")
    batch = [{"exchange": "amq.topic", "routing_key": key} for key in ("others.news", f"{team.name}.news")]
    with pytest.raises(RefusedError):
        user.grpc("Publish", messages=batch)
    assert team.queue().ready == 1
    team.change("DeleteTopicPermission", **names)
    user.grpc("Publish", messages=batch)


def test_limits_and_topic_permissions_outlive_a_restart_but_not_their_virtual_host(make_cluster):
    cluster = make_cluster(1)
    team = Team(cluster)

    def leveret(*arguments):
        command = [sys.executable, "-c", "from leveret.cli import main; main()", *arguments]
        return subprocess.check_output([*command, "--url", cluster.url()], text=True)

    leveret("limit", "set", "max-connections", "71", "--vhost", team.name)
    leveret("permission", "set-topic", team.name, team.name, "logs", "--write", "^mine")
    cluster.stop()
    cluster.start()
    cluster.wait_ready()
    assert "max-connections" in leveret("limit", "list")
    assert "^mine" in leveret("permission", "list-topics")

    for method in ("DeleteVhost", "CreateVhost"):
        team.change(method, name=team.name)
    assert not team.admins[0].grpc("ListLimits").limits
    assert not any(user.topic_permissions for user in team.admins[0].grpc("ListUsers").users)
