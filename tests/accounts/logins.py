"""Attempts a login over each protocol. A failure other than a refusal raises."""

import hashlib
import http.client
import socket
from base64 import b64encode
from contextlib import closing

import grpc
import pika

from leveret.v1 import topology_pb2, topology_pb2_grpc
from tests.stomp.raw import frame, read_frame

TIMEOUT_SECONDS = 30


def create_rabbitmq_hash(password, algorithm="sha256"):
    salt = b"salt"
    return b64encode(salt + hashlib.new(algorithm, salt + password.encode()).digest()).decode()


def format_basic_authorization(user, password):
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


def try_http_authorization(host, port, authorization):
    with closing(http.client.HTTPConnection(host, port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request("GET", "/api/whoami", headers={"Authorization": authorization})
        status = connection.getresponse().status
    assert status in (200, 401)
    return status == 200


def try_http_login(host, port, user, password):
    return try_http_authorization(host, port, format_basic_authorization(user, password))


def try_amqp_login(host, port, user, password):
    try:
        pika.BlockingConnection(
            pika.ConnectionParameters(host, port, "/", pika.PlainCredentials(user, password))
        ).close()
    except (pika.exceptions.ProbableAuthenticationError, pika.exceptions.ProbableAccessDeniedError):
        return False
    return True


def try_stomp_login(host, port, user, password):
    with socket.create_connection((host, port), TIMEOUT_SECONDS) as client, client.makefile("rb") as stream:
        client.sendall(frame("CONNECT", login=user, passcode=password, host="/", accept_version="1.2"))
        return {"CONNECTED": True, "ERROR": False}[read_frame(stream).command]


def try_grpc_login(host, port, user, password):
    metadata = [("authorization", format_basic_authorization(user, password))]
    with grpc.insecure_channel(f"{host}:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            stub = topology_pb2_grpc.TopologyStub(channel)
            stub.ListQueues(topology_pb2.ListRequest(), metadata=metadata, timeout=TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            assert error.code() in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)
            return False
    return True


LOGIN_FUNCTIONS = {
    "amqp": try_amqp_login,
    "grpc": try_grpc_login,
    "http": try_http_login,
    "stomp": try_stomp_login,
}
ALL_PROTOCOLS = list(LOGIN_FUNCTIONS)


def get_accepting_protocols(host, ports, user, password, protocols=ALL_PROTOCOLS):
    return [name for name in protocols if LOGIN_FUNCTIONS[name](host, ports[name], user, password)]
