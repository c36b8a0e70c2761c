"""One user's calls on each protocol. RefusedError means the want of a right, and nothing else."""

from contextlib import contextmanager
from urllib.parse import quote

import grpc
import pika
from google.protobuf.message_factory import GetMessageClass

from leveret.rpc.server import _SERVICES
from leveret.server.local import HOST
from tests.management.api import Api
from tests.rpc.api import Stream, basic
from tests.stomp.raw import Raw, frame, read_frame

METHODS = {method.name: method for service in _SERVICES for method in service.methods}
PASSWORD = "guest"
_WORDS = ("permission for", "no access to", "does not have the tag")


class RefusedError(Exception):
    pass


def _refuse(text):
    assert any(words in text for words in _WORDS), text
    raise RefusedError(text)


class Tenant:
    def __init__(self, node, user, vhost):
        self.node, self.user, self.vhost = node, user, vhost

    def open(self, name, /, **fields):
        """A gRPC call's response, or its Stream."""
        method = METHODS[name]
        request, response = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
        options = {
            "metadata": (basic(f"{self.user}:{PASSWORD}".encode()), ("leveret-vhost", quote(self.vhost))),
            "timeout": 60,
        }
        channel = grpc.insecure_channel(self.node.address())
        kind = channel.stream_stream if method.client_streaming else channel.unary_unary
        stub = kind(
            f"/{method.containing_service.full_name}/{name}", request.SerializeToString, response.FromString
        )
        if not method.client_streaming:
            return stub(request(**fields), **options)
        stream = Stream(request, lambda requests: stub(requests, **options))
        stream.send(**fields)
        return stream

    def grpc(self, method, /, **fields):
        try:
            answer = self.open(method, **fields)
            if isinstance(stream := answer, Stream):
                try:
                    answer = stream.read()
                finally:
                    stream.cancel()
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.PERMISSION_DENIED:
                _refuse(error.details())
            raise
        for failure in getattr(answer, "failures", ()):
            _refuse(failure.error.reason)
        return answer

    def amqp_connection(self):
        credentials = pika.PlainCredentials(self.user, PASSWORD)
        return pika.BlockingConnection(
            pika.ConnectionParameters(HOST, self.node.ports["amqp"], self.vhost, credentials)
        )

    def amqp(self, method, *arguments, transaction=False, **options):
        try:
            with self.amqp_connection() as connection:
                channel = connection.channel()
                channel.tx_select() if transaction else channel.confirm_delivery()
                getattr(channel, method)(*arguments, **options)
                if transaction:
                    channel.tx_commit()
        except pika.exceptions.ChannelClosedByBroker as error:
            assert error.reply_code == 403, error
            _refuse(error.reply_text)
        except pika.exceptions.ProbableAccessDeniedError as error:
            _refuse(str(error))

    @contextmanager
    def stomp_connection(self):
        raw = Raw(self.node.ports["stomp"])
        with raw.socket, raw.stream:
            login = {"login": self.user, "passcode": PASSWORD, "host": self.vhost}
            raw.socket.sendall(frame("CONNECT", login, accept_version="1.2"))
            yield raw

    def stomp(self, *frames):
        with self.stomp_connection() as raw:
            raw.socket.sendall(b"".join(frames) + frame("DISCONNECT", receipt="done"))
            while (answer := read_frame(raw.stream)).command != "RECEIPT":
                if answer.command == "ERROR":
                    _refuse(answer["message"] + answer.body.decode())

    def http(self, method, url, **body):
        api = Api(self.node.ports["http"], self.user, PASSWORD)
        answer = api.send(method, url.format(vhost=self.vhost), None if method == "GET" else body)
        if answer.status in (401, 403):
            _refuse(answer.body["reason"])
        return answer
