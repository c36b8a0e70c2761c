"""The services that need no login."""

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from leveret.rpc.server import CALLS_WITHOUT_LOGIN


def test_watch_follows_a_node_from_before_its_cluster_forms_until_it_stops(make_cluster):
    first, second = make_cluster(2, start=False).nodes
    first.start()
    with first.channel() as channel:
        answers = HealthStub(channel).Watch(HealthCheckRequest(), wait_for_ready=True)
        assert next(answers).status == HealthCheckResponse.NOT_SERVING
        second.start()
        assert next(answers).status == HealthCheckResponse.SERVING
        assert first.stop() == 0
        assert next(answers).status == HealthCheckResponse.NOT_SERVING
        with pytest.raises(grpc.RpcError, match="node1 is stopping"):
            next(answers)


def test_an_unknown_service_is_not_found(single):
    with single.nodes[0].channel() as channel:
        health, request = HealthStub(channel), HealthCheckRequest(service="other")
        assert next(health.Watch(request)).status == HealthCheckResponse.SERVICE_UNKNOWN
        assert health.Check.future(request).code() is grpc.StatusCode.NOT_FOUND


def test_a_stranger_may_hold_few_calls_and_send_little(single):
    with single.nodes[0].channel() as channel:
        health = HealthStub(channel)
        long = HealthCheckRequest(service="x" * 20_000)
        assert health.Check.future(long).code() is grpc.StatusCode.RESOURCE_EXHAUSTED
        watches = [health.Watch(HealthCheckRequest()) for _ in range(CALLS_WITHOUT_LOGIN)]
        assert {next(watch).status for watch in watches} == {HealthCheckResponse.SERVING}
        assert health.Check.future(HealthCheckRequest()).code() is grpc.StatusCode.RESOURCE_EXHAUSTED


def test_reflection_finds_a_method(single):
    with single.nodes[0].channel() as channel:
        request = ServerReflectionRequest(file_containing_symbol="leveret.v1.Messaging.Pull")
        (response,) = ServerReflectionStub(channel).ServerReflectionInfo(iter([request]))
    assert b"messaging.proto" in response.file_descriptor_response.file_descriptor_proto[0]


def test_a_unary_call_with_two_requests_is_refused(single):
    with single.nodes[0].channel() as channel:
        call = channel.stream_unary("/grpc.health.v1.Health/Check").future(iter([b"", b""]))
        assert call.code() is grpc.StatusCode.INVALID_ARGUMENT
