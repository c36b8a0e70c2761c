"""A retry is recognised by its number and its content together."""

import secrets

import pytest

from leveret.client import Client
from leveret.v1.error_pb2 import ERROR_CODE_CONFLICT
from tests.rpc.api import basic, fails, messages


@pytest.fixture
def first_request():
    return {"publisher_id": secrets.token_hex(), "sequence": 1}


@pytest.mark.parametrize(
    "change",
    [
        {"body": b"two"},
        {"routing_key": "other"},
        {"exchange": "amq.direct"},
        {"properties": {"headers": {"n": {"int_value": 1}}}},
    ],
)
@pytest.mark.parametrize("atomic", [False, True])
def test_same_number_with_other_content_is_an_error(apis, queue, first_request, change, atomic):
    (message,) = messages(queue, b"one")
    apis[0].Publish(**first_request, messages=[message], atomic=atomic)
    with fails("FAILED_PRECONDITION", "CONFLICT", "other content"):
        apis[1].Publish(**first_request, messages=[message | change], atomic=atomic)
    apis[2].Publish(**first_request, messages=[message], atomic=atomic)
    assert apis[0].drain(queue) == [b"one"]


def test_same_number_with_other_acks_is_an_error(apis, queue, first_request):
    apis[0].fill(queue, b"one", b"two")
    session = apis[0].Pull(queue=queue, max_messages=2).session
    apis[0].Publish(**first_request, acks=[{"session": session, "tags": [1]}])
    with fails("FAILED_PRECONDITION", "CONFLICT", "other content"):
        apis[1].Publish(**first_request, acks=[{"session": session, "tags": [2]}])
    apis[2].Publish(**first_request, acks=[{"session": session, "tags": [1]}])
    assert apis[0].counts(queue) == (0, 1)


def test_transaction_is_retried_after_its_stream_has_ended(apis, queue, first_request):
    apis[0].fill(queue, b"input")
    stream = apis[0].Consume(subscribe={"queue": queue, "limit": 1})
    session = stream.read().subscribed.session
    acks = [{"session": session, "tags": [stream.deliveries(1)[0].tag]}]
    apis[1].Publish(**first_request, messages=messages(queue, b"output"), acks=acks)
    stream.finish()
    apis[2].Publish(**first_request, messages=messages(queue, b"output"), acks=acks)
    assert apis[0].drain(queue) == [b"output"]


def test_corrected_request_with_the_number_of_an_invalid_one_is_an_error(api, queue, first_request):
    with fails("INVALID_ARGUMENT", "INVALID"):
        api.Publish(**first_request, messages=messages(queue, b"one"), acks=[{"session": 0, "tags": [1]}])
    with fails("FAILED_PRECONDITION", "CONFLICT", "other content"):
        api.Publish(**first_request, messages=messages(queue, b"one"))


def test_joined_requests_are_compared_one_by_one(apis, queue):
    publisher_id = secrets.token_hex()

    def send_requests(api, bodies):
        stream = api.PublishStream()
        for sequence, body in enumerate(bodies, 1):
            stream.send(publisher_id=publisher_id, sequence=sequence, messages=messages(queue, body))
        responses = [stream.read() for _ in bodies]
        stream.cancel()
        assert not any(response.failures for response in responses)
        return {index: response.error.code for index, response in enumerate(responses) if response.error.code}

    bodies = [b"%d" % number for number in range(200)]
    assert send_requests(apis[0], bodies[:150]) == {}
    changed_bodies = [b"changed" if index in (0, 77, 149) else body for index, body in enumerate(bodies)]
    assert send_requests(apis[1], changed_bodies) == dict.fromkeys((0, 77, 149), ERROR_CODE_CONFLICT)
    assert apis[2].drain(queue) == bodies


def test_each_user_has_its_own_publisher_ids(trio, api, queue, first_request):
    with Client(trio.nodes[0].url("grpc")) as client:
        client.administer("SetUser", name=queue, password="secret")
        client.administer("SetPermission", user=queue, vhost="/", configure="", write=".*", read="")
        api.Publish(**first_request, messages=messages(queue, b"one"))
        api.Publish([basic(f"{queue}:secret".encode())], **first_request, messages=messages(queue, b"two"))
        client.administer("DeleteUser", name=queue)
    assert api.drain(queue) == [b"one", b"two"]
