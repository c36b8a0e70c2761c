"""Every operation of every protocol: with no right, the wrong one, the right one, and from elsewhere."""

import re
from contextlib import suppress

import grpc
import pika
import pytest

from leveret.management.api import ROUTES
from leveret.server.local import LocalCluster
from tests.broker.tenants import METHODS, PASSWORD, RefusedError, Tenant
from tests.cluster import tracebacks
from tests.stomp.raw import frame

RIGHTS = ("configure", "write", "read")
ALL = dict.fromkeys(RIGHTS, ".*")
DEFAULT, MADE = r"amq\.default", "stomp-subscription-.*"
TO_X = [{"exchange": "x", "routing_key": "k", "body": b"m"}]
TO_Q = [{"routing_key": "q", "body": b"m"}]
DEAD = {"x-dead-letter-exchange": {"string_value": "x"}}
ALTERNATE = {"alternate-exchange": {"string_value": "x"}}
READY = {"queue": "q", "state": "ready"}
IN_T = {"transaction": "t"}
FROM_X = [{"source": "x", "routing_key": "k"}]
ONE = {"max-length": {"int_value": 1}}
ABSENT = {"user": "absent", "vhost": "ours"}
QUEUE, EXCHANGE = "queues/{vhost}/q", "exchanges/{vhost}/x"


def on(protocol):
    return lambda *arguments, **options: (protocol, arguments, options)


rpc, amqp, stomp, http = map(on, ("grpc", "amqp", "stomp", "http"))


def send(destination, **more):
    return frame("SEND", destination=destination, **more)


def subscribe(destination):
    return frame("SUBSCRIBE", destination=destination, id="1", ack="client")


# The virtual host has the queue q, with one message held and one ready, and the topic exchanges x and y.
# Each row: the rights that are needed, the topic right on the key "k" of x if any, and the operations.
TABLE = [
    ("configure new", "", [
        rpc("DeclareQueue", name="new"),
        rpc("DeclareExchange", name="new", type="direct"),
        amqp("queue_declare", "new"),
        amqp("exchange_declare", "new"),
        http("PUT", "queues/{vhost}/new"),
        http("PUT", "exchanges/{vhost}/new", type="direct"),
    ]),
    ("configure new, read new, write x", "", [
        rpc("DeclareQueue", name="new", arguments=DEAD),
        rpc("DeclareExchange", name="new", type="direct", arguments=ALTERNATE),
        amqp("queue_declare", "new", arguments={"x-dead-letter-exchange": "x"}),
        amqp("exchange_declare", "new", arguments={"alternate-exchange": "x"}),
        http("PUT", "queues/{vhost}/new", arguments={"x-dead-letter-exchange": "x"}),
        http("PUT", "exchanges/{vhost}/new", type="direct", arguments={"alternate-exchange": "x"}),
    ]),
    ("configure q", "", [
        rpc("UpdateQueue", name="q", paused=True),
        rpc("DeleteQueue", name="q"),
        amqp("queue_delete", "q"),
        http("PATCH", QUEUE, paused=True),
        http("DELETE", QUEUE),
    ]),
    ("configure q, read q, write x", "", [
        rpc("UpdateQueue", name="q", arguments=DEAD),
        http("PATCH", QUEUE, arguments={"x-dead-letter-exchange": "x"}),
    ]),
    ("configure x", "", [
        rpc("DeleteExchange", name="x"),
        amqp("exchange_delete", "x"),
        http("DELETE", EXCHANGE),
    ]),
    ("write q, read x", "read", [
        rpc("Bind", source="x", queue="q", routing_key="k"),
        rpc("Unbind", source="x", queue="q", routing_key="k"),
        amqp("queue_bind", "q", "x", "k"),
        amqp("queue_unbind", "q", "x", "k"),
        http("POST", "bindings/{vhost}/e/x/q/q", routing_key="k"),
        http("DELETE", "bindings/{vhost}/e/x/q/q/k"),
    ]),
    ("write y, read x", "read", [
        rpc("Bind", source="x", exchange="y", routing_key="k"),
        rpc("Unbind", source="x", exchange="y", routing_key="k"),
        amqp("exchange_bind", "y", "x", "k"),
        amqp("exchange_unbind", "y", "x", "k"),
        http("POST", "bindings/{vhost}/e/x/e/y", routing_key="k"),
        http("DELETE", "bindings/{vhost}/e/x/e/y/k"),
    ]),
    ("write x", "write", [
        rpc("Publish", messages=TO_X),
        rpc("Publish", messages=TO_X, atomic=True),
        rpc("PublishStream", messages=TO_X),
        amqp("basic_publish", "x", "k", b"m"),
        amqp("basic_publish", "x", "k", b"m", transaction=True),
        amqp("basic_publish", "x", "other", b"m", pika.BasicProperties(headers={"CC": ["k"]})),
        amqp("basic_publish", "x", "other", b"m", pika.BasicProperties(headers={"BCC": ["k"]})),
        stomp(send("/exchange/x/k")),
        stomp(frame("BEGIN", **IN_T), send("/exchange/x/k", **IN_T), frame("COMMIT", **IN_T)),
        http("POST", f"{EXCHANGE}/publish", routing_key="k", payload="m"),
    ]),
    (f"write {DEFAULT}", "", [
        rpc("Publish", messages=TO_Q),
        amqp("basic_publish", "", "q", b"m"),
        stomp(send("/amq/queue/q")),
        stomp(send("/queue/q")),
        http("POST", "exchanges/{vhost}/amq.default/publish", routing_key="q", payload="m"),
    ]),
    (r"write amq\.topic", "", [stomp(send("/topic/k"))]),
    ("read q", "", [
        rpc("Consume", subscribe={"queue": "q"}),
        rpc("Pull", queue="q"),
        rpc("PurgeQueue", name="q"),
        rpc("Browse", queue="q"),
        rpc("Discard", **READY),
        rpc("Release", queue="q", ids=[0]),
        rpc("Rewind", queue="q", position={"string_value": "first"}),
        amqp("basic_consume", "q", lambda *_: None),
        amqp("basic_get", "q"),
        amqp("queue_purge", "q"),
        stomp(subscribe("/amq/queue/q")),
        stomp(subscribe("/queue/q")),
        http("POST", f"{QUEUE}/get", count=1, ackmode="ack_requeue_false", encoding="auto"),
        http("GET", f"{QUEUE}/messages"),
        http("DELETE", f"{QUEUE}/contents"),
        http("POST", f"{QUEUE}/discard", state="ready"),
        http("POST", f"{QUEUE}/release", ids=[0]),
        http("POST", f"{QUEUE}/rewind", offset=0),
    ]),
    (f"read q, write {DEFAULT}", "", [
        rpc("Redrive", messages={"queue": "q", "state": "parked"}),
        http("POST", f"{QUEUE}/redrive", state="parked"),
    ]),
    ("configure new, read new", "", [stomp(subscribe("/queue/new"))]),
    ("configure new, read new, write new, read x", "read", [
        rpc("Consume", subscribe={"declare": {"name": "new"}, "bindings": FROM_X}),
    ]),
    (f"configure {MADE}, read {MADE}, write {MADE}, read x", "read", [stomp(subscribe("/exchange/x/k"))]),
    ("", "", [  # Any user of the virtual host may look.
        rpc("GetQueue", name="q"),
        rpc("ListQueues"),
        rpc("ListExchanges"),
        rpc("ListBindings"),
        amqp("queue_declare", "q", passive=True),
        amqp("exchange_declare", "x", passive=True),
        stomp(),
        http("GET", QUEUE),
        http("POST", f"{EXCHANGE}/route", routing_key="k"),
    ]),
]  # fmt: skip
CASES = [
    pytest.param(
        needs, topic, each, id=f"{each[0]} {each[1][:2] if each[0] != 'stomp' else ''} {row}.{place}"
    )
    for row, (needs, topic, operations) in enumerate(TABLE)
    for place, each in enumerate(operations)
]

# The least tag for each call that needs one, and a request that harms nothing.
TAGGED = {
    "management": {
        "ListVhosts": {},
        "ListPolicies": {"name": "ours"},
        "ListConnections": {},
        "CloseConnections": {"name": "absent"},
    },
    "policymaker": {
        "SetPolicy": {"vhost": "ours", "name": "p", "pattern": "^none$", "arguments": ONE},
        "DeletePolicy": {"vhost": "ours", "name": "p"},
    },
    "administrator": {
        **{name: {"name": "scratch"} for name in ("CreateVhost", "DeleteVhost", "DeleteUser")},
        "SetUser": {"name": "scratch", "password": ""},
        **{name: {"name": "absent"} for name in ("DrainNode", "ResumeNode", "RemoveNode")},
        **{name: {} for name in ("ListUsers", "ListLimits", "ExportDefinitions")},
        **dict.fromkeys(("SetPermission", "DeletePermission"), ABSENT),
        **dict.fromkeys(("SetTopicPermission", "DeleteTopicPermission"), ABSENT | {"exchange": "x"}),
        "GetVhost": {"name": "ours"},
        "SetVhostProtection": {"vhost": "ours"},
        "LimitQueues": {"vhost": "ours"},
        "SetLimit": {"vhost": "ours", "name": "max-connections"},
        "ImportDefinitions": {"json": b"{}", "dry_run": True},
        "AddNode": {"name": "node1"},
        "ReplaceNode": {"name": "absent", "successor": {"name": "node1"}},
        "SetReplicas": {"vhost": "absent", "count": 3},
        "Backup": {"vhost": "absent"},
        "SkipEntry": {"vhost": "absent", "index": 1},
        "Status": {"audit": True},
    },
}  # fmt: skip
HOLDERS = {
    "management": {"management", "policymaker", "monitoring", "administrator"},
    "policymaker": {"policymaker", "administrator"},
    "monitoring": {"monitoring", "administrator"},
    "administrator": {"administrator"},
}
TAGS = ("untagged", *HOLDERS)


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("rights"), 1, port_offset=None) as cluster:
        admin = Tenant(cluster.nodes[0], "guest", "ours")
        for vhost in ("ours", "theirs"):
            admin.grpc("CreateVhost", name=vhost)
        users = {"ann": "management", "outsider": "policymaker"} | {tag: tag for tag in TAGS}
        for name, tag in users.items():
            admin.grpc("SetUser", name=name, password=PASSWORD, tags=[tag], set_tags=True)
            admin.grpc("SetPermission", user=name, vhost="theirs" if name == "outsider" else "ours", **ALL)
        yield admin
    assert not tracebacks(cluster)


def furnish(admin):
    for name in ("q", "new"):
        admin.grpc("DeleteQueue", name=name)
    admin.grpc("DeleteExchange", name="new")
    admin.grpc("DeclareQueue", name="q", arguments={"x-max-age": {"string_value": "1h"}})
    for name in ("y", "x"):
        admin.grpc("DeclareExchange", name=name, type="topic")
    for destination in ({"queue": "q"}, {"exchange": "y"}):
        admin.grpc("Bind", source="x", routing_key="k", **destination)
    admin.grpc("Publish", messages=TO_Q * 2)
    return admin.grpc("Pull", queue="q", hold_ms=600_000)


def state(admin):
    """Without "new" and STOMP's own queues, which an operation of several steps may have been let to make."""
    queue = admin.grpc("GetQueue", name="q")
    exchanges = [each.name for each in admin.grpc("ListExchanges").exchanges]
    return (
        queue.ready,
        queue.held,
        queue.paused,
        dict(queue.arguments),
        exchanges,
        admin.grpc("ListBindings"),
    )


def attempt(tenant, operation):
    protocol, arguments, options = operation
    answer = getattr(tenant, protocol)(*arguments, **options)
    assert protocol != "http" or answer.status < 300, answer.body


def refused(call, *arguments, **options):
    """Any answer but a refusal, an error too, shows that the caller was let in."""
    try:
        with suppress(grpc.RpcError):
            call(*arguments, **options)
    except RefusedError:
        return True
    return False


@pytest.mark.parametrize(("needs", "topic", "operation"), CASES)
def test_operation_needs_its_rights_and_no_others(admin, needs, topic, operation):
    def grant(rights, **more):
        patterns = {r: "|".join(f"^{name}$" for right, name in rights if right == r) for r in RIGHTS}
        admin.grpc("SetPermission", user="ann", vhost="ours", **patterns | more)

    def grant_topic(**patterns):
        admin.grpc("SetTopicPermission", user="ann", vhost="ours", exchange="x", **patterns)

    needed = [tuple(need.split()) for need in needs.split(", ") if need]
    ann, outsider = Tenant(admin.node, "ann", "ours"), Tenant(admin.node, "outsider", "ours")
    furnish(admin)
    before = state(admin)
    grant_topic(write=".*", read=".*")

    assert refused(attempt, outsider, operation), "with every right in another virtual host"
    if needed:
        grant([])
        assert refused(attempt, ann, operation), "with no right"
    for missing in needed:
        others = [need for need in needed if need != missing]
        grant([*others, (missing[0], "another")], **{right: ".*" for right in RIGHTS if right != missing[0]})
        assert refused(attempt, ann, operation), f"with every right but {missing}"
    grant(needed)
    if topic:
        grant_topic(**{"write": ".*", "read": ".*", topic: "^other$"})
        assert refused(attempt, ann, operation), "with the wrong topic right"
    assert state(admin) == before

    grant_topic(**{topic: "^(k|other)$"} if topic else {})
    attempt(ann, operation)


def test_same_names_in_another_virtual_host_are_other_things(admin):
    furnish(admin)
    before, outsider = state(admin), Tenant(admin.node, "outsider", "theirs")
    for case in CASES:
        with suppress(AssertionError, grpc.RpcError):  # Most find nothing there.
            attempt(outsider, case.values[2])
    assert state(admin) == before


@pytest.mark.parametrize(
    ("user", "vhost"), [("untagged", "ours"), ("outsider", "theirs"), ("guest", "theirs")]
)
def test_deliveries_are_settled_only_by_their_user_in_their_virtual_host(admin, user, vhost):
    pulled = furnish(admin)
    held = {"session": pulled.session, "tags": [pulled.deliveries[0].tag]}
    for method, fields in (
        ("Settle", {"session": pulled.session, "settlements": [{"tags": held["tags"]}]}),
        ("Extend", held | {"hold_ms": 1}),
        ("Publish", {"acks": [held], "atomic": True}),
    ):
        with pytest.raises(grpc.RpcError):
            Tenant(admin.node, user, vhost).open(method, **fields)
    assert admin.grpc("GetQueue", name="q").held == 1
    admin.grpc("Settle", session=pulled.session, settlements=[{"tags": held["tags"]}])


@pytest.mark.parametrize(
    ("role", "method"), [(role, method) for role, calls in TAGGED.items() for method in calls]
)
def test_call_needs_its_tag(admin, role, method):
    fields = TAGGED[role][method]
    admitted = {tag for tag in TAGS if not refused(Tenant(admin.node, tag, "ours").grpc, method, **fields)}
    assert admitted == HOLDERS[role]
    if "ours" in fields.values():
        assert refused(Tenant(admin.node, "outsider", "theirs").grpc, method, **fields)


def test_tables_have_every_call():
    tried = {case.values[2][1][0] for case in CASES if case.values[2][0] == "grpc"} | {"Settle", "Extend"}
    assert METHODS.keys() - tried - {name for calls in TAGGED.values() for name in calls} == {"ListNodes"}


def role_of(route):
    path, changes = route.path.removeprefix("/api/"), route.method != "GET"
    if re.search("^users|^user-limits|permissions|definitions|^all-configuration", path):
        return "administrator"
    if changes and re.match("vhosts|vhost-limits|operator-policies", path):
        return "administrator"
    if "parameters" in path or (changes and path.startswith("policies")):
        return "policymaker"
    return "monitoring" if re.match("nodes|cluster$", path) else "management"


def test_every_http_route_needs_its_tag_and_its_virtual_host(admin):
    loose = {"pattern": "^none$", "definition": {"max-length": 1}, "value": -1, "type": "direct"}
    loose |= {"routing_key": "k", "payload": "m", "count": 1, "ackmode": "ack_requeue_false"}
    strict = {"redrive": {}, "discard": {}, "release": {"ids": [0]}, "rewind": {"offset": 0}}
    wrong = []
    for route in ROUTES:
        body = {"paused": True} if route.method == "PATCH" else strict.get(route.path.split("/")[-1], loose)
        names = {"vhost": "ours", "kind": "q", "limit": "max-connections", "user": "absent"}
        url = re.sub(r"\{(\w+)[^}]*\}", lambda found, names=names: names.get(found[1], "absent"), route.path)
        if "{vhost}" in route.path and not refused(
            Tenant(admin.node, "outsider", "").http, route.method, url, **body
        ):
            wrong.append((route.method, route.path, "outsider"))
        if route.method != "GET" and route.path == "/api/vhosts/{vhost}":
            url = "/api/vhosts/scratch"
        expected = (
            HOLDERS[role_of(route)] if "username" not in url or route.method == "GET" else {"administrator"}
        )
        admitted = {
            tag for tag in TAGS if not refused(Tenant(admin.node, tag, "").http, route.method, url, **body)
        }
        if admitted != expected:
            wrong.append((route.method, route.path, admitted))
    assert not wrong, "\n".join(map(str, wrong))
