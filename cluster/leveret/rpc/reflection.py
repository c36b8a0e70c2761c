"""gRPC's standard reflection service, by which tools such as grpcurl learn the API."""

from typing import Any

from grpc_reflection.v1alpha import reflection
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest

from leveret.calls.serving import ServedCall
from leveret.rpc.errors import parse
from leveret.rpc.incoming import requests_of

SERVICE = reflection.SERVICE_NAME


async def describe(services: list[str], call: ServedCall) -> None:
    def read(data: bytes) -> ServerReflectionRequest:
        request = parse(ServerReflectionRequest.FromString, data)
        if (owner := request.file_containing_symbol.rpartition(".")[0]) in services:
            request.file_containing_symbol = owner  # Protobuf's pool cannot find a method.
        return request

    servicer: Any = reflection.aio.ReflectionServicer(services)
    async for response in servicer.ServerReflectionInfo(
        (read(data) async for data in requests_of(call)), None
    ):
        await call.write(response.SerializeToString())
