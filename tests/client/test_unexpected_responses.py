"""A response that the client cannot interpret fails the call, against a mock node."""

import asyncio

import grpc
import pytest

from leveret.client import AsyncClient, BrokerError, Code, Delivery, Message
from leveret.v1 import metadata
from leveret.v1.messaging_pb2 import ConsumeResponse, PublishRequest, PublishResponse

MALFORMED = b"\xff\xff\xff"
SUBSCRIBED = ConsumeResponse(subscribed={"queue": "q", "session": 1}).SerializeToString()
UNKNOWN_ERROR = {"code": 999, "reason": "over quota"}


class MockNode(grpc.GenericRpcHandler):
    """Serves every call with `handle_stream`, which the test sets."""

    def service(self, details):
        return grpc.stream_stream_rpc_method_handler(self.serve_stream)

    async def serve_stream(self, requests, context):
        await context.send_initial_metadata([(metadata.ACCEPTED, "1")])
        await self.handle_stream(requests, context)


@pytest.fixture
async def node():
    node = MockNode()
    server = grpc.aio.server(handlers=[node])
    url = f"grpc://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    node.client = AsyncClient(url, timeout=3)
    yield node
    await node.client.close(flush=False)
    await server.stop(None)


async def get_error(awaitable):
    with pytest.raises(BrokerError) as raised:
        await asyncio.wait_for(awaitable, 15)
    return raised.value


@pytest.mark.parametrize(
    ("fields", "code", "text"),
    [
        ({"error": UNKNOWN_ERROR}, Code.INVALID, "over quota (unknown error code 999)"),
        ({"failures": [{"error": UNKNOWN_ERROR}]}, Code.INVALID, "over quota (unknown error code 999)"),
        ({"failures": [{"index": 7, "error": {"code": 1}}]}, Code.UNAVAILABLE, "index 7 of 1 messages"),
        (None, Code.UNAVAILABLE, "DecodeError"),
    ],
    ids=["unknown request code", "unknown message code", "index out of range", "malformed"],
)
async def test_unexpected_response_fails_one_publish_only(node, fields, code, text):
    async def answer_requests(requests, context):
        async for data in requests:
            request = PublishRequest.FromString(data)
            if request.messages[0].body == b"valid":
                await context.write(PublishResponse(sequence=request.sequence).SerializeToString())
            elif fields:
                await context.write(PublishResponse(sequence=request.sequence, **fields).SerializeToString())
            else:
                await context.write(MALFORMED)

    node.handle_stream = answer_requests
    error = await get_error(node.client.publish("q", b"first"))
    assert error.code == code and text in error.text
    await asyncio.wait_for(node.client.publish("q", b"valid"), 15)


async def test_responses_that_answer_no_request_do_not_postpone_the_timeout(node):
    async def send_empty_responses(requests, context):
        while True:
            await context.write(b"")
            await asyncio.sleep(0.1)

    node.handle_stream = send_empty_responses
    assert (await get_error(node.client.publish("q", b"one"))).code == Code.UNAVAILABLE


async def test_repeated_out_of_sequence_fails_the_publish(node):
    async def refuse_stream(requests, context):
        trailers = ((metadata.ERROR, "ERROR_CODE_OUT_OF_SEQUENCE"),)
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "out of sequence", trailers)

    node.handle_stream = refuse_stream
    assert (await get_error(node.client.publish("q", b"one"))).code == Code.OUT_OF_SEQUENCE


async def test_cancelled_publisher_task_fails_its_messages(node):
    node.handle_stream = lambda requests, context: asyncio.Event().wait()
    tasks_before = asyncio.all_tasks()
    confirm = await node.client.send(Message("q", b"one"))
    for task in asyncio.all_tasks() - tasks_before:
        task.cancel()
    assert (await get_error(confirm.wait())).code == Code.UNAVAILABLE


async def test_malformed_delivery_fails_the_consumer(node):
    async def send_malformed_response(requests, context):
        await context.write(MALFORMED)

    node.handle_stream = send_malformed_response
    assert "DecodeError" in (await get_error(node.client.consume("q").receive())).text


@pytest.mark.parametrize(
    ("tag", "code"), [(1, Code.UNAVAILABLE), (-1, Code.STALE)], ids=["silent", "bad tag"]
)
async def test_consumer_flush_ends_when_a_settlement_is_never_committed(node, tag, code):
    async def ignore_settlements(requests, context):
        await context.write(SUBSCRIBED)
        async for _ in requests:
            pass

    node.handle_stream = ignore_settlements
    async with node.client.consume("q") as consumer:
        consumer.ack(Delivery(b"", "q", "", False, 0, b"", 1, tag))
        assert (await get_error(consumer.flush())).code == code
