import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from tests.rpc.api import GUEST, METHODS, basic, fails


def test_queue_is_declared_once_and_the_same(apis):
    settings = {"name": "limited", "arguments": {"x-max-length": {"int_value": 5}}}
    assert (
        apis[0].DeclareQueue(**settings)
        == apis[1].DeclareQueue(**settings)
        == apis[2].GetQueue(name="limited")
    )
    assert apis[0].GetQueue(name="limited").arguments["x-max-length"].int_value == 5
    with fails("FAILED_PRECONDITION", "CONFLICT", "x-max-length"):
        apis[0].DeclareQueue(name="limited")
    with fails("INVALID_ARGUMENT", "INVALID", "Consume"):
        apis[0].DeclareQueue(name="private", exclusive=True)
    assert apis[0].DeclareQueue().name.startswith("amq.gen-")


def test_purge_and_delete_say_what_they_discard(api, queue):
    api.fill(queue, b"a", b"b")
    with fails("FAILED_PRECONDITION", "CONFLICT"):
        api.DeleteQueue(name=queue, if_empty=True)
    assert api.PurgeQueue(name=queue).messages == 2
    api.fill(queue, b"c")
    assert [api.DeleteQueue(name=queue).messages for _ in range(2)] == [1, 0]
    with fails("NOT_FOUND", "NOT_FOUND", queue):
        api.GetQueue(name=queue)


def test_bindings_route_until_removed(api, queue):
    front, back = f"{queue}-front", f"{queue}-back"
    api.DeclareExchange(name=front)
    api.DeclareExchange(name=back, type="headers", internal=True)
    match = {"source": back, "queue": queue, "arguments": {"n": {"int_value": 1}, "ok": {"bool_value": True}}}
    api.Bind(source=front, exchange=back, routing_key="k")
    api.Bind(**match)
    headers = {"n": {"int8_value": 1}, "ok": {"bool_value": True}}
    message = {"exchange": front, "routing_key": "k", "body": b"x", "properties": {"headers": headers}}
    api.Publish(messages=[message])
    assert api.drain(queue) == [b"x"]

    types = {each.name: each.type for each in api.ListExchanges().exchanges}
    assert (types[front], types[back]) == ("direct", "headers")
    listed = [b for b in api.ListBindings().bindings if b.source in (front, back)]
    assert [(b.source, b.queue, b.exchange) for b in listed] == [(back, queue, ""), (front, "", back)]

    api.Unbind(**match)
    with fails("FAILED_PRECONDITION", "UNROUTABLE"):
        api.Publish(messages=[message])
    api.DeleteExchange(name=front)
    with fails("NOT_FOUND", "NOT_FOUND", front):
        api.Publish(messages=[message])


def test_long_list_comes_in_pages(api, queue):
    filler = {"note": {"string_value": "x" * 60_000}}
    keys = [f"{n:03}" for n in range(80)]
    for key in keys:
        api.Bind(source="amq.direct", queue=queue, routing_key=key, arguments=filler)
    pages = [api.ListBindings()]
    while pages[-1].next_page:
        pages.append(api.ListBindings(page=pages[-1].next_page))
    api.DeleteQueue(name=queue)
    assert len(pages) > 1
    assert [b.routing_key for page in pages for b in page.bindings if b.queue == queue] == keys


@pytest.mark.parametrize("method", METHODS)
def test_every_call_needs_a_login(api, method):
    with fails("UNAUTHENTICATED", "LOGIN_REFUSED", "authorization"):
        getattr(api, method)(metadata=()).finish()


@pytest.mark.parametrize("login", [basic(b"nobody:wrong"), basic(b"\xff"), ("authorization", "Basic ???")])
def test_bad_login_is_refused(api, login):
    with fails("UNAUTHENTICATED", "LOGIN_REFUSED"):
        api.ListQueues(metadata=(login,))


def test_virtual_host_comes_from_metadata(api, queue):
    assert api.GetQueue(name=queue, metadata=(*GUEST, ("leveret-vhost", "%2F"))).name == queue
    with fails("NOT_FOUND", "NOT_FOUND", "elsewhere"):
        api.GetQueue(name=queue, metadata=(*GUEST, ("leveret-vhost", "elsewhere")))


def test_status_health_and_reflection(apis):
    status = apis[1].Status()
    assert (status.node, [node.name for node in status.nodes]) == ("node2", ["node1", "node2", "node3"])
    assert [sorted(vhost.members) for vhost in status.vhosts if vhost.name == "/"] == [
        ["node1", "node2", "node3"]
    ]
    channel = apis[1].channel
    health = health_pb2_grpc.HealthStub(channel).Check(
        health_pb2.HealthCheckRequest(service="leveret.v1.Messaging")
    )
    assert health.status == health.SERVING
    assert "leveret.v1.Messaging" in ProtoReflectionDescriptorDatabase(channel).get_services()
