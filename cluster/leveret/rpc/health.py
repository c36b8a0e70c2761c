"""gRPC's standard health service, which follows the node's readiness."""

import asyncio

from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from leveret.broker.broker import Broker
from leveret.calls.serving import ServedCall
from leveret.calls.status import Status, StatusError
from leveret.rpc.errors import parse
from leveret.rpc.incoming import only_request

SERVICE = "grpc.health.v1.Health"

_INTERVAL = 0.5


class Health:
    def __init__(self, broker: Broker, services: list[str]) -> None:
        self._broker = broker
        self._services = services
        self._stopping = False
        self._changed = asyncio.Event()
        self._following = asyncio.create_task(self._follow())

    async def _follow(self) -> None:
        ready = None
        while True:
            if ready != (ready := self._broker.ready):
                self._changed.set()
                self._changed.clear()
            await asyncio.sleep(_INTERVAL)

    def stop(self) -> None:
        self._following.cancel()
        self._stopping = True
        self._changed.set()

    def _answer(self, service: str) -> HealthCheckResponse:
        if service not in self._services:
            return HealthCheckResponse(status="SERVICE_UNKNOWN")
        return HealthCheckResponse(
            status="SERVING" if self._broker.ready and not self._stopping else "NOT_SERVING"
        )

    async def check(self, call: ServedCall) -> None:
        service = parse(HealthCheckRequest.FromString, await only_request(call)).service
        if service not in self._services:
            raise StatusError(Status.NOT_FOUND, f"there is no service {service[:200]!r}")
        call.send(self._answer(service).SerializeToString())

    async def watch(self, call: ServedCall) -> None:
        service, told = parse(HealthCheckRequest.FromString, await only_request(call)).service, None
        while True:
            if told != (told := self._answer(service)):
                await call.write(told.SerializeToString())
            elif self._stopping:
                raise StatusError(Status.UNAVAILABLE, f"{self._broker.node_name} is stopping")
            else:
                await self._changed.wait()
