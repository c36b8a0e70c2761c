"""Misspelt settings, lookaround and "never" values, through HTTP, gRPC and AMQP."""

import pika
import pytest

from leveret.client import Client
from leveret.model.errors import BrokerError

NOT_AMQ = r"^(?!amq\.).*"


@pytest.fixture
def client(single, vhost):
    with Client(f"grpc://guest:guest@{single.nodes[0].address()}/{vhost}") as client:
        yield client


def make_policy(definition):
    return {"pattern": ".", "definition": definition}


@pytest.mark.parametrize(
    ("kind", "body", "nearest"),
    [
        ("policies", make_policy({"dead-leter-exchange": "e"}), "dead-letter-exchange"),
        ("policies", make_policy({"x-max-age": "1h"}), "max-age"),
        ("policies", make_policy({"expires": 5}) | {"apply_to": "streams"}, "apply-to"),
        ("operator-policies", make_policy({"maxLength": 5}), "max-length"),
        ("queues", {"arguments": {"x-dead-leter-exchange": "e"}}, "x-dead-letter-exchange"),
        ("queues", {"argumnets": {"x-max-length": 5}}, "arguments"),
        ("exchanges", {"arguments": {"x-alternate-exchange": "e"}}, "alternate-exchange"),
    ],
)
def test_http_refuses_a_misspelt_setting(api, vhost, kind, body, nearest):
    answer = api.send("PUT", f"{kind}/{vhost}/name", body)
    assert answer.status == 400
    assert f"did you mean {nearest}?" in answer.body["reason"]
    assert api.status("GET", f"{kind}/{vhost}/name") == 404


@pytest.mark.parametrize("key", ["queue-type", "max-priority", "hash-header"])
def test_policy_with_a_key_that_only_a_declaration_can_set_is_refused(api, vhost, key):
    answer = api.send("PUT", f"policies/{vhost}/p", make_policy({key: 5}))
    assert answer.status == 400
    assert f"a policy cannot set {key}" in answer.body["reason"]


def test_python_client_refuses_a_misspelt_setting(client, vhost):
    client.declare_queue("q")
    policy = {"vhost": vhost, "name": "p", "pattern": ".", "arguments": {"message-tll": 5}}
    calls = {
        "x-dead-letter-exchange": lambda: client.declare_queue("r", arguments={"x-dead-leter-exchange": "e"}),
        "x-max-length": lambda: client.update_queue("q", {"x-max-lenght": 5}),
        "hash-header": lambda: client.declare_exchange("e", arguments={"hash_header": "n"}),
        "x-match": lambda: client.bind("amq.headers", "q", match={"x-mach": "any"}),
        "x-stream-offset": lambda: client.consume("q", arguments={"x-stream-ofset": 0}).__enter__(),
        "message-ttl": lambda: client.administer("SetPolicy", **policy),
    }
    for nearest, call in calls.items():
        with pytest.raises(BrokerError, match=f"did you mean {nearest}\\?"):
            call()


def test_rabbitmqs_keys_and_unrelated_arguments_are_accepted(api, vhost):
    names = [
        "x-queue-mode",
        "x-dead-letter-strategy",
        "x-max-in-memory-length",
        "x-quorum-initial-group-size",
    ]
    names += ["x-max-retries", "x-message-deduplication", "x-queue-name", "x-ha-policy", "owner"]
    api.put(f"queues/{vhost}/q", arguments=dict.fromkeys(names, "value"), node="node1")
    keys = ["ha-mode", "ha-sync-batch-size", "federation-upstream-set", "dead-letter-strategy"]
    api.put(f"policies/{vhost}/p", **make_policy(dict.fromkeys(keys, "value")))


def test_amqp_accepts_a_misspelt_argument_and_an_update_removes_it(single, client, vhost):
    with pika.BlockingConnection(
        pika.ConnectionParameters("127.0.0.1", single.nodes[0].ports["amqp"], vhost)
    ) as amqp:
        amqp.channel().queue_declare("q", durable=True, arguments={"x-max-lenght": 5})
    updated = client.update_queue("q", {"x-max-lenght": None, "x-max-length": 5})
    assert list(updated.arguments) == ["x-max-length"]


def test_import_keeps_a_queue_with_a_misspelt_argument_and_reports_it(api, vhost):
    queue = {"name": "q", "vhost": vhost, "arguments": {"x-max-lenght": 5}}
    (line,) = api.send("POST", "definitions", {"queues": [queue]}).body["not_imported"]
    assert "did you mean x-max-length?" in line
    assert api.get(f"queues/{vhost}/q")["arguments"] == {"x-max-lenght": 5}


def test_lookaround_works_in_policies_and_list_filters(api, vhost):
    api.put(f"policies/{vhost}/p", pattern=NOT_AMQ, definition={"alternate-exchange": "other"})
    api.put(f"exchanges/{vhost}/shop")
    assert [row["name"] for row in api.get(f"exchanges/{vhost}") if row["policy"]] == ["shop"]
    rows = api.get(f"exchanges/{vhost}?use_regex=true&name=^(?!AMQ).")
    assert [row["name"] for row in rows] == ["shop"]


def test_lookaround_works_in_permissions_and_topic_permissions(api, vhost):
    user = api.add_user(vhost, "management", vhost, "^(?!secret)")
    assert [user.status("PUT", f"queues/{vhost}/{name}", {}) for name in ("open", "secret")] == [201, 401]
    api.put(f"topic-permissions/{vhost}/{vhost}", exchange="amq.topic", write="^(?!{username})", read="")
    statuses = [
        user.status("POST", f"exchanges/{vhost}/amq.topic/publish", {"routing_key": key, "payload": ""})
        for key in ("other", vhost)
    ]
    assert statuses == [200, 401]
    api.ok("DELETE", f"users/{vhost}")


def test_exchange_name_sent_as_bytes_needs_the_write_permission(api, single, vhost):
    api.add_user(vhost, "", vhost, "^own")
    with Client(f"grpc://{vhost}:secret@{single.nodes[0].address()}/{vhost}") as client:
        with pytest.raises(BrokerError, match="no write permission for exchange 'other'"):
            client.declare_queue("own", arguments={"x-dead-letter-exchange": b"other"})
        with pytest.raises(BrokerError, match="no write permission for exchange 'other'"):
            client.declare_exchange("own", arguments={"alternate-exchange": b"other"})
    api.ok("DELETE", f"users/{vhost}")


def test_values_written_for_never_are_accepted(api, client, vhost):
    arguments = {"x-max-age": "100Y", "x-consumer-timeout": 2**63 - 1, "x-max-length-bytes": 2**64 - 1}
    api.put(f"queues/{vhost}/q", arguments=arguments)
    client.publish("q", b"one")
    assert [delivery.body for delivery in client.pull("q", hold=10**12)] == [b"one"]
