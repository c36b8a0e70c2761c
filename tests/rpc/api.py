"""The API as a generated client sees it: default limits, and nothing of leveret.client."""

import queue
import time
from base64 import b64encode
from contextlib import contextmanager

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from leveret.v1 import cluster_pb2, messaging_pb2, topology_pb2

METHODS = {
    method.name: method
    for module in (cluster_pb2, messaging_pb2, topology_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def basic(login):
    return ("authorization", "Basic " + b64encode(login).decode())


GUEST = (basic(b"guest:guest"),)


class Api:
    """`api.Method(**fields)` makes a unary call, or opens a Stream."""

    def __init__(self, address):
        self.channel = grpc.insecure_channel(address)

    def __getattr__(self, name):
        method = METHODS[name]
        request, response = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
        kind = self.channel.stream_stream if method.client_streaming else self.channel.unary_unary
        stub = kind(
            f"/{method.containing_service.full_name}/{name}", request.SerializeToString, response.FromString
        )

        def call(metadata=GUEST, timeout=60, **fields):
            if not method.client_streaming:
                return stub(request(**fields), metadata=metadata, timeout=timeout)
            stream = Stream(request, lambda requests: stub(requests, metadata=metadata, timeout=timeout))
            if fields:
                stream.send(**fields)
            return stream

        return call

    def fill(self, key, *bodies):
        self.Publish(messages=messages(key, *bodies))

    def drain(self, name):
        pulled = self.Pull(queue=name, max_messages=1000)
        if pulled.deliveries:
            self.Settle(session=pulled.session, settlements=[{"tags": [d.tag for d in pulled.deliveries]}])
        return [delivery.body for delivery in pulled.deliveries]

    def counts(self, name):
        found = self.GetQueue(name=name)
        return found.ready, found.held


class Stream:
    def __init__(self, request, start):
        self._request = request
        self._requests = queue.SimpleQueue()
        self.call = start(iter(self._requests.get, None))

    def send(self, **fields):
        self._requests.put(self._request(**fields))

    def read(self):
        return next(self.call)

    def deliveries(self, count):
        found = []
        while len(found) < count:
            found += self.read().deliveries
        return found

    def finish(self):
        self._requests.put(None)
        return list(self.call)

    def cancel(self):
        self.call.cancel()
        self._requests.put(None)


def messages(key, *bodies):
    return [{"routing_key": key, "body": body} for body in bodies]


@contextmanager
def fails(status, code, text=""):
    with pytest.raises(grpc.RpcError) as raised:
        yield raised
    error = raised.value
    assert (error.code().name, dict(error.trailing_metadata()).get("leveret-error")) == (
        status,
        f"ERROR_CODE_{code}",
    ), error
    assert text in error.details()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
