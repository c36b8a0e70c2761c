"""Exits 0 if this container's node can serve clients. It connects directly, whatever `https_proxy` says."""

import asyncio
import os
import socket
import ssl
import sys

from grpc_health.v1.health_pb2 import HealthCheckResponse

from leveret.broker.proxies import Proxies
from leveret.calls.dialling import DialledConnection
from leveret.calls.status import StatusError
from leveret.node.addresses import format_address
from leveret.node.sockets import is_wildcard
from leveret.server.config import Config, read_environment

TIMEOUT_SECONDS = 5


def create_tls_context(config: Config) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # The check sends no credentials, and the node's certificate need not cover a local address.
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    context.load_cert_chain(config.tls_cert_file, config.tls_key_file)  # For tls_client_certificates.
    return context


async def get_status(config: Config) -> str:
    host = "127.0.0.1" if is_wildcard(config.host) else config.host
    tcp_socket = socket.create_connection((host, config.grpc_port), TIMEOUT_SECONDS)
    is_proxy = Proxies(config.trusted_proxies).is_trusted(tcp_socket.getsockname()[0])
    if is_proxy and "grpc" in config.proxy_protocol_listeners:
        tcp_socket.sendall(b"PROXY UNKNOWN\r\n")
    tls = create_tls_context(config) if config.uses_tls("grpc") else None
    async with asyncio.timeout(TIMEOUT_SECONDS):
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: DialledConnection(format_address(host, config.grpc_port), bool(tls)),
            sock=tcp_socket,
            ssl=tls,
            server_hostname=host if tls else None,
        )
        call = await connection.call("/grpc.health.v1.Health/Check", [])
        call.send(b"")  # An empty HealthCheckRequest asks about the whole node.
        call.end()
        (response,) = await call.read()
    connection.abort()
    return HealthCheckResponse.ServingStatus.Name(HealthCheckResponse.FromString(response).status)


if __name__ == "__main__":
    try:
        status = asyncio.run(get_status(Config(**read_environment(os.environ))))
    except (OSError, StatusError) as error:
        sys.exit(f"no answer from the gRPC listener: {error!r}")
    print(status)
    sys.exit(status != "SERVING")
