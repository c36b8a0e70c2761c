import random
import secrets

import grpc
import pytest

from leveret.v1 import error_pb2
from leveret.v1.message_pb2 import Properties
from leveret.v1.messaging_pb2 import PublishResponse
from tests.rpc.api import GUEST, fails, messages


def codes(response):
    return {each.index: error_pb2.ErrorCode.Name(each.error.code)[11:] for each in response.failures}


def test_any_node_serves_any_call(apis, queue):
    apis[1].fill(queue, b"one", b"", b"\xff")
    assert apis[2].drain(queue) == [b"one", b"", b"\xff"]
    assert apis[0].counts(queue) == (0, 0)


def test_unroutable_message_fails_the_call_unless_allowed(api):
    with fails("FAILED_PRECONDITION", "UNROUTABLE", "nowhere"):
        api.fill("nowhere", b"x")
    assert not api.Publish(messages=messages("nowhere", b"x"), allow_unroutable=True).failures


def test_bad_messages_do_not_fail_their_neighbours(api, queue):
    mixed = [
        {"routing_key": queue, "body": b"first"},
        {"routing_key": queue, "properties": {"priority": 256}},
        {"exchange": "missing"},
        {"routing_key": "k" * 256},
        {"routing_key": queue, "properties": {"headers": {"n": {"int8_value": 128}}}},
        {"routing_key": queue, "properties": {"user_id": "someone-else"}},
        {"routing_key": "nowhere"},
        {"routing_key": queue, "body": b"last"},
    ]
    with fails("INVALID_ARGUMENT", "INVALID", "priority") as raised:
        api.Publish(messages=mixed)
    found = codes(PublishResponse.FromString(dict(raised.value.trailing_metadata())["leveret-response-bin"]))
    assert found.pop(5) in ("FORBIDDEN", "INVALID", "CONFLICT")
    assert found == {1: "INVALID", 2: "NOT_FOUND", 3: "INVALID", 4: "INVALID", 6: "UNROUTABLE"}
    assert api.drain(queue) == [b"first", b"last"]


def test_many_long_failures_still_fit_in_the_status(api):
    with fails("FAILED_PRECONDITION", "UNROUTABLE", "500 of 500"):
        api.Publish(messages=[{"routing_key": f"{n}" + "é" * 120} for n in range(500)])


def test_properties_arrive_as_sent(apis, queue):
    properties = Properties(
        content_type="",
        priority=0,
        timestamp=2**64 - 1,
        raw_text={"correlation_id": b"\xff"},
        headers={
            "small": {"uint8_value": 7},
            "void": {},
            "nested": {"array_value": {"values": [{"table_value": {}}]}},
        },
    )
    apis[0].Publish(messages=[{"routing_key": queue, "properties": properties}, {"routing_key": queue}])
    rich, plain = apis[1].Pull(queue=queue, max_messages=2).deliveries
    assert rich.properties == properties
    assert not plain.HasField("properties")


def test_repeat_adds_nothing_and_gets_the_first_answer(apis, queue):
    request = {"publisher_id": secrets.token_hex(), "sequence": 1, "messages": messages(queue, b"once")}
    request["messages"] += messages(queue + "-late", b"never")
    with fails("FAILED_PRECONDITION", "UNROUTABLE"):
        apis[0].Publish(**request)
    apis[0].DeclareQueue(name=queue + "-late")
    with fails("FAILED_PRECONDITION", "UNROUTABLE"):
        apis[1].Publish(**request)
    assert (apis[2].drain(queue), apis[2].drain(queue + "-late")) == ([b"once"], [])


def test_gap_is_refused_and_a_failed_request_uses_its_number(api, queue):
    publisher = secrets.token_hex()
    with fails("ABORTED", "OUT_OF_SEQUENCE"):
        api.Publish(publisher_id=publisher, sequence=2, messages=messages(queue, b"early"))
    bad = [*messages(queue, b"undone"), {"routing_key": queue, "properties": {"priority": 999}}]
    with fails("INVALID_ARGUMENT", "INVALID"):
        api.Publish(publisher_id=publisher, sequence=1, messages=bad, atomic=True)
    api.Publish(publisher_id=publisher, sequence=2, messages=messages(queue, b"second"))
    assert api.drain(queue) == [b"second"]


@pytest.mark.parametrize("half", [{"publisher_id": "p"}, {"sequence": 1}])
def test_publisher_id_and_sequence_go_together(api, queue, half):
    with fails("INVALID_ARGUMENT", "INVALID", "sequence"):
        api.Publish(messages=messages(queue, b"x"), **half)


def test_transaction_is_all_or_nothing(apis, queue):
    apis[0].fill(queue, b"in")
    pulled = apis[1].Pull(queue=queue)
    acks = [{"session": pulled.session, "tags": [pulled.deliveries[0].tag]}]
    with fails("FAILED_PRECONDITION", "UNROUTABLE"):
        apis[2].Publish(messages=messages(queue, b"no") + messages("nowhere", b""), acks=acks)
    assert apis[0].counts(queue) == (0, 1)
    apis[2].Publish(messages=messages(queue, b"out"), acks=acks)
    with fails("ABORTED", "STALE"):
        apis[2].Publish(messages=messages(queue, b"twice"), acks=acks)
    assert apis[0].drain(queue) == [b"out"]
    assert apis[0].counts(queue) == (0, 0)


def test_stream_answers_in_order_and_ends_with_its_first_failure(api, queue):
    stream = api.PublishStream()
    bodies = [b"%d" % n for n in range(600)]
    for body in bodies:
        stream.send(messages=messages("nowhere" if body == b"7" else queue, body))
    assert [n for n in range(600) if stream.read().failures] == [7]
    with fails("FAILED_PRECONDITION", "UNROUTABLE"):
        stream.finish()
    assert api.drain(queue) == bodies[:7] + bodies[8:]


def test_a_flood_of_small_requests_is_answered_as_if_each_came_alone(apis, queue):
    kinds = [
        ({"messages": messages(queue, b"good", b"good")}, {}),
        ({"messages": [*messages(queue, b"good"), {"routing_key": "nowhere"}]}, {1: "UNROUTABLE"}),
        ({"messages": messages("nowhere", b""), "allow_unroutable": True}, {}),
        ({"messages": [{"properties": {"priority": 256}}, *messages(queue, b"good")]}, {0: "INVALID"}),
        ({"messages": [{"routing_key": "k" * 256}, {"exchange": "missing"}]}, {0: "INVALID", 1: "NOT_FOUND"}),
    ]
    publisher, chosen = secrets.token_hex(), random.Random(1).choices(kinds, k=250)
    for api, count in zip(apis, (100, 250, 250), strict=True):  # New; partly repeated; all repeated.
        stream = api.PublishStream()
        for number, (request, _) in enumerate(chosen[:count], 1):
            stream.send(publisher_id=publisher, sequence=number, **request)
        for number, (_, failures) in enumerate(chosen[:count], 1):
            response = stream.read()
            assert (response.sequence, codes(response)) == (number, failures)
        with pytest.raises(grpc.RpcError):
            stream.finish()
    good = sum(one.get("body") == b"good" for request, _ in chosen for one in request["messages"])
    assert apis[0].counts(queue) == (good, 0)


def test_stream_with_no_failure_ends_well(api, queue):
    assert len(api.PublishStream(messages=messages(queue, b"x")).finish()) == 1


@pytest.mark.parametrize("method", ["Messaging/Publish", "Messaging/Pull", "Topology/DeclareQueue"])
def test_bytes_that_are_no_request_are_invalid(api, method):
    with fails("INVALID_ARGUMENT", "INVALID"):
        api.channel.unary_unary(f"/leveret.v1.{method}")(b"\x0a\xff\xff", metadata=GUEST)


def test_body_over_the_limit_is_refused_by_name(api, queue):
    with fails("INVALID_ARGUMENT", "INVALID", str(16 << 20)):
        api.fill(queue, bytes((16 << 20) + 1))
    with pytest.raises(grpc.RpcError) as raised:
        api.fill(queue, bytes(40 << 20))
    assert raised.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
